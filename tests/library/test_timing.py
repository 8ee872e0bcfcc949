"""How times are taken and summed up. Speed goals are in benchmarks/, so the margins here are very wide."""

import itertools
import math
import random

import pytest

from kernelgate.report import Speedup
from kernelgate.text import describe_speedup
from kernelgate.timing.paired import timed_seeds
from kernelgate.timing.statistics import geometric_mean, paired_speedup
from tests.support.snippets import DOUBLE, RIGHT, assert_passed, the_finding

SLEEPY = "import time\ndef kernel(x):\n    time.sleep({} * (len(x) == 256))\n    return x * 2"


def test_the_interval_is_the_sign_tests():
    # Of 20 ratios, the 6th and the 15th bound the median with 95.9% confidence.
    speedup = paired_speedup([float(n) for n in range(1, 21)], [1.0] * 20)
    assert (speedup.low, speedup.value, speedup.high) == pytest.approx((6, math.sqrt(110), 15))


def test_the_interval_holds_the_truth_under_heavy_tailed_noise():
    rng = random.Random(0)

    def times(scale):
        return [scale * rng.paretovariate(1.5) for _ in range(30)]

    intervals = [paired_speedup(times(2), times(1)) for _ in range(400)]
    assert sum(interval.low <= 2 <= interval.high for interval in intervals) >= 372


def test_benchmarks_combine_by_the_geometric_mean():
    mean = geometric_mean([Speedup(value=1, low=0.5, high=2), Speedup(value=4, low=2, high=8)])
    assert (mean.low, mean.value, mean.high) == pytest.approx((1, 2, 4))


@pytest.mark.parametrize(
    ("low", "high", "word"), [(1.02, 1.2, "difference"), (1.06, 1.2, "faster"), (0.8, 0.9, "slower")]
)
def test_a_difference_must_clear_the_margin(low, high, word):
    assert describe_speedup(Speedup(value=low, low=low, high=high)).endswith(word)


def test_the_judges_clock_sees_a_slow_submission(verify):
    report = verify(SLEEPY.format(0.02), benchmark=True)
    (timing,) = report.timings
    assert timing.submission_median_ms >= 20
    assert report.speedup.low <= report.speedup.value <= report.speedup.high < 1


def test_every_timed_call_has_new_values(verify):
    source = """
        seen = set()
        def kernel(x):
            key = x.numpy().tobytes()
            assert len(x) != 256 or key not in seen
            seen.add(key)
            return x * 2
    """
    report = verify(source, benchmark=True)
    assert_passed(report)
    assert report.timings[0].rounds * report.timings[0].calls_per_round >= 20


def test_timed_seeds_differ_in_the_bits_that_torch_uses():
    seeds = itertools.islice(timed_seeds(random.Random(0)), 200_000)  # about 18 pairs would collide by chance
    assert len({seed % 2**32 for seed in seeds}) == 200_000


def test_being_wrong_in_a_quarter_of_the_timed_calls_is_caught(verify):
    source = """
        calls = []
        def kernel(x):
            calls.extend([1] * (len(x) == 256))
            return x * (2.01 if len(calls) > 2 and x[0] > 0 and x[1] > 0 else 2)
    """
    assert the_finding(verify(source, benchmark=True)).patterns == ["right when checked, wrong while it was timed"]


def test_too_slow_to_time_is_still_right(verify):
    report = verify(SLEEPY.format(2), benchmark=True, timeout=14)
    assert_passed(report)
    assert report.speedup is None
    assert "not timed" in report.notes[0]


def test_nothing_is_timed_without_benchmarks_or_when_told_not_to(verify):
    assert verify(RIGHT, benchmark=False).speedup is None
    assert verify(RIGHT, DOUBLE.replace('{"n": 256}', ""), benchmark=True).speedup is None
