"""Each optional name of a reference, with a kernel that it lets through and one that is still refused."""

import shutil

import pytest

from tests.support.snippets import DOUBLE, LSTM, RIGHT, assert_passed, the_finding

NESTED = """
def reference(data, *, scale, mode, bias):
    total = data["parts"][0] + data["parts"][1] * scale
    return {"total": total, "about": (mode, len(total), bias)}

def make_inputs(n, mode):
    return {"data": {"parts": [torch.randn(n), torch.rand(n)]}, "scale": 0.5, "mode": mode, "bias": None}

FIXED_VALUES = ['data["parts"][1]']
CONTIGUOUS = ["data['parts'][0]"]
DOMAIN = {"n": range(1, 20), "mode": ["sum", "mean"]}
"""
NESTED_KERNEL = """
def kernel(data, *, scale, mode, bias):
    first, second = data["parts"]
    dense = first.as_strided(first.shape, [1])
    return {"total": dense + second.clamp(0, 1) * scale, "about": [mode, len(first), bias]}
"""


def test_keywords_nestings_and_paths(verify):
    assert_passed(verify(NESTED_KERNEL, NESTED))
    finding = the_finding(verify(NESTED_KERNEL.replace("[mode,", "['sum',"), NESTED))
    assert finding.message == "output['about'][0] is 'sum', expected 'mean'"


@pytest.mark.parametrize("setting", ["FIXED_VALUES", "CONTIGUOUS"])
def test_without_the_setting_the_same_kernel_fails(verify, setting):
    reference = "\n".join(line for line in NESTED.splitlines() if not line.startswith(setting))
    assert the_finding(verify(NESTED_KERNEL, reference)).kind == "wrong_value"


@pytest.mark.slow
def test_tolerance_allows_an_approximation_and_is_reported(verify):
    reference = DOUBLE + "TOLERANCE = {'rtol': 1e-3}"
    report = verify("def kernel(x):\n    return x * 2.001", reference)
    assert_passed(report)
    assert report.rule.rtol == 1e-3
    assert the_finding(verify("def kernel(x):\n    return x * 2.004", reference)).kind == "wrong_value"


def test_bitwise_refuses_what_numeric_allows(verify):
    nearly = "def kernel(x):\n    return x / 3 * 6"
    assert verify(nearly).equivalence.model_dump() == {
        "numeric": "holds",
        "bitwise": "differs",
        "structural": "not_checked",
    }
    assert the_finding(verify(nearly, equivalence="bitwise")).kind == "wrong_bits"
    assert verify(RIGHT, equivalence="bitwise").equivalence.bitwise == "holds"


def test_valid_excludes_points(verify):
    pairs_only = "def kernel(x):\n    return (x.reshape(-1, 2) * 2).flatten()"
    assert_passed(verify(pairs_only, DOUBLE + "def valid(n):\n    return n % 2 == 0"))
    assert the_finding(verify(pairs_only)).kind == "raised"


def test_check_judges_answers_that_are_not_unique(verify):
    reference = DOUBLE.replace("x * 2", "x.argmax()") + (
        "def check(inputs, outputs):\n    assert inputs[0][outputs] == inputs[0].max(), 'not the largest'"
    )
    assert_passed(verify("def kernel(x):\n    return len(x) - 1 - x.flip(0).argmax()", reference))
    finding = the_finding(verify("def kernel(x):\n    return x.argmin()", reference))
    assert finding.kind == "check_failed"
    assert "not the largest" in finding.message
    assert the_finding(verify("def kernel(x):\n    return x.argmax().int()", reference)).kind == "wrong_dtype"


GRADIENT = DOUBLE.replace("randn(n)", "randn(n, requires_grad=True)")
FUNCTION = """
class Double(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, dy: {})

def kernel(x):
    return Double.apply(x)
"""


@pytest.mark.slow
def test_may_overwrite_frees_an_argument_and_the_upstream_gradient(verify):
    assert_passed(verify("def kernel(x):\n    return x.mul_(2)", DOUBLE + "MAY_OVERWRITE = ['x']"))
    in_place = FUNCTION.format("dy.contiguous().mul_(2)")
    assert "it changed upstream[output]" in the_finding(verify(in_place, GRADIENT)).message
    assert_passed(verify(in_place, GRADIENT + "MAY_OVERWRITE = ['upstream']"))


