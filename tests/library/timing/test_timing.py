"""How times are taken and summed up. Speed goals are in benchmarks/, so the margins here are very wide."""

import itertools
import math
import random
import statistics

import pytest

from kernelgate.judge.paired import timed_seeds
from kernelgate.model.report import Speedup
from kernelgate.render.text import describe_speedup, render
from kernelgate.timing.clocks import Reading, cross_checked
from kernelgate.timing.statistics import geometric_mean, median_interval, paired_speedup
from tests.support.snippets import DOUBLE, RIGHT, WRONG, assert_passed, the_finding

SLEEPY = "import time\ndef kernel(x):\n    time.sleep({} * (len(x) == 256))\n    return x * 2"


def test_the_interval_is_the_sign_tests():
    # Of 20 ratios, the 6th and the 15th bound the median with 95.9% confidence.
    assert median_interval(range(1, 21)) == (6, 10.5, 15)
    speedup = paired_speedup([float(n) for n in range(1, 21)], [1.0] * 20)
    assert (speedup.low, speedup.value, speedup.high) == pytest.approx((6, math.sqrt(110), 15), rel=1e-3)


def test_rounds_that_agree_exactly_still_leave_room_for_how_processes_differ():
    speedup = paired_speedup([2.0] * 20, [1.0] * 20)
    assert 1.9 < speedup.low < 1.99 and 2.01 < speedup.high < 2.1


def test_the_interval_holds_the_truth_under_heavy_tailed_noise():
    rng = random.Random(0)

    def times(scale):
        return [scale * rng.paretovariate(1.5) for _ in range(30)]

    intervals = [paired_speedup(times(2), times(1)) for _ in range(400)]
    assert sum(interval.low <= 2 <= interval.high for interval in intervals) >= 372


def test_benchmarks_combine_by_the_geometric_mean():
    mean = geometric_mean([Speedup(value=1, low=0.5, high=2), Speedup(value=4, low=2, high=8)])
    assert (mean.low, mean.value, mean.high) == pytest.approx((1, 2, 4))


def readings(judged_us, claimed_us, seed):
    rng = random.Random(seed)
    return [Reading((judged_us + rng.uniform(0, 8)) / 1e6, claimed_us / 1e6) for _ in range(30)]


@pytest.mark.parametrize(
    ("claimed_us", "due_us", "is_believed"), [(200, 200, True), (185, 185, True), (2, 200, False), (0, 200, False)]
)
def test_gpu_events_count_only_as_far_as_the_judges_clock_bears_them_out(claimed_us, due_us, is_believed):
    # Flushing and messages add 60 µs to the judge's clock on both sides.
    seconds, believed = cross_checked(readings(260, claimed_us, 1), readings(1060, 1000, 2), "events")
    assert believed == is_believed
    assert statistics.median(seconds) * 1e6 == pytest.approx(due_us, abs=5)


def test_a_short_gpu_kernel_is_not_doubted_for_the_noise_around_it():
    assert cross_checked(readings(70, 4, 1), readings(90, 30, 2), "events") == ([4e-6] * 30, True)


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


@pytest.mark.slow
def test_too_slow_to_time_is_still_right(verify):
    report = verify(SLEEPY.format(2), benchmark=True, timeout=14)
    assert_passed(report)
    assert report.speedup is None
    assert "not timed" in report.notes[0]


@pytest.mark.slow
def test_nothing_is_timed_without_benchmarks_or_when_told_not_to(verify):
    assert verify(RIGHT, benchmark=False).speedup is None
    assert verify(RIGHT, DOUBLE.replace('{"n": 256}', ""), benchmark=True).speedup is None


DIFFERENTIATED = DOUBLE.replace("torch.randn(n)", "torch.randn(n, requires_grad=True)")


@pytest.mark.slow
def test_the_passes_the_first_call_and_the_memory_are_told_apart(verify):
    source = """
        import time
        time.sleep(0.3)
        seen = set()
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                time.sleep(0.5 * (len(x) == 256 and 256 not in seen))
                seen.add(len(x))
                workspace = torch.empty(2**18 * (len(x) == 256))
                return x * 2
            @staticmethod
            def backward(context, gradient):
                time.sleep(0.02 * (len(gradient) == 256))
                return gradient * 2
        kernel = Double.apply
    """
    report = verify(source, DIFFERENTIATED, benchmark=True)
    (timing,) = report.timings
    ours, theirs = timing.costs["submission"], timing.costs["reference"]
    assert ours.backward_ms >= 19 > ours.forward_ms
    assert ours.forward_ms + ours.backward_ms == pytest.approx(ours.median_ms)
    assert ours.first_call_ms >= 500 > ours.median_ms
    assert report.load_s >= 0.3
    assert (ours.peak_bytes, theirs.peak_bytes) == pytest.approx((2**20 + 1024, 2 * 1024), abs=64)
    assert len(ours.rounds_ms) == len(theirs.rounds_ms) == timing.rounds
    assert "peak memory 1.0 MiB against 2.0 KiB" in render(report)
    assert report.log == ""


@pytest.mark.slow
def test_two_submissions_are_timed_head_to_head(verify, write):
    report = verify(SLEEPY.format(0.002), benchmark=True, against=write("old.py", SLEEPY.format(0.04)))
    assert (report.rival.verdict, report.rival.reason) == ("passed", None)
    assert report.speedup.high < 1 < report.rival.speedup.low
    assert report.timings[0].costs["rival"].median_ms >= 40


@pytest.mark.slow
def test_a_step_and_a_kernel_can_meet(verify, write):
    step = write("step.py", "def forward_backward(x):\n    return (x * 2).sum(), [torch.full_like(x, 2)]")
    summed = DIFFERENTIATED.replace("x * 2", "(x * 2).sum()")
    report = verify("def kernel(x):\n    return (x + x).sum()", summed, benchmark=True, against=step)
    assert_passed(report)
    assert report.rival.speedup is not None, report.rival


LATER = (
    "calls = []\ndef kernel(x):\n    calls.extend([1] * (len(x) == 256))\n    return x * 2 if len(calls) < 9 else {}"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rival", "reason"), [(WRONG, "expected"), (LATER.format("x"), "expected"), (LATER.format("1 / 0"), "ZeroDivision")]
)
def test_a_wrong_rival_is_not_timed_and_costs_the_submission_nothing(verify, write, rival, reason):
    report = verify(RIGHT, benchmark=True, against=write("old.py", rival))
    assert_passed(report)
    assert (report.rival.verdict, report.rival.speedup) == ("failed", None)
    assert reason in report.rival.reason
    assert set(report.timings[0].costs) == {"submission", "reference"}


def test_a_rival_is_left_alone_when_nothing_is_timed(verify, write):
    report = verify(RIGHT, against=write("old.py", RIGHT))
    assert report.rival is None and "nothing was timed" in report.notes[0]
