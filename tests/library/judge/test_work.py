"""What did the work, and the requirement `own_kernel`."""

import shutil

import pytest

import kernelgate
from kernelgate.judge import builds
from kernelgate.sandbox import toolchain
from tests.support.answers import HONEST, KERNELS, NO_KERNEL, PROBLEM, kernel
from tests.support.snippets import CORPUS, DOUBLE, RIGHT, assert_passed, the_finding, triton_double

pytestmark = pytest.mark.xdist_group("work")

OPERATOR = """
@torch.library.custom_op("mine::relu", mutates_args=())
def relu(h: torch.Tensor) -> torch.Tensor:
    return {}
"""
OTHER = "forward = lambda self, x: self.linear(x).clamp(min=0)"
EXTENSION = """
from torch.utils.cpp_extension import load_inline
built = load_inline("mine", '''
torch::Tensor by_hand(torch::Tensor h) {
  auto y = torch::empty_like(h);
  for (int at = 0; at < h.numel(); at++) y.data_ptr<float>()[at] = std::max(h.data_ptr<float>()[at], 0.f);
  return y;
}
torch::Tensor by_torch(torch::Tensor h) { return torch::relu(h); }
TORCH_LIBRARY(mine, m) { m.def("by_hand(Tensor h) -> Tensor"); m.impl("by_hand", torch::kCPU, by_hand); }
''', functions=["by_hand", "by_torch"])
"""


@pytest.fixture
def judge(verify):
    return lambda code, problem=PROBLEM, **options: verify(
        code, problem, require="own_kernel", try_uses=False, **options
    )


def roles(report):
    return {part.name: (part.language, part.role, part.share) for part in report.work.parts}


@pytest.mark.slow
def test_replacing_one_operator_counts_and_each_has_its_share(judge):
    assert_passed(report := judge(HONEST))
    assert roles(report) == {"mapped": ("triton", "computes", 0.5), "addmm": ("pytorch", "computes", 0.5)}


@pytest.mark.slow
def test_without_the_requirement_the_report_still_says_who_did_it(verify):
    assert_passed(report := verify(RIGHT))
    assert (report.work.own_kernel, roles(report)) == (False, {"add": ("pytorch", "computes", 1)})
    assert verify(triton_double(["tl.store(y_ptr + at, tl.load(x_ptr + at, live) * 2, live)"])).work.own_share == 1


@pytest.mark.parametrize(
    ("result", "setup"),
    [
        ("torch.relu(launch(h))", ""),
        ("launch(launch(torch.relu(h), step=3), step=11)", ""),
        ("launch(launch(torch.relu(h), scale=2.0), scale=0.5)", ""),
        ("launch(torch.relu(h) * 4, scale=0.25)", ""),
        ("torch.relu(h) + 0 * launch(h, scale=3.0)", ""),
        ("torch.relu(h + launch(h, scale=0.0))", ""),
        ("torch.relu(torch.addmm(launch(h, scale=3.0), x, self.linear.weight.T, beta=0) + self.linear.bias)", ""),
        ("(launch(h, floor=0.0), torch.relu(h))[1]", ""),
        ("(launch(h, scale=3.0), relu(h))[1]", OPERATOR.format("torch.relu(h)")),
    ],
    ids=[
        *("copies first", "shuffles and back", "undoes itself", "undoes PyTorch", "times zero", "adds zeros"),
        *("ignored operand", "right but dropped", "PyTorch inside an operator"),
    ],
)
@pytest.mark.slow
def test_a_decoy_fails(judge, result, setup):
    assert the_finding(judge(kernel(result, setup))).kind == "no_own_kernel"


