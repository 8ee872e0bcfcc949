"""Which sizes, values and layouts passed."""

from collections.abc import Iterable, Iterator
from typing import Literal

from kernelgate.model.regimes import CONTIGUOUS, LAYOUTS, UPSTREAM_LAYOUTS, VALUES
from kernelgate.model.report import Case, CaseCount
from kernelgate.protocol.spec import Axis, Spec

Fate = Literal["passed", "failed", "skipped"]
MOST_NAMED_SIZES = 12


def count_cases(spec: Spec, fates: Iterable[tuple[Case, Fate]]) -> list[CaseCount]:
    fates = list(fates)
    has_upstream = any(case.upstream != CONTIGUOUS for case, _ in fates)
    counts: dict[tuple[int, int, str], CaseCount] = {}
    for case, fate in fates:
        for position, (aspect, order, label) in enumerate(_traits(spec, case, has_upstream)):
            count = counts.setdefault((position, order, label), CaseCount(aspect=aspect, label=label))
            setattr(count, fate, getattr(count, fate) + 1)
    return [counts[key] for key in sorted(counts)]


def _traits(spec: Spec, case: Case, has_upstream: bool) -> Iterator[tuple[str, int, str]]:
    for axis in spec.axes:
        yield axis.name, *_group(axis, case.point[axis.name])
    yield "values", _place(list(VALUES), case.values), VALUES.get(case.values, case.values)
    yield "layout", _place(list(LAYOUTS), case.layout), LAYOUTS.get(case.layout, case.layout)
    if has_upstream:
        yield "upstream", _place(list(UPSTREAM_LAYOUTS), case.upstream), case.upstream


def _group(axis: Axis, value: object) -> tuple[int, str]:
    """Powers of two stand alone, since so many kernels are right only there."""
    if not (axis.is_size and isinstance(value, int)):
        return _place(axis.labels, value), str(value)
    if value <= 4 or value & (value - 1) == 0 or len(axis.values) <= MOST_NAMED_SIZES:
        return value, str(value)
    power = 1 << (value.bit_length() - 1)
    return power + 1, f"{power + 1}-{2 * power - 1}"


def _place(known: Iterable[object], value: object) -> int:
    known = list(known)
    return known.index(value) if value in known else len(known)
