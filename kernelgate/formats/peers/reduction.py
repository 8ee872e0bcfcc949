"""Choosing smaller sizes at which a problem is still the same problem."""

import itertools
import math
import re
from collections.abc import Callable, Iterator

from kernelgate.formats.peers.probing import Probe

Size = int | tuple[int, ...] | list[int]
Sizes = dict[str, Size]

# Each floor, and whether sizes that were equal may part. A stage is reached only if those before it are not enough.
_STAGES = ((16, False), (4, False), (16, True), (4, True), (2, True))
_MOST_PROBES = 600
_LEAST_WIDTH = 64
_LONG, _LEAST_LONG, _MOST_LONG = 8192, 128, 3  # few kernels have a block of more than half of the first
_LEAST_DERIVED = 30
_FEWEST_IN_A_GROUP = 4
_GROUPS = re.compile("group|head(?!_?(dim|size))", re.IGNORECASE)
_WINDOWS = re.compile("kernel|stride|padding|dilation|window", re.IGNORECASE)


def is_size(name: str, value: object) -> bool:
    """A window's measures are the operation itself, and stay. So does a list of small numbers, which counts layers."""
    parts = value if isinstance(value, tuple | list) and value else (value,)
    if not all(type(part) is int for part in parts) or _WINDOWS.search(name):
        return False
    return not isinstance(value, list) or max(value) >= _LEAST_WIDTH


def largest(size: Size) -> int:
    return size if isinstance(size, int) else max(size)


def halved(size: Size) -> Size:
    return scaled(size, 4)


