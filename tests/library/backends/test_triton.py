"""Triton without a GPU, through the judge."""

import pytest

from tests.support.snippets import DOUBLE, assert_passed, the_finding, triton_double

LOAD = "x = tl.load(x_ptr + at, mask=live)"
STORE = "tl.store(y_ptr + at, 2 * x, mask=live)"
TUNED_GRID = "lambda meta: (triton.cdiv(len(x), meta['BLOCK']),)"


def tuned(body, blocks=(16, 32, 64), options="", **launch):
    decorator = f"@triton.autotune([triton.Config({{'BLOCK': b}}) for b in {blocks}], ['n'], {options})\n"
    return triton_double(body, decorator, launch="", grid=TUNED_GRID, **launch)


def test_a_right_kernel_is_compiled_and_never_timed(verify):
    report = verify(triton_double([LOAD, STORE]), benchmark=True)
    assert_passed(report)
    assert (report.environment.triton_interpreted, report.speedup, report.warnings) == (True, None, [])
    assert {(kernel.name, kernel.target, kernel.spilled_bytes) for kernel in report.kernels} == {("double", "sm_90", 0)}
    assert all(kernel.registers > 0 for kernel in report.kernels)


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        (["x = tl.load(x_ptr + at)", STORE], 6, "loads element 1 of x_ptr, which has 1"),
        ([LOAD, "tl.store(y_ptr + at, 2 * x, mask=at <= n)"], 7, "stores to element 1 of y_ptr, which has 1"),
        ([LOAD, STORE, "tl.atomic_add(y_ptr - 1, 0.0)"], 8, "updates element -1 of y_ptr"),
    ],
)
def test_an_access_out_of_bounds_is_found_though_the_values_are_right(verify, body, line, words):
    finding = the_finding(verify(triton_double(body)))
    assert (finding.kind, finding.file, finding.line) == ("out_of_bounds", "submission.py", line)
    assert words in finding.message


def test_a_fallback_cannot_hide_a_fault(verify):
    source = triton_double(["x = tl.load(x_ptr + at)", STORE]).replace("def kernel", "def launch")
    source += "def kernel(x):\n    try:\n        return launch(x)\n    except BaseException:\n        return x * 2"
    assert the_finding(verify(source)).kind == "out_of_bounds"


@pytest.mark.parametrize(
    "last",
    [
        "tl.store(y_ptr + at, 2 * x + 0 * tl.load(y_ptr, mask=tl.program_id(0) > 0, other=0.0), mask=live)",
        STORE + "; tl.atomic_add(y_ptr + tl.arange(0, 2) * 0, 0.0)",
        STORE + "; tl.store(y_ptr, tl.load(x_ptr) * (1 + (tl.program_id(0) == tl.num_programs(0) - 1)))",
    ],
    ids=["load after store", "atomic after store", "store after store"],
)
def test_a_race_is_found_though_running_in_order_hides_it(verify, last):
    finding = the_finding(verify(triton_double([LOAD, last])))
    assert (finding.kind, finding.line, finding.case.point) == ("race", 7, {"n": 33})
    assert "program (1,) of double" in finding.message


def test_storing_the_same_value_twice_is_only_a_note(verify):
    report = verify(triton_double([LOAD, STORE, "tl.store(y_ptr, 2 * tl.load(x_ptr))"]))
    assert_passed(report)
    assert report.notes == ["several programs of double store the same value to y_ptr"]


def test_programs_that_wait_for_each_other_are_not_called_racy(verify):
    source = """
        @triton.jit
        def double(x_ptr, y_ptr, lock_ptr, n):
            at = tl.arange(0, 256)
            while tl.atomic_cas(lock_ptr, 0, 1) == 1:
                pass
            tl.store(y_ptr + at, tl.load(y_ptr + at, at < n) + tl.load(x_ptr + at, at < n), at < n)
            tl.atomic_xchg(lock_ptr, 0)

        def kernel(x):
            y = x.new_zeros(len(x))
            double[(2,)](x.contiguous(), y, x.new_zeros(1, dtype=torch.int32), len(x))
            return y
    """
    report = verify(source)
    assert_passed(report)
    assert "not checked for races" in report.notes[0]


def test_every_autotune_config_is_checked(verify):
    one_is_wrong = "tl.store(y_ptr + at, (3 if BLOCK == 512 else 2) * x, mask=live)"
    assert (
        the_finding(verify(tuned([LOAD, one_is_wrong], blocks=(16, 32, 64, 128, 256, 512, 1024)))).kind == "wrong_value"
    )


