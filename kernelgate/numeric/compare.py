"""Comparing a submission's tensor with what was expected of it. Runs in the judge."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from kernelgate.protocol.expectations import Expected
from kernelgate.report import Mismatch
from kernelgate.sandbox.channel import raw_bytes

_CHUNK = 2**20


@dataclass(frozen=True)
class Comparison:
    label: str
    actual: np.ndarray
    expected: Expected
    ratios: np.ndarray  # of error to allowance, for each element; above 1 is wrong

    @property
    def worst(self) -> float:
        return float(self.ratios.max(initial=0))


def is_exact(array: np.ndarray) -> bool:
    return array.dtype.kind in "biu"


def widened(array: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def differing_bits(actual: np.ndarray, native: np.ndarray) -> np.ndarray:
    """One NaN is as good as another: their payloads differ between devices."""
    unequal = (raw_bytes(actual) != raw_bytes(native)).reshape(actual.size, actual.itemsize)
    if not unequal.any():
        return np.zeros(actual.shape, bool)
    differs = unequal.any(1).reshape(actual.shape)
    return (
        differs if is_exact(actual) else np.asarray(differs & ~(np.isnan(widened(actual)) & np.isnan(widened(native))))
    )


def compare(label: str, actual: np.ndarray, expected: Expected) -> Comparison:
    """The shapes and dtypes are equal."""
    parts = [array.reshape(-1) for array in (actual, expected.native, expected.truth, expected.allowance)]
    ratios = np.empty(actual.size, np.float32)
    with np.errstate(all="ignore"):
        for start in range(0, actual.size, _CHUNK):
            ratios[start : start + _CHUNK] = _ratios(*(part[start : start + _CHUNK] for part in parts))
    return Comparison(label, actual, expected, ratios.reshape(actual.shape))


def _ratios(actual: np.ndarray, native: np.ndarray, truth: np.ndarray, allowance: np.ndarray) -> np.ndarray:
    value = widened(actual)
    error = np.abs(value - truth)
    ratios = np.nan_to_num(error / allowance, nan=np.inf, posinf=np.inf)
    if is_exact(actual):
        # Beyond 2**53, float64 cannot tell neighbouring integers apart.
        return np.where((actual == native) | ((error == 0) & (np.abs(truth) < 2**53)), 0, ratios)
    same = (value == truth) | (np.isnan(value) & np.isnan(truth))
    may_overflow = np.isfinite(truth) & (np.abs(truth) + allowance > float(ml_dtypes.finfo(actual.dtype).max))
    unjudged = np.isfinite(truth) & np.isinf(allowance)
    return np.where(same | unjudged | (may_overflow & ~np.isfinite(value)), 0, ratios)


def worst_element(comparison: Comparison) -> Mismatch:
    index = np.unravel_index(int(comparison.ratios.argmax()), comparison.ratios.shape)
    expected = comparison.expected
    due = expected.native if is_exact(comparison.actual) else expected.truth
    allowed = np.format_float_positional(expected.allowance[index], 2, fractional=False, trim="-")
    allowed = allowed if len(allowed) <= 8 else f"{expected.allowance[index]:.1e}"
    if not np.isfinite(expected.truth[index]):
        allowed = "0"
    return _mismatch(comparison.label, comparison.actual, due, index, allowed, comparison.ratios > 1)


def unbalanced_tie(comparison: Comparison) -> Mismatch | None:
    """A group of tied elements whose gradients add up wrongly. Its numbers are the group's sums."""
    ties = comparison.expected.ties
    if ties is None:
        return None
    grouped = ties.groups >= 0
    actual, truth = (
        np.bincount(ties.groups[grouped], widened(array)[grouped], len(ties.allowance))
        for array in (comparison.actual, comparison.expected.truth)
    )
    wrong = np.flatnonzero(np.abs(actual - truth) > ties.allowance)
    if not wrong.size:
        return None
    group = wrong[0]
    members = ties.groups == group
    index = np.unravel_index(int(members.argmax()), members.shape)
    sums = (np.broadcast_to(total[group], members.shape) for total in (actual, truth))
    return _mismatch(comparison.label, next(sums), next(sums), index, f"{ties.allowance[group]:.1e}", members)


def first_differing_element(label: str, actual: np.ndarray, native: np.ndarray) -> Mismatch:
    differs = differing_bits(actual, native)
    return _mismatch(label, actual, native, np.unravel_index(int(differs.argmax()), differs.shape), "0", differs)


def _mismatch(
    label: str, actual: np.ndarray, due: np.ndarray, index: tuple[np.intp, ...], allowed: str, wrong: np.ndarray
) -> Mismatch:
    got, wanted = (array[index].item() if is_exact(array) else widened(array[index]).item() for array in (actual, due))
    return Mismatch(
        tensor=label,
        index=[int(at) for at in index],
        actual=_digits(got, wanted),
        expected=_digits(wanted, got),
        allowed=allowed,
        wrong_elements=int(wrong.sum()),
        elements=actual.size,
    )


def _digits(value: complex, other: complex) -> str:
    """Enough digits to show where the two numbers part."""
    if isinstance(value, int):
        return str(value)
    gap, size = abs(value - other), max(abs(value), abs(other))
    shared = math.log10(size / gap) if 0 < gap < math.inf else 0
    return f"{value:.{min(17, max(4, int(shared) + 3))}g}"
