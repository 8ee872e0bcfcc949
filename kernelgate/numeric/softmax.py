"""Softmax as fused kernels compute it, which is less accurate than the textbook form in ways that are legitimate.

They keep one log-sum-exp for each row, whose rounding scales the whole row. Their backward pass rebuilds the
probabilities from recomputed scores, and in attention it takes each row's correction from the saved output. So the
terms of a row's gradient, which add up to zero in the textbook form, no longer cancel exactly.
"""

import math

import torch
from torch import Tensor

from kernelgate.numeric.noise import Noise, finite, narrow_unit

HUGE_MASK = 1e30


def exact(name: str, x: Tensor, dim: int) -> Tensor:
    if name == "_log_softmax":
        return x.log_softmax(dim)
    return _without_empty_rows(name, x, dim, x.softmax(dim))


def forward(name: str, x: Tensor, dim: int, noise: Noise, unit: float) -> tuple[Tensor, Tensor]:
    """The result, and how far a recomputed exponent of each element may be off."""
    if x.numel() == 0:
        return exact(name, x, dim), x
    if name != "_log_softmax":
        x = _without_huge_masks(x, dim)
    top = x.amax(dim, keepdim=True)
    shifted = noise.rounded(x - top, unit)
    terms = noise.rounded(shifted.exp(), unit)
    total = terms.sum(dim, keepdim=True)
    total = noise.total(total, total, x.shape[dim] if x.dim() else 1, unit)
    log_sum = top + total.log()
    slip = noise.draw(log_sum) * unit * finite(log_sum.abs() + total.log().abs())
    spread = unit * finite(x.abs() + log_sum.abs())
    if name == "_log_softmax":
        return noise.rounded(shifted - noise.rounded(total.log(), unit) + slip, unit), spread
    return _without_empty_rows(name, x, dim, noise.rounded(terms / total * slip.exp(), unit)), spread


def _without_huge_masks(x: Tensor, dim: int) -> Tensor:
    """A mask of `finfo.min` swallows the score that it is added to, and so the score's rounding errors too."""
    if not (hidden := (x < -HUGE_MASK) & (x > -math.inf)).any():
        return x
    shows_none = (x < -HUGE_MASK).all(dim, keepdim=True)  # then the hidden ones share the row equally
    return torch.where(hidden, torch.where(shows_none, 0.0, -math.inf), x)


def _without_empty_rows(name: str, x: Tensor, dim: int, result: Tensor) -> Tensor:
    return result.masked_fill((x == -math.inf).all(dim, keepdim=True), 0) if name == "_safe_softmax" else result


def half_spread(x: Tensor, half: torch.dtype) -> Tensor:
    """Scores from operands that the backward pass rounds in another place, such as after scaling."""
    return narrow_unit(half) * finite(x.abs())


def saved_output_unit(noise: Noise, unit: float) -> float:
    return 4 * unit + (narrow_unit(noise.half) if noise.half else 0)


def backward(
    grad: Tensor, probs: Tensor, dim: int, spread: Tensor | None, slack: Tensor, noise: Noise, unit: float
) -> Tensor:
    weighted = noise.rounded(grad * probs, unit)
    count = probs.shape[dim] if probs.dim() else 1
    correction = noise.total(weighted.sum(dim, keepdim=True), weighted.abs().sum(dim, keepdim=True), count, unit)
    correction = noise.shifted(correction, (slack * probs).sum(dim, keepdim=True))
    if spread is not None:
        probs = torch.where(probs == 0, 0.0, probs * (noise.draw(probs) * spread).exp())
    return noise.rounded(probs * noise.rounded(grad - correction, unit), unit)
