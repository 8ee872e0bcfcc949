"""Further cases, chosen from what the first ones showed."""

import random
from collections import Counter

from kernelgate.cases import sizes
from kernelgate.model.report import Case
from kernelgate.protocol.spec import Spec

MOST_BLOCK_CASES = 24
MOST_CONFIG_CASES = 256


def around_blocks(spec: Spec, checked: list[Case], block_sizes: Counter[int], rng: random.Random) -> list[Case]:
    """Sizes at and just past one, two and three blocks, where loops and masks change behaviour."""
    # A block that follows the size, such as next_power_of_2(cols), is seen in few launches.
    blocks = sorted(block for block, count in block_sizes.items() if 2 * count > len(checked))
    edges = sorted({count * block + extra for block in blocks for count in (1, 2, 3) for extra in (0, 1)})
    options = {axis.name: [size for size in edges if size in axis.values] for axis in spec.axes if axis.span}
    ordinary = [case for case in checked if case.point not in spec.benchmarks]
    if not ordinary or not any(options.values()):
        return []
    ceiling = max(sizes.volume(spec, case.point) for case in ordinary)
    unmet = [(name, size) for name in options for size in options[name] if all(c.point[name] != size for c in checked)]
    rng.shuffle(unmet)
    cases: list[Case] = []
    for turn in range(MOST_BLOCK_CASES):
        point = rng.choice(ordinary).point | {name: rng.choice(found) for name, found in options.items() if found}
        point |= dict(unmet[turn : turn + 1])
        if sizes.volume(spec, point) <= ceiling and all(case.point != point for case in (*checked, *cases)):
            cases.append(Case(point=point, seed=rng.getrandbits(48), turn=turn))
    return cases


def for_every_config(largest: list[Case], configs: int) -> list[Case]:
    """Each autotune config wins once on the largest case of each compiled variant."""
    if configs < 2:
        return []
    cases = [case.but(turn=2 * config + 1) for case in largest for config in range(min(configs, MOST_CONFIG_CASES))]
    return cases[:MOST_CONFIG_CASES]
