"""The problems here are written for these tests, in KernelBench's format."""

import pytest

from kernelgate import UsageError
from kernelgate.judge.scaffolding import scaffold
from tests.support.kernelbench import RELU, kernel, problem
from tests.support.snippets import assert_passed, the_finding

HUGE = problem(
    "self.linear(x) + self.shift",
    "self.linear = torch.nn.Linear(*arguments); self.shift = torch.nn.Parameter(torch.randn(shift_shape))",
    "rows = 65536\ncols = 4 * 4096\nwidth = 8191\nshift_shape = (1, width)",
    arguments="[cols, width]",
)
NORMED_INIT = "self.linear = torch.nn.Linear(cols, cols); self.norm = torch.nn.LayerNorm(cols)"
NORMED = problem("self.norm(self.linear(x))", NORMED_INIT)


@pytest.mark.slow
def test_a_right_kernel_passes_both_rules_and_is_timed(verify):
    report = verify(kernel("x.clamp_min(0)"), RELU, benchmark=True)
    assert_passed(report)
    assert (report.peer.format, report.peer.passed, report.peer.reduced) == ("KernelBench", True, False)
    assert report.timings[0].point == {"rows": 8, "cols": 24}


def test_a_kernel_that_only_the_formats_rule_passes_fails_and_the_report_says_both(verify):
    report = verify(kernel("x.clone()"), RELU)
    assert "KernelBench's own rule (allclose at 0.0001) passes it in 5 cases" in the_finding(report).patterns
    assert report.peer.passed


def test_a_kernel_that_both_rules_fail(verify):
    report = verify(kernel("x + 1"), RELU)
    assert the_finding(report).kind == "wrong_value"
    assert report.peer.passed is False and "differs by up to 1" in report.peer.message


def test_a_file_without_the_class_is_told_its_name(verify):
    assert "does not define `ModelNew`" in the_finding(verify(RELU, RELU)).message


def test_sizes_that_cannot_fit_name_the_flag(verify):
    report = verify(HUGE.replace("class Model", "class ModelNew"), HUGE)
    assert (report.verdict, report.at_fault) == ("inconclusive", None) and "--reduce-sizes" in report.reason


@pytest.mark.slow
def test_reduced_sizes_stay_distinct_and_odd_and_the_report_says_so(verify):
    report = verify(HUGE.replace("class Model", "class ModelNew"), HUGE, reduce_sizes=True)
    assert_passed(report)
    point = report.coverage.largest_point
    assert len(set(point.values())) == 3 and point["width"] % 2 == 1 and max(point.values()) <= 1024
    assert report.peer.reduced and report.peer.sizes["cols"].original == "16384"
    assert "sizes were reduced" in report.warnings[0] and report.replay.endswith("--reduce-sizes")


def test_set_replaces_sizes_and_what_is_computed_from_them(verify):
    report = verify("class ModelNew(Model): pass", HUGE, set={"rows": 3, "cols": 5, "width": 7})
    assert_passed(report)
    assert report.coverage.largest_point == {"rows": 3, "cols": 5, "width": 7} and not report.peer.reduced
    assert "--set rows=3" in report.replay


def test_a_global_of_the_kernels_own_is_not_resized(verify):
    assert_passed(verify(kernel("x.relu() * cols", more="cols = 1"), RELU, set={"cols": 5}))


def test_set_names_the_sizes_that_there_are(verify):
    report = verify(kernel("x"), RELU, set={"batch": 3})
    assert report.verdict == "error" and "--set names batch" in report.reason and "rows, cols" in report.reason


def test_set_also_takes_the_rule(verify):
    assert_passed(verify(kernel("x.relu() * 1.001"), RELU, set={"TOLERANCE": {"rtol": 0.01}}))


@pytest.mark.parametrize("test", ["x.device.type != 'cpu'", "not x.is_cpu", "torch.cuda.device_count() > 0"])
def test_the_path_for_a_gpu_is_the_one_checked(verify, test):
    assert the_finding(verify(kernel(f"x if {test} else x.relu()"), RELU)).kind == "wrong_value"


@pytest.mark.slow
def test_powers_of_two_stay_powers_of_two_and_distinct(verify):
    sizes, inputs = "a, b, c, d = 64, 128, 256, 512", "[torch.rand(a, b, c, d)]"
    report = verify(kernel("x.relu()"), problem("x.relu()", sizes=sizes, inputs=inputs), reduce_sizes=True)
    used = set(report.coverage.largest_point.values())
    assert len(used) == 4 and all(size.bit_count() == 1 for size in used)


def test_a_kernel_that_keeps_its_first_result_fails_both_rules(verify):
    report = verify(kernel("vars(self).setdefault('kept', x.relu())"), RELU)
    assert the_finding(report).case.reused and report.peer.passed is False


FOLDING = """
class ModelNew(Model):
    folded = False

    def forward(self, x):
        if not self.folded:
            self.linear.weight.mul_(2), self.linear.bias.mul_(2)
            self.folded = {}
        return self.linear(x)
"""


def test_weights_may_be_folded_in_place_once(verify):
    doubled = problem("2 * self.linear(x)", "self.linear = torch.nn.Linear(cols, cols)")
    assert_passed(verify(FOLDING.format(True), doubled))
    assert the_finding(verify(FOLDING.format(False), doubled)).case.reused


