"""Describing a tensor that is wrong. It has been brought to the host."""

import math
from dataclasses import dataclass

import numpy as np

from kernelgate.model.report import Mismatch
from kernelgate.protocol.keys import Key


@dataclass(frozen=True)
class Comparison:
    key: Key
    actual: np.ndarray
    native: np.ndarray
    truth: np.ndarray
    allowance: np.ndarray
    ratios: np.ndarray  # of error to allowance, for each element; above 1 is wrong


def is_exact(array: np.ndarray) -> bool:
    return array.dtype.kind in "biu"


def widened(array: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def worst_element(comparison: Comparison) -> Mismatch:
    index = np.unravel_index(int(comparison.ratios.argmax()), comparison.ratios.shape)
    due = comparison.native if is_exact(comparison.actual) else comparison.truth
    allowed = describe_allowance(comparison.allowance[index]) if np.isfinite(comparison.truth[index]) else "0"
    return _mismatch(comparison.key, comparison.actual, due, index, allowed, comparison.ratios > 1)


def describe_allowance(allowance: float) -> str:
    allowed = np.format_float_positional(allowance, 2, fractional=False, trim="-")
    return allowed if len(allowed) <= 8 else f"{allowance:.1e}"


def unbalanced_tie(
    key: Key, actual: np.ndarray, truth: np.ndarray, groups: np.ndarray, allowance: np.ndarray
) -> Mismatch | None:
    """A group of tied elements whose gradients add up wrongly. Its numbers are the group's sums."""
    grouped = groups >= 0
    totals = [np.bincount(groups[grouped], widened(array)[grouped], len(allowance)) for array in (actual, truth)]
    wrong = np.flatnonzero(np.abs(totals[0] - totals[1]) > allowance)
    if not wrong.size:
        return None
    members = groups == (group := wrong[0])
    index = np.unravel_index(int(members.argmax()), members.shape)
    sums = (np.broadcast_to(total[group], members.shape) for total in totals)
    return _mismatch(key, next(sums), next(sums), index, f"{allowance[group]:.1e}", members)


def _mismatch(
    key: Key, actual: np.ndarray, due: np.ndarray, index: tuple[np.intp, ...], allowed: str, wrong: np.ndarray
) -> Mismatch:
    got, wanted = (array[index].item() if is_exact(array) else widened(array[index]).item() for array in (actual, due))
    return mismatch(key, [int(at) for at in index], got, wanted, allowed, int(wrong.sum()), actual.size)


def mismatch(
    key: Key, index: list[int], got: complex, wanted: complex, allowed: str, wrong_elements: int, elements: int
) -> Mismatch:
    return Mismatch(
        tensor=str(key),
        index=index,
        actual=_digits(got, wanted),
        expected=_digits(wanted, got),
        allowed=allowed,
        wrong_elements=wrong_elements,
        elements=elements,
    )


def _digits(value: complex, other: complex) -> str:
    """Enough digits to show where the two numbers part."""
    if isinstance(value, int):
        return str(value)
    gap, size = abs(value - other), max(abs(value), abs(other))
    shared = math.log10(size / gap) if 0 < gap < math.inf else 0
    return f"{value:.{min(17, max(4, int(shared) + 3))}g}"