def test_the_upstream_gradient_is_also_strided(verify):
    finding = the_finding(verify(FUNCTION.format("dy.as_strided(dy.shape, [1]) * 2"), GRADIENT))
    assert finding.case.upstream != "contiguous"


def test_an_output_without_a_gradient_is_named(verify):
    assert the_finding(verify("def kernel(x):\n    return x.detach() * 2", GRADIENT)).kind == "not_differentiable"


LOSS = GRADIENT.replace("x * 2", "x.square().sum()")


@pytest.mark.parametrize(
    ("result", "kind"),
    [
        ("x @ x, [2 * x]", None),
        ("x @ x, [x]", "wrong_value"),
        ("x @ x, [2 * x, x]", "bad_output"),
        ("x @ x", "bad_output"),
    ],
)
def test_an_explicit_step(verify, result, kind):
    report = verify(f"def forward_backward(x):\n    return {result}", LOSS)
    assert (report.verdict, [f.kind for f in report.findings]) == (("failed", [kind]) if kind else ("passed", []))


@pytest.mark.slow
def test_a_step_that_includes_its_update(verify):
    update = """
    loss = x.square().sum()
    (gradient,) = torch.autograd.grad(loss, x)
    with torch.no_grad():
        x -= 0.1 * gradient
    return loss"""
    reference = GRADIENT.replace("\n    return x * 2", update)
    kernel = "@torch.no_grad()\ndef kernel(x):\n    loss = x @ x\n    x *= {}\n    return loss"
    assert_passed(verify(kernel.format(0.8), reference))
    assert the_finding(verify(kernel.format(0.9), reference)).mismatch.tensor == "updated x"


MODULE = """
class reference(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(width, 3, bias=False)
        self.norm = torch.nn.BatchNorm1d(3)

    def forward(self, x):
        return self.norm(self.linear(x)).square().mean()

def make_module_args(rows, width):
    return (width,)

def make_inputs(rows, width):
    return (torch.randn(rows, width),)

DOMAIN = {"rows": range(4, 9), "width": range(2, 9)}
"""
MODULE_KERNEL = """
class kernel(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(width, 3, bias=False)
        self.norm = torch.nn.BatchNorm1d(3)

    def forward(self, x):
        norm, h = self.norm, x @ self.linear.weight.T
        if not self.training:
            y = (h - norm.running_mean) / (norm.running_var + 1e-5).sqrt() * norm.weight + norm.bias
            return (y * y).mean()
        with torch.no_grad():
            norm.running_mean = norm.running_mean.lerp(h.mean(0), 0.1)
            norm.running_var.lerp_(h.var(0), 0.1)
            norm.num_batches_tracked += 1
        y = (h - h.mean(0)) / (h.var(0, correction=0) + 1e-5).sqrt() * norm.weight + norm.bias
        return (y * y).mean()
"""


@pytest.mark.xdist_group("module")
class TestModules:
    @pytest.mark.slow
    def test_parameters_and_buffers_are_compared(self, verify):
        assert_passed(verify(MODULE_KERNEL, MODULE))

    @pytest.mark.parametrize(
        ("old", "new", "tensor"),
        [
            (" + norm.bias", "", "output"),  # the bias starts as zeros
            ("norm.weight +", "norm.weight.detach() +", "gradient of self.norm.weight"),
            ("h.var(0), 0.1", "h.var(0, correction=0), 0.1", "updated self.norm.running_var"),
        ],
    )
    def test_a_fault_is_traced_to_its_tensor(self, verify, old, new, tensor):
        assert the_finding(verify(MODULE_KERNEL.replace(old, new), MODULE)).mismatch.tensor == tensor

    @pytest.mark.slow
    def test_a_renamed_parameter_is_matched_and_its_gradient_compared(self, verify):
        renamed = MODULE_KERNEL.replace("self.linear", "self.projection")
        assert_passed(verify(renamed, MODULE))
        detached = verify(renamed.replace("weight.T", "weight.detach().T"), MODULE)
        assert the_finding(detached).mismatch.tensor == "gradient of self.linear.weight"

    @pytest.mark.slow
    def test_a_parameter_with_no_counterpart_is_not_a_pass(self, verify):
        source = MODULE_KERNEL.replace(" + norm.bias", "").replace("1d(3)", "1d(3)\n        del self.norm.bias")
        report = verify(source, MODULE)
        assert report.verdict == "inconclusive"
        assert "nothing that matches self.norm.bias" in report.reason

    @pytest.mark.slow
    def test_a_step_returns_the_parameters_gradients_in_order(self, verify):
        step = """
    @torch.enable_grad()
    def forward_backward(self, x):
        loss = self.forward(x)
        return loss, torch.autograd.grad(loss, list(self.parameters()))
"""
        assert_passed(verify(MODULE_KERNEL + step, MODULE))
        swapped = step.replace("list(self.parameters())", "[self.linear.weight, self.norm.bias, self.norm.weight]")
        assert the_finding(verify(MODULE_KERNEL + swapped, MODULE)).kind == "wrong_value"


