"""Shrinking a failing case: plain values and layouts if they fail too, then each size in turn."""

import itertools
from bisect import bisect_left
from collections.abc import Callable
from typing import cast

from kernelgate.model.regimes import CONTIGUOUS, PLAIN
from kernelgate.model.report import ORDINARY, Case
from kernelgate.protocol.spec import Axis, Spec

Fails = Callable[[Case], bool]
_SMALL_SIZES, _LIGHTEST_POINTS = 5, 12


def at(case: Case, axis: Axis, value: object) -> Case:
    return case.but(point=case.point | {axis.name: value})


def shrink(spec: Spec, case: Case, fails: Fails) -> Case:
    """`fails` returns False once its budget is spent, which ends the search."""
    if spec.listed:
        lighter = itertools.takewhile(lambda each: each.point != case.point, spec.listed[:_LIGHTEST_POINTS])
        simple = _simplified(spec, case, fails)
        return next(filter(fails, (simple.but(point=each.point) for each in lighter)), simple)
    for _ in range(2):  # one smaller size can let another shrink further
        before = case = _simplified(spec, case, fails)
        for axis in spec.axes:
            if axis.name in spec.sizes(case.point):
                case = _smallest_along(axis, case, fails)
        if case == before:
            break
    return _simplified(spec, case, fails)


def _simplified(spec: Spec, case: Case, fails: Fails) -> Case:
    changes: list[dict[str, object]] = [
        {"layout": CONTIGUOUS, "layout_of": None},
        {"upstream": CONTIGUOUS},
        {"use": ORDINARY, "use_of": [], "later": []},
        {"values": PLAIN, "values_of": None},
    ]
    case = _shortened(case, fails)
    for change in changes:
        if (simpler := case.but(**change)) != case and fails(simpler):
            case = simpler
    for axis in spec.axes:
        if not axis.is_size and (simpler := at(case, axis, axis.values[0])) != case and fails(simpler):
            case = simpler
    return case


def _shortened(case: Case, fails: Fails) -> Case:
    """Without the other calls that the failure does not need, and with those that it does as ordinary as can be."""
    if case != case.alone() and fails(case.alone()):
        return case.alone()
    for side in ("earlier", "later"):
        for at in reversed(range(len(getattr(case, side)))):
            calls = getattr(case, side)
            for rest in ([], [calls[at].but(use=ORDINARY, use_of=[])] if calls[at].use != ORDINARY else None):
                if rest is not None and fails(shorter := case.but(**{side: [*calls[:at], *rest, *calls[at + 1 :]]})):
                    case = shorter
                    break
    for name in case.use_of if case.use == "frozen" else []:
        if fails(fewer := case.but(use_of=[other for other in case.use_of if other != name])):
            case = fewer
    return case


def _smallest_along(axis: Axis, case: Case, fails: Fails) -> Case:
    values = axis.values
    high = bisect_left(values, cast(int, case.point[axis.name]))  # the index of a size known to fail
    if high == len(values) and not any(fails(at(case, axis, values[end])) for end in (0, -1)):
        return case  # a benchmark beyond DOMAIN, whose cases have all passed by now
    # Faults are rarely monotonic: a remainder fails at 5 and not at 8. So climb first, and bisect the last gap.
    past_powers = (bisect_left(values, 2**exponent + 1) for exponent in range(3, 63))
    low = -1
    for index in sorted({*range(_SMALL_SIZES), *past_powers, len(values) - 1}):
        if index >= high:
            break
        if fails(at(case, axis, values[index])):
            case, high = at(case, axis, values[index]), index
            break
        low = index
    middle = high - 1  # most often the size just below passes, and one trial settles it
    while high - low > 1:
        if fails(at(case, axis, values[middle])):
            case, high = at(case, axis, values[middle]), middle
        else:
            low = middle
        middle = (low + high) // 2
    return case
