import itertools
from collections import Counter

import numpy as np

from kernelgate.cases.planner import ORDINARY_ELEMENTS, Freedoms, Planner
from kernelgate.judge.cache import Cache
from kernelgate.model.regimes import LAYOUTS, VALUES
from kernelgate.model.report import Rule
from kernelgate.protocol.spec import Axis, Spec

DTYPES = ["float32", "bfloat16"]


def plan(seed, rows=100, cols=70):
    axes = [Axis(name=name, span=(1, end, 1), is_size=True) for name, end in (("rows", rows), ("cols", cols))]
    axes.append(Axis(name="dtype", labels=DTYPES, is_dtype=True))
    spec = Spec(axes=axes, benchmarks=[], rule=Rule(), has_check=False)
    planner = Planner(spec, lambda point: True, lambda point: [point["rows"] * point["cols"]], seed)
    return planner.plan(Freedoms(["x"], ["x"], upstream=False), lack=lambda point: None)


def test_a_seed_decides_the_cases():
    assert plan(1) == plan(1) != plan(2)


def test_every_seed_covers_regimes_layouts_and_pairs_of_sizes():
    for seed in range(10):
        cases = plan(seed).cases
        assert {(case.values, case.point["dtype"]) for case in cases} == set(itertools.product(VALUES, DTYPES))
        assert {case.layout for case in cases} == set(LAYOUTS)
        bands = Counter((min(2, (case.point["rows"] - 1) // 33), (case.point["cols"] - 1) // 23) for case in cases)
        assert len(bands) == 9


def test_a_large_domain_keeps_most_cases_small_and_each_axis_large_in_some():
    large = plan(1, rows=4097, cols=4097)
    assert max(case.point["rows"] * case.point["cols"] for case in large.cases) <= ORDINARY_ELEMENTS
    assert all(max(case.point[axis] for case in large.cases) == 4096 for axis in ("rows", "cols"))
    assert [(case.point["rows"], case.point["cols"]) for case in large.large] == [(4096, 4096)] * 2


def test_the_cache_drops_what_was_used_longest_ago():
    cache = Cache(45_000)
    for key in range(5):
        cache.put(key, np.zeros(10_000, np.uint8))
        cache.get(0)
    assert [key for key in range(5) if cache.get(key) is not None] == [0, 2, 3, 4]
