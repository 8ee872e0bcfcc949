"""Cases too large to replay whole. Each reference here is just over the size at which that starts."""

import re

import pytest
from safetensors.numpy import load_file

from tests.support.snippets import assert_passed, the_finding

ROWS, COLS = 4100, 1024
AT = f"rows={ROWS} cols={COLS}"


def problem(body, inputs="x", made="torch.randn(rows, cols)", settings=""):
    return (
        f"def reference({inputs}):\n    return {body}\n"
        f"def make_inputs(rows, cols):\n    return ({made},)\n"
        f'DOMAIN = {{"rows": range(2, 5), "cols": range(2, 5)}}\n'
        f'BENCHMARKS = [{{"rows": {ROWS}, "cols": {COLS}}}]\nCONTIGUOUS = True\n{settings}\n'
    )


def kernel(body, fault="pass", least=2**22):
    """The fault shows only at full size, so that it cannot be shrunk away."""
    return f"def kernel(x):\n    y = {body}\n    if x.numel() > {least}:\n        {fault}\n    return y\n"


SOFTMAX, TEXTBOOK = problem("x.softmax(-1)"), "(lambda e: e / e.sum(-1, keepdim=True))((x - x.amax(-1, True)).exp())"
CENTRED = problem("x - x.mean(-1, True)")
BY_HALVES = "x - (x[:, ::2].sum(-1, True) + x[:, 1::2].sum(-1, True)) / x.shape[1]"


def assert_ruled(report):
    assert_passed(report)
    assert report.equivalence.bitwise == "differs" and not report.coverage.not_checked[on_gpu(report) :]
    assert f"at {AT}, every element was held to the rule, in slabs" in report.notes


def on_gpu(report):
    """There, the report also lists the sanitizer as not run."""
    return report.environment.device == "cuda"


def test_other_rounding_passes(verify):
    assert_ruled(verify(kernel(TEXTBOOK), SOFTMAX))


@pytest.mark.slow
def test_results_near_zero_fail_the_screen_and_pass_the_rule(verify):
    assert_ruled(verify(kernel(BY_HALVES), CENTRED))


@pytest.mark.slow
@pytest.mark.parametrize("index", [(0, 0), (2777, 513), (ROWS - 1, COLS - 1)])
def test_one_element_that_is_a_thousandth_off_fails_at_its_index(verify, index):
    finding = the_finding(verify(kernel(TEXTBOOK, f"y[{index}] *= 1.001"), SOFTMAX))
    assert (finding.kind, tuple(finding.mismatch.index), finding.mismatch.wrong_elements) == ("wrong_value", index, 1)
    assert not any("PRECISION" in pattern for pattern in finding.patterns)


@pytest.mark.slow
def test_rows_that_are_never_written_are_located(verify):
    finding = the_finding(verify(kernel(TEXTBOOK, "y[3500:] = torch.empty_like(y[3500:])"), SOFTMAX))
    first, last = map(int, re.search(r"between indices (\d+) and (\d+) of dimension 0", finding.patterns[0]).groups())
    assert 2000 < first <= 3500 and last == ROWS - 1
    assert any("never written" in pattern for pattern in finding.patterns)


@pytest.mark.slow
def test_a_failure_at_full_size_is_shrunk(verify):
    reference = SOFTMAX.replace(
        '"rows": range(2, 5), "cols": range(2, 5)', f'"rows": [2, 300, 2000, {ROWS}], "cols": [2, 9, {COLS}]'
    )
    finding = the_finding(verify(kernel(TEXTBOOK, "y[-1] *= 2", least=2**20), reference))
    assert finding.shrunk and finding.case.point == {"rows": 2000, "cols": COLS}


@pytest.mark.slow
def test_columns_are_cut_where_rows_depend_on_one_another(verify):
    reference, right = problem("x - x.mean(0)"), "x - (x[::2].sum(0) + x[1::2].sum(0)) / len(x)"
    assert_ruled(verify(kernel(right), reference))
    assert "of dimension 1" in the_finding(verify(kernel(right, "y[5, 900] += 0.01"), reference)).patterns[0]


@pytest.mark.slow
def test_rows_that_only_seem_independent_are_not_judged_by_their_slabs(verify):
    """The first slabs match the whole, and a later one run by itself would give just what the wrong kernel does."""
    late = "(1 + (torch.arange(len(x), device=x.device)[:, None] >= 3500))"
    reference = problem(f"(x - x.mean(-1, True)) * {late}")
    assert the_finding(verify(kernel(BY_HALVES), reference)).mismatch.index[0] >= 3500
    assert_passed(verify(kernel(f"({BY_HALVES}) * {late}"), reference))


