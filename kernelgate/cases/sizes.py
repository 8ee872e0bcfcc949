"""Choosing values along one axis of the domain, and making a point smaller."""

import random
from collections.abc import Sequence
from typing import Any

from kernelgate.model.report import Point
from kernelgate.protocol.spec import Axis, Spec

MAX_CLASSES = 10


def classes(axis: Axis) -> list[Sequence[Any]]:
    """Groups of values that tend to meet the same faults. Cases cover pairs of groups."""
    values = axis.values
    if len(values) <= MAX_CLASSES or not axis.is_size:
        return [[value] for value in values]
    powers = [2**exponent for exponent in range(2, max(values[-1], 1).bit_length() + 1)]
    step = axis.span[2] if axis.span else 1
    around = [[size for power in powers if (size := power + shift) in values] for shift in (-step, 0, step)]
    third = len(values) // 3
    groups = [values[:1], values[1:8], values[:third], values[third : 2 * third], values[2 * third :], values[-1:]]
    # The largest power counts twice: one past it is where a last, partial block appears.
    return [*groups, *(sizes + sizes[-1:] for sizes in around if sizes)]


def draw(axis: Axis, rng: random.Random) -> Any:
    return rng.choice(rng.choice(classes(axis)))


def halve(spec: Spec, point: Point, spare: int) -> Point | None:
    """Halve the largest size. The axis numbered `spare` goes last, so that each stays large in some cases."""
    if spec.listed:
        return None if point == spec.listed[0].point else spec.listed[0].point
    sizes = spec.sizes(point)
    axes = [axis for axis in spec.axes if axis.name in sizes]
    if not axes:
        return None
    spared = axes[spare % len(axes)]
    reducible = [axis for axis in axes if axis.at_most(sizes[axis.name] // 2) < sizes[axis.name]]
    if not reducible:
        return None
    # Below 8 the others have too few rows or heads left to show anything, so the spared axis gives way first.
    axis = max(reducible, key=lambda a: (sizes[a.name] > 8, a is not spared, sizes[a.name]))
    return point | {axis.name: axis.at_most(sizes[axis.name] // 2)}


def contains(spec: Spec, outer: Point, inner: Point) -> bool:
    """Whether `outer` has the same choices as `inner`, and no smaller size."""
    big, small = spec.sizes(outer), spec.sizes(inner)
    return all(
        big[name] >= small[name] if name in big and name in small else outer[name] == inner[name] for name in inner
    )


def volume(spec: Spec, point: Point) -> float:
    if spec.listed:
        return next((each.weight for each in spec.listed if each.point == point), 0)
    product = 1.0
    for size in spec.sizes(point).values():
        product *= max(size, 1)
    return product
