"""The cases for a problem that lists its points, as the peers' do. Only values can vary, so they must do the work."""

import itertools
import random
from collections.abc import Callable, Iterator

from kernelgate.cases.planner import INTERPRETED_ELEMENTS, ORDINARY_ELEMENTS, Freedoms, Lack
from kernelgate.model.codes import Unchecked
from kernelgate.model.regimes import PLAIN, SIGNED, SIGNED_LARGE, VALUES
from kernelgate.model.report import Case, Gap, Point
from kernelgate.protocol.replies import Plan
from kernelgate.protocol.spec import Listed, Spec
from kernelgate.render.text import counted, describe_point

FEWEST_LARGE_CASES, FEWEST_CASES, MOST_CASES, FRESH_CASES = 5, 7, 40, 4
TOTAL_WEIGHT = 2**25  # of the cases in which values vary
MOST_OTHER_POINTS = 64

# The most telling first, for the points that are too heavy to meet them all.
_FIRST = [PLAIN, SIGNED, SIGNED_LARGE, "small", "ties", "huge", "shifted"]
_REGIMES = [*_FIRST, *(regime for regime in VALUES if regime not in _FIRST)]


class ListedPlanner:
    def __init__(self, spec: Spec, is_large: Callable[[Point], bool], seed: int, *, is_fast: bool) -> None:
        """A fast device has the time for every regime, however large the point."""
        self._spec, self._rng, self._turns = spec, random.Random(seed), itertools.count()
        self._light = [each for each in spec.listed if each.weight <= ORDINARY_ELEMENTS] or spec.listed[:1]
        self._all_large = is_large(self._light[0].point)
        self._fewest = len(_REGIMES) if is_fast else FEWEST_LARGE_CASES if self._all_large else FEWEST_CASES

    def plan(self, free: Freedoms, lack: Lack) -> Plan:
        spec, plan = self._spec, Plan(cases=[])
        too_heavy = [each for each in spec.listed if lack(each.point)]
        if benchmarks := [each for each in too_heavy if each.point in spec.benchmarks]:
            plan.unaffordable_benchmarks.append(_needs(spec, benchmarks, lack))
        if tests := [each for each in too_heavy if each not in benchmarks]:
            plan.gaps.append(Gap.of(Unchecked.OVER_MEMORY, _needs(spec, tests, lack)))
        if self._light[0] in too_heavy:
            return plan
        count = min(MOST_CASES if len(free.values) > 1 else len(_REGIMES) + 3, self._count(TOTAL_WEIGHT))
        plan.cases = list(itertools.islice(self._varied(free), max(count, self._fewest)))
        if free.values and (unmet := _REGIMES[len(plan.cases) :]):
            names = ", ".join(VALUES[regime] for regime in unmet)
            plan.gaps.append(Gap.of(Unchecked.SPARED_VALUES, f"these values, for lack of time at these sizes: {names}"))
        # With a benchmark that cannot be checked nothing is timed, so the other heavy ones are not worth their time.
        affordable = [each for each in spec.listed if each not in too_heavy]
        fitting = [each for each in affordable if not benchmarks or each.weight <= INTERPRETED_ELEMENTS]
        if spared := [each for each in affordable if each not in fitting]:
            text = f"{counted(len(spared), 'large point')}, from {describe_point(spared[0].point)} up"
            plan.gaps.append(Gap.of(Unchecked.SPARED_POINTS, text))
        met = [case.point for case in plan.cases]
        others = [each for each in fitting if each.point not in spec.benchmarks and each.point not in met]
        if len(others) > MOST_OTHER_POINTS:
            text = f"{counted(len(others) - MOST_OTHER_POINTS, 'more point')} of the problem's list"
            plan.gaps.append(Gap.of(Unchecked.SPARED_POINTS, text))
            others = sorted(self._rng.sample(others, MOST_OTHER_POINTS), key=lambda each: each.weight)
        plan.large = [self._case(each, SIGNED if free.values else PLAIN) for each in others]
        for each in (each for each in fitting if each.point in spec.benchmarks):
            second = self._case(each, SIGNED if free.values else PLAIN)
            pair = [self._case(each, PLAIN).but(turn=0), second.but(turn=1)]
            is_met = self._all_large and each == self._light[0]
            plan.benchmarks += plan.cases[:2] if is_met else pair
        plan.beyond_interpreting = [each.point for each in spec.listed if each.weight > INTERPRETED_ELEMENTS]
        return plan

    def fresh(self, free: Freedoms) -> list[Case]:
        regimes = _REGIMES if free.values else [PLAIN]
        count = max(1, min(FRESH_CASES, self._count(TOTAL_WEIGHT // 8)))
        return [self._case(self._rng.choice(self._light), self._rng.choice(regimes)) for _ in range(count)]

    def _count(self, total_weight: int) -> int:
        return total_weight // max(1, self._light[-1].weight)

    def _varied(self, free: Freedoms) -> Iterator[Case]:
        """Each regime in all inputs together, and then in one at a time."""
        points = itertools.cycle(self._light)
        for regime in _REGIMES:
            yield self._case(next(points), regime if free.values else PLAIN)
        for name in itertools.cycle(free.values or [None]):
            regime = self._rng.choice(_REGIMES) if free.values else PLAIN
            only = name if len(free.values) > 1 and regime != PLAIN else None
            yield self._case(next(points), regime).but(values_of=only)

    def _case(self, listed: Listed, regime: str) -> Case:
        return Case(point=listed.point, seed=self._rng.getrandbits(48), turn=next(self._turns), values=regime)


def _needs(spec: Spec, points: list[Listed], lack: Lack) -> str:
    others = f" and {counted(len(points) - 1, 'larger point')}" if len(points) > 1 else ""
    where = describe_point(points[0].point) + others
    is_reduced = spec.peer is not None and spec.peer.reduced
    advice = (
        "its sizes could be reduced no further"
        if is_reduced
        else "--reduce-sizes keeps to sizes that fit, and --set picks others"
    )
    return f"{where}: {'for the largest, ' if others else ''}{lack(points[-1].point)}; {advice}"