@pytest.mark.parametrize(
    ("options", "out", "verdict"),
    [
        ("reset_to_zero=['y_ptr']", "torch.zeros_like(x)", "passed"),
        ("restore_value=['y_ptr']", "torch.zeros_like(x)", "passed"),
        ("", "torch.zeros_like(x)", "failed"),  # wrong on the first call, when the configs are tried
        ("reset_to_zero=['y_ptr']", "torch.empty_like(x)", "failed"),  # wrong on later calls
    ],
)
def test_tuning_runs_on_the_callers_buffers(verify, options, out, verdict):
    body = [LOAD, "tl.atomic_add(y_ptr + at, 2 * x, mask=live)"]
    assert verify(tuned(body, (32, 64), options, out=out)).verdict == verdict


def test_a_config_that_fails_its_static_assert_is_dropped(verify):
    assert_passed(verify(tuned(["tl.static_assert(BLOCK > 32)", LOAD, STORE], (32, 64))))


@pytest.mark.parametrize(
    ("body", "line"),
    [
        (["for _ in range(2):", "    break", LOAD, STORE], 7),  # runs in the interpreter
        ([LOAD, "tl.store(y_ptr + at, 2 * missing, mask=live)"], 7),  # raises there too
    ],
)
def test_a_kernel_that_does_not_compile_fails_at_its_line(verify, body, line):
    finding = the_finding(verify(triton_double(body)))
    assert (finding.kind, finding.line) == ("compile_error", line)


@pytest.mark.slow
def test_too_much_shared_memory_fails(verify):
    body = [
        "side, depth = tl.arange(0, 64), tl.arange(0, 1024)",
        "left = tl.load(x_ptr + (side[:, None] + depth[None, :]) % n).to(tl.float16)",
        "right = tl.load(x_ptr + (depth[:, None] * side[None, :]) % n).to(tl.float16)",
        "x = tl.load(x_ptr + at, mask=live) * (tl.sum(tl.dot(left, right)) != 1.25)",
        STORE,
    ]
    reference = DOUBLE.replace("range(1, 100)", "[2]").replace("256", "2") + "FIXED_VALUES = ['x']"
    finding = the_finding(verify(triton_double(body, launch="BLOCK=32, num_warps=16"), reference))
    assert finding.kind == "compile_error"
    assert "shared memory" in finding.message


@pytest.mark.slow
def test_what_the_interpreter_lacks_runs_compiled(verify):
    assembly = "x = tl.inline_asm_elementwise('mov.b32 $0, $1;', '=r,r', [x], tl.float32, True, 1)"
    report = verify(triton_double([LOAD, assembly, STORE]))
    assert_passed(report)
    assert any("compiled and emulated" in note and "inline_asm" in note for note in report.notes)


def test_an_interpreter_that_runs_out_of_time_is_inconclusive(verify):
    report = verify(triton_double([LOAD, "for _ in range(300):", "    x *= 1.0", STORE]), timeout=2)
    assert report.verdict == "inconclusive"
    assert "still at work" in report.reason


def test_a_grid_that_cuda_would_refuse_fails(verify):
    assert the_finding(verify(triton_double([LOAD, STORE], grid="(1, 70_000)"))).kind == "bad_launch"


@pytest.mark.slow
def test_a_benchmark_that_cannot_run_rules_out_a_pass_and_narrow_offsets_are_warned_of(verify):
    reference = DOUBLE.replace('{"n": 256}', '{"n": 2**36}')
    report = verify(triton_double([LOAD, STORE]), reference)
    assert (report.verdict, report.reason_code) == ("inconclusive", "needs_memory")
    assert "32-bit offsets at submission.py:6, submission.py:7 could wrap" in report.warnings[0]
    wide = triton_double([LOAD, STORE]).replace("program_id(0)", "program_id(0).to(tl.int64)")
    assert verify(wide, reference).warnings == []


def test_a_loop_that_never_ends_at_some_sizes_does_not_pass_as_too_large(verify):
    report = verify(triton_double([LOAD, "while n == 65:", "    x += tl.sum(tl.zeros((65536,), tl.float32))", STORE]))
    assert report.verdict == "inconclusive"
    assert "may never finish: it was still running with n=65" in report.reason
