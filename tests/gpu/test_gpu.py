"""The CUDA path on a real GPU: `pytest -m gpu`. It needs the library's dependencies, and none of the service's."""

import shutil

import pytest

import kernelgate
from kernelgate.sandbox.toolchain import search_path
from tests.support.snippets import CORPUS, DOUBLE, EXAMPLES, RIGHT, WRONG, assert_passed, the_finding, triton_double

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


def test_compiled_triton_is_timed_by_events_near_the_memory_limit(verify):
    report = verify(
        triton_double([STORE], launch="BLOCK=1024", grid="(triton.cdiv(len(x), 1024),)"), LARGE, benchmark=True
    )
    assert_passed(report)
    (timing,) = report.timings
    assert not report.environment.triton_interpreted
    assert not [warning for warning in report.warnings if "clock" in warning]
    assert timing.roofline.bound == "memory" and 0.05 < timing.roofline.share < 2
    assert timing.costs["submission"].peak_bytes == 4 * 2**24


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