def test_a_point_beyond_the_memory_is_listed_and_a_benchmark_there_is_inconclusive(verify):
    huge = DOUBLE.replace("range(1, 100)", "[1, 50, 2**33]")
    report = verify(RIGHT, huge)
    assert_passed(report)
    assert any("n=8589934592: checking it needs KERNELGATE_MEMORY_MB=" in gap for gap in report.coverage.not_checked)
    report = verify(RIGHT, DOUBLE.replace("256", "2**33"))
    assert report.verdict == "inconclusive"
    assert "KERNELGATE_MEMORY_MB" in report.reason


@pytest.mark.slow
@pytest.mark.parametrize(
    "update",
    [
        "torch._foreach_add_([mean, var], [x.mean(0) * 0.1, x.var(0) * 0.1])",
        "torch.nn.functional.batch_norm(x, mean, var, training=True)",
        "torch.aminmax(x, dim=0, out=(mean, var))",
    ],
)
def test_writes_that_an_operation_does_not_return_are_judged_closely(verify, update):
    body = f"(x, mean, var):\n    {update}\n"
    made = "def make_inputs(n):\n    return torch.randn(n, 3), torch.rand(3), torch.rand(3)\n"
    reference = f"def reference{body}{made}DOMAIN = {{'n': range(2, 20)}}"
    finding = the_finding(verify(f"def kernel{body}    var *= 1.001", reference))
    assert (finding.mismatch.tensor, finding.case.values) == ("updated var", "plain")


def test_inputs_that_cannot_even_be_made_are_listed_too(verify):
    huge = DOUBLE.replace("range(1, 100)", "[1, 50, 2**33]").replace("randn(n)", "randn(n) * torch.ones(1).item()")
    report = verify(RIGHT, huge)
    assert_passed(report)
    assert any(gap.startswith("n=8589934592") for gap in report.coverage.not_checked)


@pytest.mark.slow
def test_torch_compile_works_in_the_sandbox(verify):
    if shutil.which("c++") is None:
        pytest.skip("no C++ compiler is installed")
    assert_passed(verify("@torch.compile(dynamic=True)\ndef kernel(x):\n    return x + x"))


def test_a_benchmark_whose_intermediates_do_not_fit_is_inconclusive(verify):
    report = verify(RIGHT, DOUBLE.replace("x * 2", "x * 2 if len(x) < 256 else torch.ones(2**33)[:256]"))
    assert report.verdict == "inconclusive"
    assert "n=256: checking it needs KERNELGATE_MEMORY_MB" in report.reason
    # This one depends on values, so only running it shows what it needs.
    report = verify(RIGHT, DOUBLE.replace("x * 2", "x * 2 if len(x[x == x]) < 256 else torch.ones(2**33)[:256]"))
    assert report.verdict == "inconclusive"
    assert "n=256 cannot be judged: the reference needs more than this worker's" in report.reason


def test_set_replaces_a_global_of_our_own_format(verify):
    reference = "LARGEST = 99\n" + DOUBLE.replace("range(1, 100)", "range(1, LARGEST + 1)").replace("256", "LARGEST")
    report = verify(RIGHT, reference, set={"LARGEST": 7})
    assert_passed(report)
    assert report.coverage.largest_point == {"n": 7} and report.notes == ["LARGEST was set to 7"]


@pytest.mark.slow
def test_a_librarys_lstm_is_replayed_step_by_step(verify):
    plain = "torch.backends.mkldnn.enabled = False\n" + LSTM.replace("class reference", "class kernel")
    assert_passed(verify(plain, LSTM))
    wrong = plain.replace("(3, 4)\n", "(3, 4)\n    def forward(self, x):\n        return super().forward(x * 1.001)\n")
    assert the_finding(verify(wrong, LSTM)).kind == "wrong_value"
