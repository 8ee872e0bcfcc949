"""The value regimes: each turns what `make_inputs` made into values that stress a kernel in one way."""

from collections.abc import Callable

import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.aten.dtypes import is_real
from kernelgate.devices.tensors import pieces
from kernelgate.model.regimes import OTHER_NUMBERS, PLAIN, REPEATED, SIGNED, SIGNED_LARGE, pin_of, scale_of

WHOLE_ELEMENTS = 2**22  # a larger tensor is varied a few rows at a time, and in float32 if that holds its values


def _per_row(x: Tensor) -> Tensor:
    """One uniform draw for each row, or for each element of a vector."""
    return torch.rand((*x.shape[:-1], 1) if x.dim() > 1 else x.shape, dtype=x.dtype, device=x.device)


def _signs(x: Tensor) -> Tensor:
    return torch.ones_like(x).copysign_(torch.rand_like(x, dtype=torch.float32) - 0.5)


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
    "outliers": lambda x: torch.where(torch.rand_like(x) < 0.02, 100 * x, x),
    "row_scales": lambda x: x * 10 ** (6 * _per_row(x) - 4),
    "cancel": _cancel,
    SIGNED: lambda x: x * _signs(x),
    SIGNED_LARGE: lambda x: 10 * x * _signs(x),
}


def vary_values(tensors: dict[str, Tensor], regime: str, only: str | None) -> dict[str, Tensor]:
    """New values for the free inputs, drawn from torch's global generator."""
    if regime in (PLAIN, REPEATED, OTHER_NUMBERS):
        return {}
    if regime == "cancel":
        chosen = only or next(iter(tensors), None)
        return {name: _apply(x, _cancel if name == chosen else torch.abs) for name, x in tensors.items()}
    return {name: _apply(x, _change(regime, x)) for name, x in tensors.items() if only in (None, name)}


def _change(regime: str, tensor: Tensor) -> Callable[[Tensor], Tensor]:
    if regime == "constant":
        first = float(tensor[(0,) * tensor.dim()]) if tensor.numel() else 0.0
        return lambda x: torch.full_like(x, first if abs(first) < torch.finfo(tensor.dtype).max else 0.0)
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
    if not is_real(tensor.dtype) or tensor.numel() == 0:
        return tensor
    first = float(tensor.detach().flatten()[0])
    is_constant = all((piece.double() == first).all() for piece in pieces(tensor.detach(), WHOLE_ELEMENTS))
    if not is_constant or not (is_parameter or first in (0, 1)):
        return tensor
    x = tensor.detach().double()
    return (x + 0.5 * torch.rand_like(x)).to(tensor.dtype)


def _apply(tensor: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    if tensor.numel() == 0:
        return tensor
    if tensor.numel() <= WHOLE_ELEMENTS:
        return _changed(tensor.double(), tensor.dtype, change).to(tensor.dtype)
    device, working = devices.current(), torch.float64 if tensor.element_size() > 4 else torch.float32
    varied = device.empty(tensor.numel(), tensor.dtype).view(tensor.shape)
    size = max(device.piece_elements, min(tensor.shape[-1], WHOLE_ELEMENTS))
    for old, new in zip(pieces(tensor, size), pieces(varied, size), strict=True):
        new.copy_(_changed(old.to(new.device, working), tensor.dtype, change))
    return varied


def _changed(x: Tensor, dtype: torch.dtype, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Infinities, NaNs and finfo.min were put there on purpose: they are masks, and stay."""
    largest = torch.finfo(dtype).max
    if x.abs().max() < largest:
        return change(x).clamp(-largest, largest)
    ordinary = x.abs() < largest if dtype.itemsize > 1 else x.isfinite()
    return torch.where(ordinary, change(torch.where(ordinary, x, 0.0)).clamp(-largest, largest), x)
