"""What `random` means in a workload. FlashInfer-Bench goes by the dtype, and SOL-ExecBench also by the name."""

import math
import re
from collections.abc import Callable

import torch
from torch import Tensor

Draw = Callable[[list[int]], Tensor]


def by_dtype(shape: list[int], dtype: torch.dtype) -> Tensor:
    if dtype.is_floating_point:
        return (torch.randn(shape).clamp(-2, 2) if dtype.itemsize == 1 else torch.randn(shape)).to(dtype)
    low, high = (0, 2) if dtype == torch.bool else (-128, 128) if dtype == torch.int8 else (-1024, 1024)
    return torch.randint(low, high, shape).to(dtype)


def _between(low: float, high: float) -> Draw:
    return lambda shape: torch.empty(shape).uniform_(low, high)


def probabilities(shape: list[int]) -> Tensor:
    return torch.randn(shape).softmax(-1)


_BY_NAME: dict[str, Draw] = {
    "(x|text|aspect_ratio|drop|attention)_mask": lambda shape: torch.randint(0, 2, shape),
    "cos|cos_cached|rope_cos": lambda shape: torch.randn(shape).clamp(-math.pi, math.pi).cos(),
    "sin|sin_cached|rope_sin": lambda shape: torch.randn(shape).clamp(-math.pi, math.pi).sin(),
    r"(.*_)?(rstd|std|variance|var)\d*": lambda shape: torch.randn(shape).abs() + 0.1,
    "A_cumsum": lambda shape: _between(-0.1, 0)(shape).cumsum(-1),
    "A_log": _between(-5, -1),
    "A": _between(-1, -0.001),
    "g": _between(-5, 0),
    "(attn|attention|routing)_weights": probabilities,
}
_BINARY_WORDS = r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked"


def by_name(name: str, description: str, shape: list[int], dtype: torch.dtype) -> tuple[Tensor, bool]:
    """The values, and whether a kernel may count on their kind. Weights are only a start, and may vary."""
    words = description.lower()
    if not dtype.is_floating_point or dtype.itemsize == 1:
        return by_dtype(shape, dtype), False
    if norm := re.fullmatch(r".*norm\d*_(weight|bias)", name):
        return torch.full(shape, float(norm[1] == "weight"), dtype=dtype), False
    is_causal = name in ("attention_mask", "causal_mask") or ("attention mask" in words and "causal" in words)
    if is_causal and len(shape) > 1 and shape[-1] == shape[-2]:
        return torch.full(shape, torch.finfo(dtype).min, dtype=dtype).triu(1), True
    if name.endswith("_mask") and re.search(_BINARY_WORDS, words):
        return torch.randint(0, 2, shape).to(dtype), True
    if draw := next((draw for pattern, draw in _BY_NAME.items() if re.fullmatch(pattern, name)), None):
        return draw(shape).to(dtype), name != "A"  # which is also every matrix product's first operand
    if "softmax" in words and "output" in words:
        return probabilities(shape).to(dtype), True
    if len(shape) > 1 and re.fullmatch(r"(weight|.*_(weights?|projs?|weight_matrix))\d*", name):
        return (torch.randn(shape) / math.sqrt(max(1, shape[-1]))).to(dtype), False
    return by_dtype(shape, dtype), False
