"""Choosing the cases that a submission meets. The same seed gives the same cases."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kernelgate.cases import sizes
from kernelgate.model.codes import Reason, Unchecked
from kernelgate.model.regimes import CONTIGUOUS, LAYOUTS, PLAIN, UPSTREAM_LAYOUTS, VALUES
from kernelgate.model.report import Case, Gap, Point
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.replies import Plan
from kernelgate.protocol.spec import Spec
from kernelgate.render.text import describe_point

MIXED_CASES = 112
FRESH_CASES = 12
ORDINARY_ELEMENTS = 2**18  # of all inputs together; only corners and benchmarks are larger
INTERPRETED_ELEMENTS = 2**22
_CANDIDATES = 12
_ATTEMPTS = 2_000

# What a case varies besides its point, with how often each comes up.
_VALUES = [PLAIN] * 3 + list(VALUES)
_LAYOUTS = [CONTIGUOUS] * 6 + list(LAYOUTS)
_UPSTREAM = [CONTIGUOUS] * 4 + list(UPSTREAM_LAYOUTS)


Lack = Callable[[Point], str | None]  # what the worker lacks for checking a point


@dataclass(frozen=True)
class Freedoms:
    """What may vary, by the names of the inputs."""

    values: list[str]
    layouts: list[str]
    upstream: bool
    integers: bool = False
    numbers: bool = False  # Python floats


@dataclass
class Planner:
    spec: Spec
    is_valid: Callable[[Point], bool]
    elements: Callable[[Point], list[int]]  # of each input tensor
    seed: int

    def __post_init__(self) -> None:
        self._rng = random.Random(self.seed)
        self._classes = [sizes.classes(axis) for axis in self.spec.axes]
        self._dtypes = [axis for axis in self.spec.axes if axis.is_dtype]
        self._covered: set[tuple[object, object]] = set()
        self._turns = itertools.count()
        self._largest = self.corners(-1)
        self._all_ordinary = all(sum(self.elements(point)) <= ORDINARY_ELEMENTS for point in self._largest)

    def corners(self, end: int) -> list[Point]:
        """The smallest (0) or largest (-1) valid point in each dtype."""
        points = []
        for index in range(max((len(axis.values) for axis in self._dtypes), default=1)):
            dtypes = {axis.name: axis.values[index % len(axis.values)] for axis in self._dtypes}
            corner = {axis.name: axis.values[end] for axis in self.spec.axes} | dtypes
            if self.is_valid(corner):
                points.append(corner)
            elif found := [p for p in (self._draw() | dtypes for _ in range(_ATTEMPTS)) if self.is_valid(p)]:
                points.append((max if end else min)(found, key=lambda point: sizes.volume(self.spec, point)))
        return points or [self._valid_draw()]

    def plan(self, free: Freedoms, lack: Lack) -> Plan:
        plan = Plan(cases=[self._case(point) for point in self.corners(0)])
        mixed = [self._mixed_case(free) for _ in range(MIXED_CASES)]
        plan.cases += sorted(mixed, key=lambda case: sizes.volume(self.spec, case.point))
        for point in self._largest:
            for index, regime in enumerate(VALUES if free.values else [PLAIN, PLAIN]):
                plan.cases.append(self._case(self._fit(point, self._is_ordinary, index // 2), values=regime))
            if not self._is_ordinary(point):
                plan.large.append(self._case(self._fit(point, lambda point: not lack(point), len(plan.large))))
                if need := lack(point):
                    plan.gaps.append(Gap.of(Unchecked.OVER_MEMORY, f"{describe_point(point)}: {need}"))
        plan.large += [case for case in plan.cases if not self._is_ordinary(case.point)]
        plan.large = [case for case in plan.large if not lack(case.point)]
        plan.cases = [case for case in plan.cases if self._is_ordinary(case.point)]

        for point in self.spec.benchmarks:
            if need := lack(point):
                plan.unaffordable_benchmarks.append(f"{describe_point(point)}: {need}")
                continue
            # The second case has an odd turn, so it arrives in the first one's buffers.
            second = "positive" if free.values else PLAIN
            plan.benchmarks += [self._case(point).but(turn=0), self._case(point, values=second).but(turn=1)]
        dear = [case.point for case in (*plan.large, *plan.benchmarks)]
        plan.beyond_interpreting = [point for point in dear if sum(self.elements(point)) > INTERPRETED_ELEMENTS]
        everywhere = [*self._largest, *self.spec.benchmarks]
        plan.largest_tensor = max(max(self.elements(point), default=0) for point in everywhere)
        return plan

    def fresh(self, free: Freedoms) -> list[Case]:
        cases = [self._mixed_case(free) for _ in range(FRESH_CASES)]
        return [case for case in cases if self._is_ordinary(case.point)]

    def _is_ordinary(self, point: Point) -> bool:
        return self._all_ordinary or sum(self.elements(point)) <= ORDINARY_ELEMENTS

    def _case(self, point: Point, **fields: Any) -> Case:
        return Case(point=point, seed=self._rng.getrandbits(48), turn=next(self._turns), **fields)

    def _draw(self) -> Point:
        return {axis.name: sizes.draw(axis, self._rng) for axis in self.spec.axes}

    def _valid_draw(self) -> Point:
        for _ in range(10 * _ATTEMPTS):
            if self.is_valid(point := self._draw()):
                return point
        raise FaultError(Reason.BAD_SETTING, f"valid() refused all of {10 * _ATTEMPTS} points drawn from DOMAIN")

    def _fit(self, point: Point, fits: Callable[[Point], bool], spare: int) -> Point:
        fitted = point
        smaller: Point | None = point
        while not fits(fitted):
            if smaller is None or (smaller := sizes.halve(self.spec, smaller, spare)) is None:
                break
            if self.is_valid(smaller):
                fitted = smaller
        return fitted

    def _mixed_case(self, free: Freedoms) -> Case:
        """Of a few random candidates, the one that covers most pairs of classes that no earlier case has."""
        candidates = list(itertools.islice(self._candidates(free), _CANDIDATES))
        if not candidates:
            candidates = [(self._valid_draw(), PLAIN, CONTIGUOUS, set())]
        point, regime, layout, pairs = max(candidates, key=lambda candidate: len(candidate[3] - self._covered))
        self._covered |= pairs
        return self._case(
            self._fit(point, self._is_ordinary, self._rng.randrange(2**16)),
            values=regime,
            values_of=None if regime == PLAIN else self._maybe_one(free.values, 0.9 if regime == "cancel" else 0.4),
            layout=layout,
            layout_of=None if layout == CONTIGUOUS else self._maybe_one(free.layouts, 0.5),
            upstream=self._rng.choice(_UPSTREAM) if free.upstream else CONTIGUOUS,
        )

    def _candidates(self, free: Freedoms) -> Iterator[tuple[Point, str, str, set[tuple[object, object]]]]:
        rng = self._rng
        # Drawn once, outside the contest: rare values and layouts would win it every time.
        regime = rng.choice(_VALUES) if free.values else PLAIN
        layout = rng.choice(_LAYOUTS) if free.layouts else CONTIGUOUS
        for _ in range(_ATTEMPTS):
            picks = [rng.randrange(len(groups)) for groups in self._classes]
            chosen = zip(self.spec.axes, self._classes, picks, strict=True)
            point = {axis.name: rng.choice(groups[pick]) for axis, groups, pick in chosen}
            if self.is_valid(point):
                traits: list[object] = [*enumerate(picks), regime, layout]
                yield point, regime, layout, set(itertools.combinations(traits, 2))

    def _maybe_one(self, names: Sequence[str], chance: float) -> str | None:
        return self._rng.choice(names) if len(names) > 1 and self._rng.random() < chance else None
