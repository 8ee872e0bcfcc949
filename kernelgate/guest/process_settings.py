"""Settings of the whole process that change results. A kernel must leave them as it found them."""

from collections.abc import Callable

import torch

from kernelgate.model.report import Rule

_TINY = torch.tensor(1e-40, dtype=torch.float32)
_FAST_PRODUCTS = "float32 matrix products in lower precision"

# Each is True when it is not as a new process has it.
_SETTINGS: dict[str, Callable[[Rule], bool]] = {
    "another default dtype": lambda rule: torch.get_default_dtype() != torch.float32,
    "gradients switched off": lambda rule: not torch.is_grad_enabled(),
    "autocast switched on": lambda rule: torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"),
    "denormal numbers flushed to zero": lambda rule: not (_TINY * 2).view(torch.int32),
    f"{_FAST_PRODUCTS} (TF32)": lambda rule: "tf32" in _product_precisions() and rule.precision == "full",
    f"{_FAST_PRODUCTS} (bfloat16)": lambda rule: "bf16" in _product_precisions() and rule.precision != "input",
}


def _product_precisions() -> tuple[str, ...]:
    return torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision  # type: ignore[attr-defined]


def changed(rule: Rule) -> list[str]:
    return [name for name, is_changed in _SETTINGS.items() if is_changed(rule)]
