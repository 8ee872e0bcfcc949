"""The value regimes: each turns what `make_inputs` made into values that stress a kernel in one way."""

from collections.abc import Callable

import torch
from torch import Tensor

from kernelgate.cases.regimes import OTHER_NUMBERS, PLAIN, REPEATED, SIGNED, SIGNED_LARGE, pin_of, scale_of


def _per_row(x: Tensor) -> Tensor:
    """One uniform draw for each row, or for each element of a vector."""
    return torch.rand((*x.shape[:-1], 1) if x.dim() > 1 else x.shape, dtype=x.dtype)


def _cancel(x: Tensor) -> Tensor:
    """A sum along the last dimension climbs and then falls back, which exposes a narrow accumulator."""
    x = x.abs()
    if x.dim():
        x[..., x.shape[-1] // 2 :] *= -1
    return x


_REGIMES: dict[str, Callable[[Tensor], Tensor]] = {
    "tiny": lambda x: x * 1e-6,
    "small": lambda x: x * 1e-3,
    "large": lambda x: x * 10,
    "huge": lambda x: x * 300,
    "shifted": lambda x: x + 10,
    "far_above": lambda x: x + 1000,
    "far_below": lambda x: x - 1000,
    "positive": lambda x: x.abs(),
    "negative": lambda x: -x.abs(),
    "zeros": torch.zeros_like,
    "sparse": lambda x: torch.where((torch.rand_like(x) < 0.5) & (_per_row(x) < 0.75), x, 0.0),
    "ties": lambda x: (2 * x).round().clamp(-4, 4) + 0.0,  # adding 0.0 turns -0.0 into 0.0
    "constant": lambda x: x.flatten()[0].expand_as(x),
    "outliers": lambda x: torch.where(torch.rand_like(x) < 0.02, 100 * x, x),
    "row_scales": lambda x: x * 10 ** (6 * _per_row(x) - 4),
    "cancel": _cancel,
    SIGNED: lambda x: x * torch.randn_like(x).sign(),
    SIGNED_LARGE: lambda x: 10 * x * torch.randn_like(x).sign(),
}


def vary_values(tensors: dict[str, Tensor], regime: str, only: str | None) -> dict[str, Tensor]:
    """New values for the free inputs, drawn from torch's global generator."""
    if regime in (PLAIN, REPEATED, OTHER_NUMBERS):
        return {}
    if regime == "cancel":
        chosen = only or next(iter(tensors), None)
        return {name: _apply(x, _cancel if name == chosen else torch.abs) for name, x in tensors.items()}
    return {name: _apply(x, _change(regime)) for name, x in tensors.items() if only in (None, name)}


def _change(regime: str) -> Callable[[Tensor], Tensor]:
    if (scale := scale_of(regime)) is not None:
        return lambda x: x * scale
    if (pin := pin_of(regime)) is not None:
        return lambda x: torch.where(torch.rand_like(x) < 0.5, x.sign() * pin, x)
    return _REGIMES[regime]


def repeat_integers(tensor: Tensor) -> Tensor:
    """Every other element becomes the first. Sorted offsets and permutations are so on purpose, and stay."""
    flat = tensor.flatten().clone()
    is_permutation = len(flat) > 2 and torch.equal(flat.sort().values.long(), torch.arange(len(flat)))
    if len(flat) > 1 and not is_permutation and not (len(flat) > 3 and torch.equal(flat, flat.sort().values)):
        flat[1::2] = flat[0]
    return flat.view(tensor.shape)


def other_number(number: float, position: int) -> float:
    """Smaller, so that a probability or a decay stays one, and by its own factor, so that equal arguments part."""
    return float(f"{number * (0.87 - 0.02 * (position % 17)):.3g}") if number else 0.01 * (1 + position % 17)


def vary_state(tensor: Tensor, is_parameter: bool) -> Tensor:
    """Move a module's ones and zeros off their initial values, which hide a forgotten weight or bias."""
    if not tensor.is_floating_point() or tensor.numel() == 0:
        return tensor
    x = tensor.double()
    if not bool((x == x.flatten()[0]).all()) or not (is_parameter or float(x.flatten()[0]) in (0, 1)):
        return tensor
    return (x + 0.5 * torch.rand_like(x)).to(tensor.dtype)


def _apply(tensor: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    if tensor.numel() == 0:
        return tensor
    x, largest = tensor.double(), torch.finfo(tensor.dtype).max
    # Infinities, NaNs and finfo.min were put there on purpose: they are masks.
    ordinary = x.abs() < largest if tensor.element_size() > 1 else x.isfinite()
    return torch.where(ordinary, change(torch.where(ordinary, x, 0.0)).clamp(-largest, largest), x).to(tensor.dtype)
