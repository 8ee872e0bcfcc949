"""Triton's compiled code on the emulator: large points, samples of programs, and races between warps."""

import pytest

from kernelgate.judge import examination
from kernelgate.render.text import render
from tests.support.snippets import DOUBLE, assert_passed, the_finding, triton_double

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("compiled triton")]
LARGE = DOUBLE.replace('{"n": 256}', '{"n": 2**23}')
STORE = "tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, live), live)"


@pytest.fixture
def hurried(monkeypatch):
    """A tenth of the programs of LARGE then fit."""
    monkeypatch.setattr(examination, "LARGE_BUDGET", 2_000)


def test_a_benchmark_beyond_the_interpreter_is_judged_whole(verify):
    report = verify(triton_double([STORE]), LARGE)
    assert_passed(report)
    assert (report.coverage.largest_point, report.coverage.gaps) == ({"n": 2**23}, [])
    assert max(kernel.traffic.least_bytes for kernel in report.kernels if kernel.traffic) == 2**26


def test_of_a_launch_that_is_too_long_a_sample_is_judged_and_the_report_says_so(verify, hurried):
    report = verify(triton_double([STORE]), LARGE)
    assert_passed(report)
    (gap,) = report.coverage.gaps
    assert gap.code == "sampled_programs" and "of the 262144 programs of double" in gap.text


@pytest.mark.parametrize("wrong", ["at == 2**23 - 1", "(at > 2**20) & (at < 2**22)"])
def test_a_sample_holds_the_last_program_and_some_from_the_middle(verify, hurried, wrong):
    kernel = triton_double([f"tl.store(y_ptr + at, tl.where({wrong}, 3, 2) * tl.load(x_ptr + at, live), live)"])
    assert the_finding(verify(kernel, LARGE)).kind == "wrong_value"


@pytest.mark.parametrize("result", ["y.clone()", "y.add_(x).div_(1.5)"])
def test_a_benchmark_of_which_nothing_can_be_judged_rules_out_a_pass(verify, hurried, result):
    report = verify(triton_double([STORE]).replace("return y", f"return {result}"), LARGE)
    assert report.reason_code == "too_large" and "the benchmark n=8388608 did not run" in report.reason


def test_a_benchmark_that_does_not_fit_rules_out_a_pass(verify):
    report = verify(triton_double([STORE]), DOUBLE.replace('{"n": 256}', '{"n": 2**40}'))
    assert (report.verdict, report.reason_code) == ("inconclusive", "needs_memory")


def through_memory(barrier):
    body = ["tl.store(y_ptr + at, tl.load(x_ptr + at, live), live)", barrier, "back = n - 1 - at"]
    body += ["values = tl.load(y_ptr + back, live)", barrier, "tl.store(y_ptr + back, 2 * values, live)"]
    return triton_double(body, launch="BLOCK=256", grid="(1,)")


def test_a_race_between_the_warps_of_one_program_is_found_at_its_line(verify):
    finding = the_finding(verify(through_memory("pass")))
    assert (finding.kind, finding.file) == ("race", "submission.py") and finding.line in (6, 9, 11)
    assert "warp" in finding.message and finding.case.compiled
    assert_passed(verify(through_memory("tl.debug_barrier()")))


def test_warps_that_load_a_small_block_only_to_drop_it_do_not_race(verify):
    in_place = "tl.store(y_ptr + at, 2 * tl.load(y_ptr + at, live), live)"
    assert_passed(verify(triton_double([in_place], out="x.clone()")))


@pytest.mark.parametrize(("factor", "verdict"), [("0f40000000", "passed"), ("0f40400000", "failed")])
def test_inline_assembly_is_judged_in_every_case(verify, factor, verdict):
    call = f"tl.inline_asm_elementwise('mul.f32 $0, $1, {factor};', '=r,r', [x], tl.float32, True, 1)"
    report = verify(triton_double(["x = tl.load(x_ptr + at, live)", f"tl.store(y_ptr + at, {call}, live)"]))
    assert report.verdict == verdict, report.reason


def test_the_change_from_another_submission_is_counted_without_a_clock(verify, write):
    strided = ["at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK) * 33 % BLOCK", "live = at < n", STORE]
    base = write("base.py", triton_double([STORE], launch="BLOCK=256", grid="(1,)"))
    report = verify(triton_double(strided, launch="BLOCK=256", grid="(1,)"), against=base)
    assert (report.rival.verdict, report.rival.speedup) == ("passed", None)
    assert "uncoalesced 0% -> 100%" in render(report)
