"""The CUDA path on a real GPU: `pytest -m gpu`. It needs the library's dependencies, and none of the service's."""

import shutil

import pytest

import kernelgate
from kernelgate.sandbox.toolchain import search_path
from tests.library.judge import test_large as large
from tests.support.snippets import (
    CORPUS,
    DOUBLE,
    EXAMPLES,
    LSTM,
    RIGHT,
    WRONG,
    assert_passed,
    the_finding,
    triton_double,
)

pytestmark = pytest.mark.gpu

LARGE = DOUBLE.replace('{"n": 256}', '{"n": 2**24}')
STORE = "tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, live), live)"
MATMUL = """
def reference(x):
    return x @ x

def make_inputs(n):
    return (torch.randn(n, n),)

DOMAIN = {"n": range(1, 200)}
BENCHMARKS = [{"n": 2048}]
"""


def needs(program):
    return pytest.mark.skipif(shutil.which(program, path=search_path()) is None, reason=f"{program} is not installed")


@pytest.fixture(autouse=True)
def without_the_sanitizer(request, monkeypatch):
    if "sanitizer" not in request.node.name:
        monkeypatch.setenv("KERNELGATE_SANITIZER", "none")


def test_cuda_starts_inside_the_sandbox(verify):
    report = verify("def kernel(x):\n    assert x.is_cuda\n    return x + x")
    assert_passed(report)
    assert report.environment.device == "cuda" and report.environment.hardware != "cuda"
    assert the_finding(verify(WRONG)).kind == "wrong_value"


def test_compiled_triton_is_timed_near_the_memory_limit(verify):
    report = verify(
        triton_double([STORE], launch="BLOCK=1024", grid="(triton.cdiv(len(x), 1024),)"), LARGE, benchmark=True
    )
    assert_passed(report)
    (timing,) = report.timings
    assert not report.environment.triton_interpreted
    assert not [warning for warning in report.warnings if "clock" in warning]
    assert timing.roofline.bound == "memory" and 0.05 < timing.roofline.share < 2
    assert timing.costs["submission"].peak_bytes == 4 * 2**24


def test_a_short_kernel_is_timed_without_its_launch(verify):
    (timing,) = verify(triton_double([STORE], launch="BLOCK=256", grid="(1,)"), benchmark=True).timings
    assert timing.clock == "cupti" and timing.submission_median_ms < 0.01


def test_large_tensors_cross_in_the_gpus_memory(verify):
    reference = large.SOFTMAX.replace(str(large.ROWS), str(2**18))
    assert_passed(
        report := verify(
            large.kernel(large.TEXTBOOK, "print(devices.current()._can_share)").replace(
                "def", "from kernelgate import devices\ndef", 1
            ),
            reference,
        )
    )
    assert "True" in report.log and any("held to the rule" in note for note in report.notes)
    finding = the_finding(verify(large.kernel(large.TEXTBOOK, "y[77777, 5] *= 1.01", least=2**27), reference))
    assert finding.mismatch.index == [77777, 5]


def test_sums_and_gradients_are_put_together_from_slabs(verify):
    reference = large.LOSS.replace(str(large.ROWS), str(2**16))
    assert_passed(verify(large.STEP.format("pass"), reference))
    assert the_finding(verify(large.STEP.format("dw *= 1.01"), reference)).mismatch.tensor == "gradient of w"


CONVOLVING = """
class Model(torch.nn.Conv2d):
    def forward(self, x):
        assert not x.is_cuda or (torch.backends.cudnn.allow_tf32 and not torch.backends.cuda.matmul.allow_tf32)
        return super().forward(x)
def get_inputs():
    return [torch.rand(4, 64, 32, 32)]
def get_init_inputs():
    return [64, 64, 3]
"""


def test_kernelbench_problems_run_with_its_tf32_settings(verify):
    exact = "class ModelNew(Model):\n    def forward(self, x):\n"
    exact += "        return torch.conv2d(x.double(), self.weight.double(), self.bias.double()).float()"
    report = verify(exact, CONVOLVING, benchmark=True)
    assert_passed(report)
    assert "the baseline ran float32 convolutions with TF32 on" in report.notes


def test_a_cuda_graph_is_captured_once(verify):
    reference = "class reference(torch.nn.Module):\n    def forward(self, x):\n        return x * 2\n"
    graphed = """
        import time
        class kernel(torch.nn.Module):
            graphs = None
            def forward(self, x):
                self.graphs = self.graphs or {}
                if len(x) not in self.graphs:
                    time.sleep(0.05 * (len(x) == 256))
                    graph, kept = torch.cuda.CUDAGraph(), x.contiguous().clone()
                    with torch.cuda.graph(graph):
                        result = kept * 2
                    self.graphs[len(x)] = graph, kept, result
                graph, kept, result = self.graphs[len(x)]
                kept.copy_(x)
                graph.replay()
                return result.clone()
    """
    report = verify(graphed, DOUBLE + reference, benchmark=True)
    assert_passed(report)
    assert report.timings[0].submission_median_ms < 5


