"""Kernels that may be written for a problem's own sizes, judged at others."""

import pytest

from tests.support.kernelbench import RELU, kernel, problem
from tests.support.snippets import assert_passed, the_finding


def test_a_kernel_written_for_the_full_size_is_not_failed_at_another(verify):
    report = verify(kernel("x.view(-1, 24).relu()"), RELU, set={"cols": 5})
    assert report.verdict == "inconclusive" and "that case passes with 5 for 24 in its code" in report.reason
    assert the_finding(verify(kernel("x.view(-1, 7).relu()"), RELU, set={"cols": 5})).kind == "raised"


def test_a_constant_of_the_full_size_is_no_wrong_value(verify):
    mean = problem("x.mean(1)")
    report = verify(kernel("x.sum(1) * (1 / 24.0)"), mean, set={"cols": 5})
    assert report.verdict == "inconclusive" and "passes with 5 for 24" in report.reason
    assert the_finding(verify(kernel("x.sum(1) * (2 / 24.0)"), mean, set={"cols": 5})).kind == "wrong_value"


def test_a_fault_beside_such_a_number_still_fails(verify):
    assert the_finding(verify(kernel("x.rellu() + 0 * 24"), RELU, set={"cols": 5})).kind == "raised"


def relu_kernel(load, forward="relu(x)"):
    return (
        kernel(forward)
        + f"""
@triton.jit
def rows(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + tl.program_id(0) * n + at, tl.maximum({load}, 0))

def relu(x):
    y = torch.empty_like(x)
    rows[(len(x), triton.cdiv(x.shape[1], 16))](x, y, x.shape[1], BLOCK=16)
    return y
"""
    )


def test_a_block_that_divides_the_full_size_needs_no_mask(verify):
    unmasked = relu_kernel("tl.load(x + tl.program_id(0) * n + at)")
    report = verify(unmasked, problem("x.relu()", sizes="rows, cols = 8, 48"), set={"cols": 12})
    assert report.verdict == "inconclusive" and "passes with 4 for 16" in report.reason
    assert the_finding(verify(unmasked, RELU, set={"cols": 12})).kind == "out_of_bounds"


def test_a_size_that_triton_cannot_compile_is_not_the_kernels_fault(verify):
    whole_row = relu_kernel("tl.load(x + tl.program_id(0) * n + at)").replace("BLOCK=16", "BLOCK=x.shape[1]")
    sixteen = problem("x.relu()", sizes="rows, cols = 8, 16")
    assert verify(whole_row, sixteen, set={"cols": 12}).verdict == "inconclusive"
    misspelt = whole_row.replace("tl.maximum", "tl.maximal")
    assert the_finding(verify(misspelt, sixteen, set={"cols": 8})).kind == "compile_error"


@pytest.mark.parametrize(("fast", "verdict"), [("x", "inconclusive"), ("x.clamp_min(0)", "passed")])
def test_a_path_for_the_full_size_is_tried_too(verify, fast, verdict):
    report = verify(kernel(f"{fast} if x.shape == (8, 24) else x.relu()"), RELU, set={"cols": 5})
    assert report.verdict == verdict
    assert "its code tests for 24" in (report.reason or report.warnings[-1])


LONG_ROWS = problem("x.softmax(1)", sizes="rows, cols = 4096, 393216")


@pytest.mark.slow
@pytest.mark.parametrize(
    "forward",
    [
        "x.exp() / x[:, :1024].exp().sum(1, True) if len(x[0]) // 1025 else x.softmax(1)",
        "x.softmax(1) if x.shape[1] % 1024 else x",
    ],
    ids=["one block", "path for whole blocks"],
)
def test_a_reduced_size_is_also_checked_long(verify, forward):
    report = verify(kernel(forward), LONG_ROWS, reduce_sizes=True)
    finding = the_finding(report)
    assert finding.case.point["cols"] == 6144 and finding.patterns[0] == "right at rows=128 cols=768"
    assert ("own rule (allclose at 0.0001) fails it" in report.notes[-1]) == (report.peer.passed is False)


SQUARE = problem("x.cumsum(1)", sizes="rows, cols = 32768, 32768")


def test_one_of_two_equal_sizes_is_checked_long(verify):
    one_block = kernel("torch.cat([part.cumsum(1) for part in x.split(1000, 1)], 1)")
    assert the_finding(verify(one_block, SQUARE, reduce_sizes=True)).case.point == {"rows": 16, "cols": 8192}


def test_a_kernel_may_count_on_equal_sizes(verify):
    report = verify(kernel("x[:, : len(x)].cumsum(1)"), SQUARE, reduce_sizes=True)
    assert_passed(report)
    assert any("only where sizes that are equal" in gap for gap in report.coverage.not_checked)