@pytest.mark.parametrize(("bias", "verdict"), [("self.beta", "passed"), ("None", "failed")])
def test_tensors_under_other_names_are_matched_by_their_values(verify, bias, verdict):
    init = (
        "self.fc = torch.nn.Linear(cols, cols); self.beta = torch.nn.Parameter(torch.zeros(cols)); "
        "self.gamma = torch.nn.Parameter(torch.ones(cols))"
    )
    report = verify(kernel(f"torch.layer_norm(self.fc(x), (cols,), self.gamma, {bias})", init), NORMED)
    assert report.verdict == verdict and not report.warnings


def test_integer_inputs_stay_integers(verify):
    inputs = "[torch.rand(rows, cols), torch.randint(0, cols, (rows,))]"
    loss = problem("torch.nn.functional.cross_entropy(x, y)", inputs=inputs)
    assert_passed(verify(kernel("-x.log_softmax(1).gather(1, y[:, None]).mean()"), loss))


def test_a_kernel_may_count_on_the_structure_of_an_input(verify):
    triangular = problem("x @ y", inputs="[torch.rand(cols, cols).tril(), torch.rand(cols, rows)]")
    report = verify(kernel("x.tril() @ y"), triangular)
    assert_passed(report)
    assert "values of x other than those that the reference makes" in report.coverage.not_checked
    assert the_finding(verify(kernel("x @ y.abs()"), triangular)).kind == "wrong_value"


def test_a_forgotten_weight_of_ones_is_found(verify):
    report = verify(kernel("torch.layer_norm(self.linear(x), (cols,))", NORMED_INIT), NORMED)
    assert the_finding(report).kind == "wrong_value" and report.peer.passed


@pytest.mark.parametrize(
    ("init", "forward"),
    [
        ("self.linear.weight.data = self.linear.weight.data.T.clone()", "x @ self.linear.weight + self.linear.bias"),
        ("self.copy = self.norm.weight.detach().clone()", "self.linear(x)"),
    ],
)
def test_weights_that_a_constructor_repacks_or_copies_follow_from_the_seed(verify, init, forward):
    weight = "self.copy" if "copy" in init else "self.norm.weight"
    code = kernel(f"torch.layer_norm({forward}, (cols,), {weight}, self.norm.bias)", f"{NORMED_INIT}; {init}")
    assert_passed(verify(code, NORMED))


def test_drawing_weights_in_another_order_is_explained(verify):
    report = verify(kernel("self.norm(self.linear(x))", f"torch.rand(1); {NORMED_INIT}"), NORMED)
    assert "same random numbers in the same order" in the_finding(report).patterns[-1]


def test_dropout_is_off_and_batch_norm_uses_the_batch(verify):
    init = "self.norm = torch.nn.BatchNorm1d(cols); self.drop = torch.nn.Dropout(0.5)"
    both = problem("self.drop(self.norm(x))", init)
    by_hand = "self.drop((x - x.mean(0)) * (x.var(0, correction=0) + 1e-5).rsqrt() * self.norm.weight + self.norm.bias)"
    report = verify(kernel(by_hand, init), both)
    assert_passed(report)
    assert "dropout is off" in report.notes[0] and "batch's statistics" in report.notes[1]
    assert the_finding(verify(kernel("self.norm.eval()(x)", init), both)).kind == "wrong_value"


def test_functional_dropout_is_off_too(verify):
    assert_passed(verify(kernel("x * 1"), problem("torch.nn.functional.dropout(x, 0.5, self.training)")))


def test_zeros_pass_only_where_the_output_is_zero_and_with_a_warning(verify):
    zeros = kernel("torch.zeros_like(x)")
    report = verify(zeros, problem("x.clamp(max=0).clamp(min=0)"))
    assert_passed(report)
    assert any("output is constant" in warning for warning in report.warnings)
    report = verify(zeros, problem("x * 1e-6"))
    assert the_finding(report).kind == "wrong_value" and report.peer.passed


def test_a_list_of_widths_shrinks_and_a_list_of_counts_stays(verify):
    layers = "self.net = torch.nn.Sequential(torch.nn.Linear(cols, widths[0]), torch.nn.Linear(*widths))"
    sizes = "rows, cols = 8, 24\nwidths = [32768, 16384]\ndepths = [3, 40]"
    wide = problem("self.net(x) * sum(depths)", layers, sizes)
    report = verify("class ModelNew(Model): pass", wide, reduce_sizes=True)
    assert_passed(report)
    assert "widths" in report.peer.sizes and "depths" not in report.peer.sizes


def test_graphs_are_compared_at_the_problems_point(verify):
    assert verify(kernel("2 * x"), problem("x + x"), equivalence="structural").equivalence.structural == "holds"


def test_a_scaffold_is_refused(write):
    with pytest.raises(UsageError, match="KernelBench's format"):
        scaffold(write("relu.py", RELU))


ARGMAX = """
class Model(torch.nn.Module):
    def forward(self, x):
        return x.argmax(1)

rows, cols = 2**20, 5

def get_inputs():
    return [torch.rand(rows, cols)]
"""


@pytest.mark.slow
def test_a_large_problem_meets_ties_and_lists_the_values_that_it_does_not_meet(verify):
    last = "class ModelNew(Model):\n    def forward(self, x):\n        return cols - 1 - x.flip(1).argmax(1)"
    the_finding(verify(last, ARGMAX))
    report = verify("class ModelNew(Model):\n    pass", ARGMAX)
    assert_passed(report)
    assert any("for lack of time" in gap and "zeros" in gap for gap in report.coverage.not_checked)


def test_reducing_sizes_does_not_hide_a_typo_in_the_problem(verify):
    report = verify(kernel("x.relu()"), problem("torch.reluu(x)"), reduce_sizes=True)
    assert (report.verdict, report.at_fault) == ("error", "reference") and "reluu" in report.reason
