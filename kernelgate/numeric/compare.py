"""Comparing tensors where they lie, a piece at a time. All that are compared together have one shape."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.aten.dtypes import is_inexact, is_real
from kernelgate.devices.tensors import as_integers, pieces
from kernelgate.numeric.oracle import ulp
from kernelgate.numeric.simulation import as_number

FEWEST_LEANING = 32


def in_pieces(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Flat, and on the device."""
    device = devices.current()
    for parts in zip(*(pieces(tensor, device.piece_elements) for tensor in tensors), strict=True):
        if parts[0].numel():
            yield tuple(part.to(device.name).reshape(-1) for part in parts)


def other_bits(actual: Tensor, native: Tensor) -> Tensor:
    """For flat tensors. One NaN is as good as another: their payloads differ between devices."""
    differs = (as_integers(actual) != as_integers(native)).view(len(actual), -1).any(1)
    if not is_inexact(actual.dtype):
        return differs
    return differs & ~(as_number(actual).isnan() & as_number(native).isnan())


def are_identical(actual: Tensor, native: Tensor) -> bool:
    """For flat tensors."""
    ours, theirs = as_integers(actual), as_integers(native)
    return torch.equal(ours, theirs)


def bits_differ(actual: Tensor, native: Tensor) -> bool:
    return any(not are_identical(*parts) and other_bits(*parts).any() for parts in in_pieces(actual, native))


def as_working(tensor: Tensor) -> Tensor:
    """In the cheapest dtype that holds its values exactly."""
    return tensor.float() if is_real(tensor.dtype) and tensor.element_size() <= 4 else as_number(tensor)


def gap(actual: Tensor, native: Tensor) -> Tensor:
    """Between tensors in a working dtype. Infinities and NaNs are equal to their like, and far from all else."""
    found = (actual - native).abs()
    if math.isfinite(found.sum()):
        return found
    alike = (actual == native) | (actual.isnan() & native.isnan())
    return found.nan_to_num_(math.inf, math.inf).masked_fill_(alike, 0)


def largest_value(native: Tensor) -> float:
    largest = float(native.abs().max())
    return largest if math.isfinite(largest) else float(native.abs().nan_to_num(0.0, 0.0).max())


def distance(actual: Tensor, native: Tensor) -> float:
    """The largest difference, as a share of about the largest value."""
    error = scale = 0.0
    for parts in in_pieces(actual, native):
        if not (scale and are_identical(*parts)):
            ours, theirs = map(as_working, parts)
            error, scale = max(error, float(gap(ours, theirs).max())), max(scale, largest_value(theirs))
    return error / (scale or 1)


def ratios(actual: Tensor, native: Tensor, truth: Tensor, allowance: Tensor) -> Tensor:
    """Of error to allowance, for each element of flat tensors. Above 1 is wrong."""
    value = as_number(actual)
    error = (value - truth).abs()
    found = error / allowance
    if not is_inexact(actual.dtype):
        # Beyond 2**53, float64 cannot tell neighbouring integers apart.
        same = (as_integers(actual) == as_integers(native)) | ((error == 0) & (truth.abs() < 2**53))
        return found.nan_to_num_(math.inf, math.inf).masked_fill_(same, 0)
    if math.isfinite(found.sum()):
        return found
    same = (value == truth) | (value.isnan() & truth.isnan())
    may_overflow = truth.isfinite() & (truth.abs() + allowance > torch.finfo(actual.dtype).max)
    unjudged = truth.isfinite() & allowance.isinf()
    return found.nan_to_num_(math.inf, math.inf).masked_fill_(same | unjudged | (may_overflow & ~value.isfinite()), 0)


def picked(actual: Tensor, native: Tensor, source: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """For each index, flat: whether it picks the value that the reference's does, and whether it repeats another."""
    inside = actual.long().clamp(0, source.shape[dim] - 1)
    is_tied = (inside == actual) & (source.gather(dim, inside) == source.gather(dim, native.long()))
    ordered, places = actual.long().sort(dim=dim, stable=True)
    repeats = ordered.diff(dim=dim, prepend=ordered.narrow(dim, 0, 1) - 1) == 0
    return is_tied.flatten(), torch.zeros_like(repeats).scatter_(dim, places, repeats).flatten()


def lean(actual: Tensor, truth: Tensor, allowance: Tensor) -> tuple[float, float] | None:
    """The mean error away from zero, and upward, in last places. None with too few elements that only round."""
    last_place, info = ulp(truth.abs(), actual.dtype, torch.float32), torch.finfo(actual.dtype)
    only_rounds = (allowance < 3 * last_place) & (truth.to(actual.dtype) != truth) & (truth.abs() < info.max)
    if only_rounds.sum() < FEWEST_LEANING:
        return None
    errors = ((actual.to(truth) - truth) / last_place)[only_rounds]
    return float((errors * truth[only_rounds].sign()).mean()), float(errors.mean())