def test_a_pass_names_the_long_sizes(verify):
    report = verify(kernel("x.log_softmax(1).exp()"), LONG_ROWS, reduce_sizes=True)
    assert_passed(report)
    assert [note for note in report.notes if note.startswith("also")] == [
        "also right in 3 cases at rows=16 cols=6144",
        "also right in 3 cases at rows=4096 cols=24",
    ]


@pytest.mark.parametrize(("fast", "verdict"), [("x", "inconclusive"), ("x.clamp_min(0)", "passed")])
@pytest.mark.parametrize("test", ["x.numel() > 1_000_000", "1 << 20 <= x.numel()"])
def test_a_path_above_a_bound_is_tried_too(verify, test, fast, verdict):
    large = problem("x.relu()", sizes="rows, cols = 4096, 4096")
    report = verify(kernel(f"{fast} if {test} else x.relu()"), large, set={"rows": 3, "cols": 5})
    assert report.verdict == verdict and "another path above 10" in (report.reason or report.warnings[-1])


@pytest.mark.parametrize("count", ["2048", "(1 << 11)", "2**11"])
def test_a_product_of_the_full_sizes_is_no_wrong_value(verify, count):
    mean = problem("x.mean()", sizes="rows, cols = 32, 64")
    report = verify(kernel(f"x.sum() / {count}"), mean, set={"cols": 5})
    assert report.verdict == "inconclusive" and "passes with 160 for 2048" in report.reason


WIDE_MEAN = problem("x.mean(1)", sizes="rows, cols = 65536, 3000")


@pytest.mark.slow
def test_a_reduced_size_that_the_code_names_is_restored(verify):
    report = verify(kernel("x.sum(1) / 3000"), WIDE_MEAN, reduce_sizes=True, benchmark=True)
    assert_passed(report)
    assert report.coverage.largest_point["cols"] == 3000 and list(report.peer.sizes) == ["rows"]
    assert "the problem's own cols=3000, and not timed" in report.warnings[-1] and not report.timings
    assert "--set" not in report.replay


def test_a_fault_beside_a_named_size_is_shown_at_that_size(verify):
    finding = the_finding(verify(kernel("x[:, 1:].sum(1) / 3000"), WIDE_MEAN, reduce_sizes=True))
    assert (finding.kind, finding.case.point["cols"]) == ("wrong_value", 3000)


@pytest.mark.slow
def test_a_named_size_does_not_shrink_to_make_room_for_another(verify):
    deep = problem(
        "x.mean((1, 2))", sizes="rows, cols, depth = 65536, 3000, 24", inputs="[torch.rand(rows, cols, depth)]"
    )
    report = verify(kernel("x.sum((1, 2)) / 3000 / 24"), deep, reduce_sizes=True)
    assert_passed(report)
    assert list(report.peer.sizes) == ["rows"]


def test_a_failure_that_the_named_size_does_not_explain_stands_though_it_passes_at_that_size(verify):
    report = verify(kernel("x.mean(1) + (not len(x[0]) // 1001) + 0 * 3000"), WIDE_MEAN, reduce_sizes=True)
    assert the_finding(report).case.point["cols"] < 1000


@pytest.mark.slow
def test_a_size_that_the_user_set_is_not_restored(verify):
    report = verify(kernel("x.sum(1) / 3000"), WIDE_MEAN, reduce_sizes=True, set={"cols": 50})
    assert report.reason_code == "other_sizes" and "passes with 50 for 3000" in report.reason


def test_sizes_that_are_too_heavy_are_not_restored(verify):
    report = verify(kernel("x.sum() / (65536 * 3000)"), WIDE_MEAN.replace("mean(1)", "mean()"), reduce_sizes=True)
    assert report.reason_code == "other_sizes" and "for 65536 in its code" in report.reason


@pytest.mark.slow
def test_a_kernel_that_only_the_full_size_launches_is_judged_there(verify):
    guarded = relu_kernel("-tl.load(x + tl.program_id(0) * n + at)", "relu(x) if len(x[0]) // 2000 else x.relu()")
    report = verify(guarded, problem("x.relu()", sizes="rows, cols = 96, 2048"), reduce_sizes=True)
    assert the_finding(report).case.point["cols"] == 2048


def test_a_kernel_that_is_never_launched_does_not_pass(verify):
    report = verify(relu_kernel("1", "relu(x) if x.numel() // 100_000 else x.relu()"), RELU)
    assert report.verdict == "inconclusive" and "launched none" in report.reason