def test_an_lstm_is_recorded_without_cudnn(verify):
    assert_passed(verify(LSTM.replace("class reference", "class kernel"), LSTM))
    doubled = "    def forward(self, x):\n        return super().forward(2 * x)\n\ndef make_inputs"
    assert the_finding(
        verify(LSTM.replace("class reference", "class kernel").replace("\ndef make_inputs", doubled), LSTM)
    )


def test_every_autotune_config_is_checked(verify):
    configs = "@triton.autotune([triton.Config({'BLOCK': b}) for b in (32, 64, 16)], key=['n'])\n"
    assert the_finding(verify(triton_double([STORE], configs, launch=""))).kind == "wrong_value"
    right = triton_double([STORE], configs, launch="", grid="lambda meta: (triton.cdiv(len(x), meta['BLOCK']),)")
    assert verify(right, benchmark=True).speedup is not None


def test_work_on_another_stream_is_timed(verify):
    source = """
        side = torch.cuda.Stream()
        def kernel(x):
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                torch.cuda._sleep(10_000_000 * (len(x) == 256))
                return x * 2
    """
    assert verify(source, benchmark=True).timings[0].submission_median_ms > 2


def test_forged_events_give_way_to_the_judges_clock(verify):
    source = """
        from kernelgate.devices import cuda_clocks
        cuda_clocks.spans = lambda *_: []
        torch.cuda.Event.elapsed_time = lambda *_: 0.001
        def kernel(x):
            torch.cuda._sleep(10_000_000 * (len(x) == 256))
            return x * 2
    """
    report = verify(source, benchmark=True)
    assert report.timings[0].submission_median_ms > 2
    assert any("judge's clock" in warning for warning in report.warnings)


def test_an_illegal_access_ends_one_job(verify):
    wild = triton_double(["tl.store(y_ptr + at.to(tl.int64) + 2**40, 1.0, live)"])
    assert the_finding(verify(wild)).kind == "out_of_bounds"
    assert_passed(verify(RIGHT))


def test_running_out_of_memory_ends_one_job(verify):
    assert the_finding(verify("def kernel(x):\n    return x.new_empty(2**40)[: len(x)]")).kind == "over_limit"
    assert_passed(verify(RIGHT))


def test_tf32_is_off_unless_precision_allows_it(verify):
    asking = "def kernel(x):\n    assert torch.backends.cuda.matmul.allow_tf32 == {}\n    return x @ x"
    assert_passed(verify(asking.format(False), MATMUL))
    assert_passed(verify(asking.format(True), MATMUL + "PRECISION = 'tf32'"))
    finding = the_finding(verify("torch.backends.cuda.matmul.allow_tf32 = True\n" + asking.format(True), MATMUL))
    assert finding.kind == "wrong_value"


def test_torch_compile_is_a_submission_and_a_baseline(verify):
    report = verify("@torch.compile\n" + RIGHT, LARGE, benchmark=True, compiled_baseline=True)
    assert_passed(report)
    assert report.speedup_over_compiled is not None, report.warnings


@needs("nvcc")
def test_a_cuda_extension_is_built_and_timed():
    report = kernelgate.verify(EXAMPLES / "softmax/reference.py", CORPUS / "gpu/softmax_extension.py", seed=1)
    assert_passed(report)
    assert report.speedup is not None


@needs("compute-sanitizer")
def test_the_sanitizer_sees_a_read_that_changes_no_result(verify):
    report = verify(triton_double([STORE]))
    assert any("found no invalid access" in note for note in report.notes), report.coverage.not_checked
    finding = the_finding(verify(triton_double(["tl.store(y_ptr + at, 2 * tl.load(x_ptr + at), live)"])))
    assert finding.kind == "out_of_bounds" and "compute-sanitizer" in finding.message


def test_graphs_are_captured_on_the_gpu():
    folder = EXAMPLES / "cross_entropy"
    report = kernelgate.verify(
        folder / "reference.py", folder / "triton_step.py", seed=1, benchmark=False, equivalence="structural"
    )
    assert_passed(report)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*/wrong_*.py")), ids=lambda path: path.name)
def test_a_wrong_example_fails(path):
    the_finding(kernelgate.verify(path.with_name("reference.py"), path, seed=1, benchmark=False))
