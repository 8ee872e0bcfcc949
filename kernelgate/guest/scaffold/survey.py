"""The points of DOMAIN and BENCHMARKS that a scaffold is fitted to, and the cases that it is run on."""

import bisect
import contextlib
import itertools
import json
import math
import random
from collections.abc import Callable, Iterable, Iterator

import torch

from kernelgate.cases.planner import ORDINARY_ELEMENTS
from kernelgate.formats.reference import Reference
from kernelgate.guest.scaffold.probes import Bench, Probe
from kernelgate.guest.scaffold.samples import Sample, take_sample
from kernelgate.model.regimes import LAYOUTS, UPSTREAM_LAYOUTS
from kernelgate.model.report import Case, Label, Point
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.spec import Axis

MOST_COMBINATIONS = 128  # of choices, and of sizes that are 1
NEAREST_VALUES = 4
SWEPT_VALUES = 256


class Survey:
    def __init__(
        self, reference: Reference, bench: Bench, is_valid: Callable[[Point], bool], count: Callable[[Point], list[int]]
    ) -> None:
        self._reference, self._bench, self._is_valid, self._count = reference, bench, is_valid, count
        self._axes = reference.spec.axes
        self.size_axes = [axis for axis in self._axes if axis.is_size]
        self._samples: dict[str, Sample | None] = {}
        self._cases: dict[str, Probe | None] = {}
        self._rng = random.Random(0)

    @property
    def samples(self) -> list[Sample]:
        return [sample for sample in self._samples.values() if sample is not None]

    @property
    def probes(self) -> list[Probe]:
        return [probe for probe in self._cases.values() if probe is not None]

    def sample(self, point: Point) -> Sample | None:
        """None where `valid` excludes the point."""
        key = json.dumps(point, sort_keys=True)
        if key not in self._samples:
            is_allowed = point in self._reference.spec.benchmarks or self._is_valid(point)
            self._samples[key] = self._take(point) if is_allowed else None
        return self._samples[key]

    def _take(self, point: Point) -> Sample:
        if not self._is_small(point):
            with contextlib.suppress(FaultError), torch.device("meta"):
                return take_sample(self._reference, point)
        return take_sample(self._reference, point)

    def _is_small(self, point: Point) -> bool:
        return sum(self._count(point)) <= ORDINARY_ELEMENTS

    def probe(self, case: Case) -> Probe | None:
        if (key := repr(case)) not in self._cases:
            sample = self.sample(case.point)
            self._cases[key] = self._bench.probe(case, sample) if sample and self._is_small(case.point) else None
        return self._cases[key]

    def begin(self, cases: list[Case]) -> None:
        """The judge's own cases, then every choice, and the sizes at which operators take shortcuts."""
        for case in cases:
            self.probe(case)
        for point in self._reference.spec.benchmarks:
            self.sample(point)
        base = self.typical(cases[0].point, lambda _: True)
        choices = [[(axis.name, value) for value in axis.values] for axis in self._axes if not axis.is_size]
        ones = [[(axis.name, base[axis.name]), (axis.name, 1)] for axis in self.size_axes if 1 in axis.values]
        for options in (choices, ones):
            for changes in _some_combinations(options):
                self.probe(Case(point=base | dict(changes), seed=1))

    def typical(self, point: Point, is_wanted: Callable[[Sample], bool]) -> Point:
        """A point nearby whose sizes are distinct and not special, so that a trace there assumes least."""
        for axis in 2 * self.size_axes:  # `valid` may allow one size to grow only after another
            others = [point[other.name] for other in self.size_axes if other is not axis]
            if int(point[axis.name] or 0) > 2 and point[axis.name] not in others:
                continue
            start = bisect.bisect_left(axis.values, 2)
            values = sorted(axis.values[start : start + len(others) + 4], key=lambda one: (one < 3, one in others))
            for value in values:
                if (sample := self.sample(point | {axis.name: value})) and is_wanted(sample):
                    point = sample.point
                    break
        return point

    def around(self, point: Point) -> None:
        """Each size changed alone, which shows how the shapes depend on it."""
        for axis in self.size_axes:
            for value in {*axis.values[:NEAREST_VALUES], *_neighbours(axis, [int(point[axis.name] or 0)])}:
                self.sample(point | {axis.name: value})

    def sweep(self, point: Point, axes: Iterable[Axis], bounds: list[int]) -> None:
        """Look for points where a body's assumptions fail."""
        for axis in axes:
            others = [int(point[other.name] or 0) for other in self.size_axes]
            for value in {*axis.values[:SWEPT_VALUES], *_neighbours(axis, bounds + others)}:
                self.sample(point | {axis.name: value})

    def lay_out(self, sample: Sample, *, singly: bool) -> None:
        """Every layout, for all inputs at once, and for each alone."""
        names = [name for name, path in sample.paths.items() if singly and sample.leaves[path].dim()]
        for layout in LAYOUTS:
            for name in [None, *names * (layout in ("transposed", "padded"))]:
                self.probe(Case(point=sample.point, seed=2, layout=layout, layout_of=name))
        for layout in UPSTREAM_LAYOUTS:
            self.probe(Case(point=sample.point, seed=2, upstream=layout))

    def scatter(self, samples: list[Sample], count: int) -> None:
        """Unusual layouts together with sizes of 1, where few draws land and operators choose most."""
        rng = self._rng
        for sample in rng.choices(samples, k=count):
            ones: Point = {axis.name: 1 for axis in self.size_axes if 1 in axis.values and rng.random() < 1 / 3}
            case = Case(
                point=sample.point | ones,
                seed=rng.getrandbits(32),
                layout=rng.choice(list(LAYOUTS)),
                layout_of=rng.choice([None, rng.choice([None, *sample.paths])]),
                upstream=rng.choice(UPSTREAM_LAYOUTS),
            )
            self.probe(case)


def _neighbours(axis: Axis, sizes: list[int]) -> Iterator[int]:
    for size in sizes:
        at = bisect.bisect_left(axis.values, size)
        yield from axis.values[max(at - 1, 0) : at + 2]


def _some_combinations(options: list[list[tuple[str, Label]]]) -> Iterable[Iterable[tuple[str, Label]]]:
    if math.prod(map(len, options)) <= MOST_COMBINATIONS:
        return itertools.product(*options)
    rng = random.Random(0)
    alone = [[option] for group in options for option in group[:MOST_COMBINATIONS]]
    return [*alone, *([rng.choice(group) for group in options] for _ in range(MOST_COMBINATIONS))]
