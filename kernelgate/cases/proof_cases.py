"""The cases at which graphs are compared. A graph holds for all floats, but for one shape and set of integers."""

import bisect
import itertools
import math
import random
from collections.abc import Iterator

from kernelgate.cases import sizes
from kernelgate.cases.planner import Freedoms, Planner
from kernelgate.model.regimes import LAYOUTS, OTHER_NUMBERS, REPEATED, UPSTREAM_LAYOUTS
from kernelgate.model.report import Case, Point
from kernelgate.protocol.spec import Axis, Listed

MOST_POINTS = 48
MOST_LITERAL_POINTS = 24
SMALL_ELEMENTS = 2**15  # of all inputs together
LARGE_ELEMENTS = 2**19  # for benchmarks, and for sizes that the code names
FOR_EVERY_CONFIG = 2
_DRAWS = 200


def proof_cases(planner: Planner, free: Freedoms, literals: list[int], blocks: list[int]) -> list[Case]:
    """The most telling first. `literals` are sizes at which the code may take another branch, and past `blocks` its
    kernels may loop."""
    spec, rng = planner.spec, random.Random(f"proof {planner.seed}")

    def fitting(points: Iterator[Point] | list[Point], limit: int) -> Iterator[Point]:
        return (point for point in points if planner.is_valid(point) and sum(planner.elements(point)) <= limit)

    smallest = planner.corners(0)
    general = next(fitting(_general_points(planner, rng), SMALL_ELEMENTS), smallest[0])
    choices = [general | {axis.name: value} for axis in spec.axes if not axis.is_size for value in axis.values[:16]]
    named = [
        general | {axis.name: size}
        for size in dict.fromkeys(literal + shift for shift in (0, 1, -1) for literal in literals)
        for axis in spec.axes
        if axis.is_size and size in axis.values
    ]
    several = [
        general | {axis.name: axis.values[min(bisect.bisect_right(axis.values, 2 * block), len(axis.values) - 1)]}
        for block in blocks
        for axis in spec.axes
        if axis.is_size and axis.values[-1] > block
    ]
    first = [general, *fitting([*several, *choices], LARGE_ELEMENTS), *smallest]
    first += itertools.islice(fitting(named, LARGE_ELEMENTS), MOST_LITERAL_POINTS)
    first += [point for point in spec.benchmarks if sum(planner.elements(point)) <= LARGE_ELEMENTS]
    points = {repr(point): point for point in first}
    for point in fitting(_other_points(planner, general, rng), SMALL_ELEMENTS):
        if len(points) >= MOST_POINTS:
            break
        points.setdefault(repr(point), point)

    plain = [Case(point=point, seed=rng.getrandbits(48)) for point in points.values()]
    strided = [plain[0].but(layout=layout) for layout in list(LAYOUTS)[1:] if free.layouts]
    strided += [plain[0].but(upstream=layout) for layout in UPSTREAM_LAYOUTS[1:] if free.upstream]
    head = len({repr(point) for point in first})
    return [*plain[:head], *_unmade(plain[0], free), *strided, *plain[head:]]


def listed_proof_cases(listed: list[Listed], free: Freedoms, seed: int) -> list[Case]:
    small = [each for each in listed[:MOST_POINTS] if each.weight <= LARGE_ELEMENTS] or listed[:1]
    plain = [Case(point=each.point, seed=seed) for each in small]
    return [plain[0], *_unmade(plain[0], free), *plain[1:]]


def in_turns(cases: list[Case], configs: int) -> list[Case]:
    """Each autotune config is another program. All get the first cases, and they share out the rest."""
    if configs < 2:
        return cases
    first = [case.but(turn=2 * config) for case in cases[:FOR_EVERY_CONFIG] for config in range(configs)]
    return first + [case.but(turn=2 * at) for at, case in enumerate(cases[FOR_EVERY_CONFIG:])]


def _unmade(case: Case, free: Freedoms) -> list[Case]:
    regimes = [REPEATED] * free.integers + [OTHER_NUMBERS] * free.numbers
    return [case.but(values=regime) for regime in regimes]


def _general_points(planner: Planner, rng: random.Random) -> list[Point]:
    """Small sizes above 1 and unlike each other, so that no mistaken dimension or divisor is right by chance."""
    spec = planner.spec

    def small(axis: Axis) -> object:
        return rng.choice(axis.values[:12]) if axis.is_size else axis.values[0]

    def merit(point: Point) -> tuple[float, ...]:
        found = spec.sizes(point).values()
        return (
            -sum(size > 1 for size in found),
            -len({size for size in found if size > 1}),
            -sum(size > 2 for size in found),
            sizes.volume(spec, point),
        )

    drawn: list[Point] = [{axis.name: small(axis) for axis in spec.axes} for _ in range(_DRAWS)]  # type: ignore[misc]
    return sorted(drawn, key=merit)


def _other_points(planner: Planner, general: Point, rng: random.Random) -> Iterator[Point]:
    axes = planner.spec.axes
    yield from (general | {axis.name: axis.values[end]} for end in (0, -1) for axis in axes)
    if math.prod(len(axis.values) for axis in axes) <= _DRAWS:
        every = list(itertools.product(*(axis.values for axis in axes)))
        yield from (dict(zip(general, values, strict=True)) for values in rng.sample(every, len(every)))
    else:
        yield from ({axis.name: sizes.draw(axis, rng) for axis in axes} for _ in range(_DRAWS))