LOSS = problem(
    "(x * w).square().sum(-1).mean()",
    "x, w",
    "torch.randn(rows, cols, requires_grad=True), torch.randn(cols, requires_grad=True)",
)
STEP = """
def forward_backward(x, w):
    h = x * w
    loss, scaled = (h * h).sum(0).sum() / len(x), h * (2 / len(x))
    dx, dw = scaled * w, (scaled * x).flip(0).sum(0)
    if x.numel() > 2**22:
        {}
    return loss, (dx, dw)
"""


@pytest.mark.slow
def test_a_mean_and_its_gradients_are_put_together_from_slabs(verify, monkeypatch):
    monkeypatch.setenv("KERNELGATE_MEMORY_MB", "1400")  # too little to replay it whole
    assert_ruled(verify(STEP.format("pass"), LOSS))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "tensor"),
    [
        ("dw -= (scaled * x)[-8:].sum(0)", "gradient of w"),
        ("dx[-1] *= 1.001", "gradient of x"),
        ("loss = loss * 1.003", "output"),
    ],
)
def test_a_fault_in_a_mean_or_a_gradient_fails(verify, fault, tensor):
    assert the_finding(verify(STEP.format(fault), LOSS)).mismatch.tensor == tensor


@pytest.mark.slow
def test_a_long_sum_may_be_added_in_any_order_and_may_not_leave_out_a_block(verify):
    reference = problem("x.square().mean()")
    in_chains = "torch.from_numpy(x.square().cpu().numpy().reshape(-1, 1 + 15 * (x.numel() > 99)).cumsum(0)[-1])"
    assert_passed(verify(kernel(f"{in_chains}.sum().to(x.device) / x.numel()"), reference))
    assert the_finding(verify(kernel("x.square().mean()", "y = x[:-2].square().sum() / x.numel()"), reference))


UNCUT, UNCUT_RIGHT = problem("x - x.mean(0) - x.mean(1, True)"), "x - (x.mean(0) + x.mean(1, True))"


@pytest.mark.slow
def test_what_cannot_be_cut_is_replayed_whole_if_it_fits(verify):
    assert_ruled(verify(kernel(UNCUT_RIGHT), UNCUT))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "verdict"), [("pass", "passed"), ("y[3, 3] += 0.01", "inconclusive"), ("y[:99] *= 2", "failed")]
)
def test_otherwise_the_coarse_bound_judges_and_the_report_says_so(verify, monkeypatch, fault, verdict):
    monkeypatch.setenv("KERNELGATE_MEMORY_MB", "1400")
    report = verify(kernel(UNCUT_RIGHT, fault), UNCUT)
    said = [report.reason, *report.coverage.not_checked, *(text for each in report.findings for text in each.patterns)]
    assert report.verdict == verdict and any("coarse bound" in text for text in filter(None, said))
    assert not any("held to the rule" in note for note in report.notes) or verdict != "passed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("x[4000, 7] += 1", "input_changed"),
        ("x[:2].neg_()", "input_changed"),
        ("x.as_strided((x.numel() + 1,), (1,))[-1] = 0", "out_of_bounds"),
        ("y = kept.setdefault('y', y).copy_(y)", "output_changed"),
        ("y = kept.setdefault(x.data_ptr(), y).clone()", "wrong_value"),
    ],
)
def test_the_guards_hold(verify, fault, kind):
    assert the_finding(verify("kept = {}\n" + kernel("x.softmax(-1)", fault), SOFTMAX)).kind == kind


def test_bits_are_compared_where_they_are_asked_for(verify):
    flip = "y.view(torch.int32)[4000, 5] += 1"
    finding = the_finding(verify(kernel("x * 2", flip), problem("x * 2", settings="EQUIVALENCE = 'bitwise'")))
    assert (finding.kind, finding.mismatch.index, finding.mismatch.wrong_elements) == ("wrong_bits", [4000, 5], 1)


@pytest.mark.slow
def test_integers_must_be_equal(verify):
    reference = problem("(x > 0).int()")
    assert_passed(verify(kernel("x.gt(0).int()"), reference))
    assert the_finding(verify(kernel("x.gt(0).int()", "y[9, 9] += 1"), reference)).mismatch.index == [9, 9]


def test_large_failing_inputs_are_saved(verify, tmp_path):
    the_finding(verify(kernel("x.softmax(-1)", "y[0] = 0"), SOFTMAX, save_inputs=tmp_path / "saved"))
    (path,) = (tmp_path / "saved").iterdir()
    assert load_file(path)["x"].shape == (ROWS, COLS)


def test_running_out_of_memory_only_at_full_size_is_the_workers_limit(verify):
    report = verify(kernel("x.softmax(-1)", "x.new_empty(2**40)"), SOFTMAX)
    assert (report.verdict, report.at_fault) == ("inconclusive", None) and "this worker's memory" in report.reason


@pytest.mark.slow
def test_a_large_point_is_timed(verify):
    (timing,) = verify(kernel(TEXTBOOK), SOFTMAX, benchmark=True).timings
    assert timing.roofline.bytes == 2 * 4 * ROWS * COLS and timing.rounds >= 8
