"""What the wrong elements of one tensor have in common."""

import numpy as np

from kernelgate.numeric.mismatch import Comparison, is_exact, widened

_TINY_ERROR = 1e-6


def describe_shape(comparison: Comparison) -> list[str]:
    """A tail, or a constant factor."""
    wrong = comparison.ratios > 1
    if is_exact(comparison.actual) or comparison.actual.dtype.kind == "c":
        return _tail(wrong)
    with np.errstate(all="ignore"):
        return _tail(wrong) + _factor(widened(comparison.actual), comparison.truth, comparison.allowance, wrong)


def describe_size(comparison: Comparison) -> list[str]:
    """Errors that are all NaN, or all minute."""
    wrong = comparison.ratios > 1
    actual = widened(comparison.actual)[wrong]
    if np.isnan(actual).all():
        return ["the wrong elements are NaN: never written, read from beside a tensor, or overflowed"]
    with np.errstate(all="ignore"):
        error = np.abs(actual - comparison.truth[wrong]).max()
    if 0 < error < _TINY_ERROR:
        return [f"no error in this case exceeds {error:.1e}; TOLERANCE can allow an absolute error"]
    return []


def _tail(wrong: np.ndarray) -> list[str]:
    for dim, size in enumerate(wrong.shape):
        along = np.moveaxis(wrong, dim, 0).reshape(size, -1)
        first = int(along.any(1).argmax())
        # Most of the tail must be wrong, or one stray element near the end would count.
        if size >= 4 and 2 * first >= size and along[first:].mean() > 0.5 and along[first:].sum() > (size < 16):
            return [f"only the tail: indices {first} and up of dimension {dim}, which has {size}"]
    return []


def _factor(actual: np.ndarray, truth: np.ndarray, allowance: np.ndarray, wrong: np.ndarray) -> list[str]:
    usable = wrong & (truth != 0) & np.isfinite(truth)
    if np.unique(truth[usable]).size < 3:
        return []
    factor = float(np.median(actual[usable] / truth[usable]))
    if not (np.abs(actual - factor * truth) <= allowance * max(1, abs(factor))).all():
        return []
    return [
        "every element is zero"
        if factor == 0
        else f"a constant factor: every element is {factor:.6g} times the expected value"
    ]