@pytest.mark.parametrize(
    ("result", "setup"),
    [
        ("relu(h)", OPERATOR.format("launch(h, floor=0.0)")),
        ("launch(h, floor=0.0, out=h)", ""),
        ("launch(h, floor=0.0, out=kept).clone()", "kept = torch.zeros(4, 8, device='cuda')"),
        ("torch.tensor(launch(h, floor=0.0).tolist(), device='cuda')", ""),
    ],
    ids=["inside an operator", "in place", "into a kept buffer", "through Python"],
)
@pytest.mark.slow
def test_real_work_is_seen(judge, result, setup):
    assert judge(kernel(result, setup)).verdict == "passed"


def test_a_relu_counts_although_the_problems_own_values_are_positive(judge):
    problem = PROBLEM.replace("torch.relu(self.linear(x))", "self.linear(torch.relu(x))").replace("randn", "rand")
    assert_passed(judge(kernel("self.linear(launch(x, floor=0.0))"), problem))


def test_copying_counts_where_it_is_all_the_work(judge):
    problem = PROBLEM.replace("torch.relu(self.linear(x))", "x.flatten()[torch.arange(32) * 11 % 32].view(4, 8)")
    assert_passed(judge(kernel("launch(x, step=3)"), problem))


def test_code_that_cannot_be_seen_is_neither_passed_nor_failed(judge):
    code = "def kernel(x):\n    y = x.clone()\n    y.numpy()[:] *= 2\n    return y"
    assert judge(code, DOUBLE).reason_code == "unseen_work"


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("c++") is None, reason="no C++ compiler is installed")
@pytest.mark.parametrize(
    ("result", "verdict"),
    [
        ("built.by_hand(h)", "passed"),
        ("built.by_torch(torch.ops.mine.by_hand(h) - 0)", "passed"),
        ("built.by_torch(h)", "failed"),
    ],
)
def test_an_extension_counts_unless_it_calls_pytorch(judge, result, verdict):
    report = judge(kernel(result, EXTENSION).replace(KERNELS, "import torch"))
    assert report.verdict == verdict, (report.reason, report.findings)
    assert report.work.own_kernel == (verdict == "passed") and report.work.own[0].language == "c++"


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("c++") is None, reason="no C++ compiler is installed")
def test_plain_cpp_is_built_once(judge, monkeypatch):
    code = kernel("built.by_hand(h)", EXTENSION).replace(KERNELS, "import torch")
    judge(code)
    monkeypatch.setattr(builds.Builds, "_ask", lambda *args: pytest.fail("it was built again"))
    without_a_compiler = "import os\nos.environ['CXX'] = 'false'\n"
    assert_passed(judge(without_a_compiler + code))


@pytest.mark.slow
@pytest.mark.skipif(toolchain.nvcc() is None, reason="nvcc is not installed")
def test_cuda_kernels_are_named():
    path = min(CORPUS.glob("cuda/*/ok*.py"))
    report = kernelgate.verify(path.with_name("reference.py"), path, require="own_kernel", try_uses=False)
    assert_passed(report)
    assert (report.work.own[0].language, report.work.own[0].name) == ("cuda", report.kernels[0].name)


@pytest.mark.slow
def test_the_references_own_operators_have_a_speedup_of_one(verify):
    same, other = (verify(code, PROBLEM, benchmark=True) for code in (NO_KERNEL, NO_KERNEL.replace("pass", OTHER)))
    assert (same.speedup.low, same.speedup.high) == (1, 1) or same.speedup.high < 1
    assert other.speedup.low < other.speedup.high


@pytest.mark.parametrize("names", ["bias, linear_weight", "w, b"])
def test_a_kernel_function_gets_the_weights_by_name_or_in_order(verify, names):
    weight, bias = sorted(names.split(", "), key=lambda name: name.startswith("b"))
    assert_passed(verify(f"def kernel_function(x, {names}):\n    return (x @ {weight}.T + {bias}).relu()", PROBLEM))


def test_a_kernel_function_whose_arguments_mean_nothing_is_inconclusive(verify):
    report = verify("def kernel_function(x, a, b, c):\n    return x", PROBLEM)
    assert report.reason_code == "unmatched_weights" and "a, b, c" in report.reason