def scaled(size: Size, eighths: int) -> Size:
    """An odd size stays odd, since a last partial block is what it is there for."""
    if isinstance(size, int):
        return (size * eighths // 8) | (size % 2)
    return type(size)(largest(scaled(part, eighths)) if part == max(size) else part for part in size)


def reduce(sizes: Sizes, free: list[str], probe: Callable[[Sizes], Probe | None], limit: int) -> Sizes:
    """Halve the sizes in `free` until the weight is within `limit`, or as near as can be.

    `probe` gives None for sizes at which the problem does not run.
    """
    if (now := probe(sizes)) is None:
        return sizes
    original, sound = sizes, _sound_probe(sizes, now, probe)
    equals = _equals(original, free)
    for floor, may_part in _STAGES:
        while now.weight > limit:
            for smaller in _moves(original, sizes, free, floor):
                if not may_part and any(len({largest(smaller[name]) for name in names}) > 1 for names in equals):
                    continue
                if (found := sound(smaller)) and (found.weight, found.elements) < (now.weight, now.elements):
                    sizes, now = smaller, found
                    break
            else:
                break
    return _kept_apart(original, sizes, sound)


def stretched(
    original: Sizes, used: Sizes, probe: Callable[[Sizes], Probe | None], limit: int
) -> list[tuple[Sizes, Sizes | None]]:
    """Points that each keep one of the longest sizes long, since a reduced row often fits in one block.

    One that parts equal sizes comes with a control, which parts them too and is not long.
    """
    if (first := probe(original)) is None:
        return []
    sound = _sound_probe(original, first, probe)
    equals = _equals(original, [name for name in used if used[name] != original[name]])

    def with_halved(sizes: Sizes, names: list[str]) -> Sizes:
        return sizes | {name: halved(sizes[name]) for name in names}

    def keeping(long: list[str]) -> Sizes | None:
        sizes = used | {name: original[name] for name in long}
        while largest(sizes[long[0]]) > _LONG:
            sizes = with_halved(sizes, long)
        rest = list(filter(None, ([name for name in names if name not in long] for names in equals)))
        while largest(sizes[long[0]]) >= max(_LEAST_LONG, 2 * largest(used[long[0]])) and (found := sound(sizes)):
            if found.weight <= limit:
                return sizes
            others = sorted(rest, key=lambda names: -largest(sizes[names[0]]))
            smaller = (with_halved(sizes, names) for names in others if largest(sizes[names[0]]) >= 8)
            sizes = next(filter(sound, smaller), with_halved(sizes, long))
        return None

    points: list[tuple[Sizes, Sizes | None]] = []
    for names in (names for names in equals if largest(used[names[0]]) < _LONG // 2):
        if together := keeping(names):
            points.append((together, None))
        elif names[1:] and (alone := keeping(names[-1:])):  # the last is most often the innermost
            is_parted = largest(used[names[-1]]) != largest(alone[names[0]])
            short = used[names[-1]] if is_parted else scaled(used[names[-1]], 16)
            points.append((alone, alone | {names[-1]: short}))
    return points[:_MOST_LONG]


def _equals(original: Sizes, names: list[str]) -> list[list[str]]:
    """Grouped by what they were, from the largest. A kernel may count on a square being one."""
    names = [name for name in names if not _GROUPS.search(name)]
    befores = sorted({largest(original[name]) for name in names}, reverse=True)
    return [[name for name in names if largest(original[name]) == before] for before in befores]


def derived(original: Probe, used: Probe) -> dict[int, int]:
    """What each dimension became, and each product of neighbouring ones. Small numbers could mean anything."""
    before, after = ([*probe.inputs, *probe.state, *probe.intermediates] for probe in (original, used))
    found: dict[int, int] = {}
    for old, new in dict.fromkeys(zip(before, after, strict=False)):
        for start, end in itertools.combinations(range(len(old) + 1 if len(old) == len(new) else 0), 2):
            found.setdefault(math.prod(old[start:end]), math.prod(new[start:end]))
    return {old: new for old, new in found.items() if old != new and _LEAST_DERIVED <= old < 2**63}


def _sound_probe(
    original: Sizes, first: Probe, probe: Callable[[Sizes], Probe | None]
) -> Callable[[Sizes], Probe | None]:
    probes = itertools.count()

    def sound(sizes: Sizes) -> Probe | None:
        found = probe(sizes) if _keeps_groups(original, sizes) and next(probes) < _MOST_PROBES else None
        return found if found and _keeps_dimensions(first, found) else None

    return sound


def _kept_apart(original: Sizes, sizes: Sizes, sound: Callable[[Sizes], Probe | None]) -> Sizes:
    """Sizes that differed must still differ, or a kernel that confuses two of them would pass."""
    changed = [name for name in sizes if sizes[name] != original[name]]
    taken = {largest(sizes[name]) for name in sizes if name not in changed and not _GROUPS.search(name)}
    for names in _equals(original, changed):
        before = largest(original[names[0]])
        if taken & {largest(sizes[name]) for name in names}:
            eighths = [4, 2] if all(largest(sizes[name]) >= 64 for name in names) else []
            is_power = before & (before - 1) == 0  # as tl.arange needs, so a kernel may count on it
            for share in (*eighths, *((16, 4, 32, 2) if is_power else (6, 10, 12, 4, 5, 7, 14, 16))):
                other = {name: scaled(sizes[name], share) for name in names}
                new = set(map(largest, other.values()))
                if max(new) <= before and not new & {0, 1, *taken} and sound(sizes | other):
                    sizes = sizes | other
                    break
        taken |= {largest(sizes[name]) for name in names}
    return sizes


def _moves(original: Sizes, sizes: Sizes, free: list[str], floor: int) -> Iterator[Sizes]:
    """All fall toward the same power of what they were, so a long row stays long. Equal sizes first move together."""
    names = [name for name in free if largest(halved(sizes[name])) >= floor and not _GROUPS.search(name)]
    names.sort(key=lambda name: -math.log(largest(halved(sizes[name])), largest(original[name])))
    groups = [name for name in free if _GROUPS.search(name) and largest(sizes[name]) >= 4]
    moves: list[list[str]] = []
    for name in names:
        moves += [[other for other in names if largest(original[other]) == largest(original[name])], [name]]
        moves += [[name, group] for group in groups]
    moves += [[group] for group in groups if largest(halved(sizes[group])) >= floor]
    moves += [*map(list, itertools.combinations(names, 2)), names, names + groups]
    for move in dict.fromkeys(map(tuple, filter(None, moves))):
        smaller = sizes | {name: halved(sizes[name]) for name in move}
        if not _keeps_groups(original, smaller):
            smaller |= {group: halved(sizes[group]) for group in groups}
        yield smaller


def _keeps_groups(original: Sizes, sizes: Sizes) -> bool:
    """Normalising a group of one or two elements gives a constant."""
    for group, name in itertools.permutations(sizes, 2):
        if _GROUPS.search(group) and re.search("channel|feature|hidden|embed", name):
            before, after = (largest(at[name]) // max(1, largest(at[group])) for at in (original, sizes))
            if after < min(before, _FEWEST_IN_A_GROUP):
                return False
    return True


def _keeps_dimensions(first: Probe, found: Probe) -> bool:
    """None may collapse: a softmax or a mean over one element checks nothing."""

    def collapsed(probe: Probe) -> list[list[int]]:
        return [[min(size, 2) for size in shape] for shape in (*probe.inputs, *probe.intermediates)]

    return len(found.intermediates) != len(first.intermediates) or collapsed(found) == collapsed(first)
