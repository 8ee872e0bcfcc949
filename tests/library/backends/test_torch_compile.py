"""torch.compile, inside a submission and as a baseline."""

import shutil

import pytest

from tests.support.snippets import DOUBLE, RIGHT, assert_passed, the_finding, triton_double


@pytest.mark.slow
def test_a_whole_graph_with_fixed_shapes_outlasts_the_limit_on_recompiling(verify):
    report = verify("@torch.compile(backend='eager', fullgraph=True, dynamic=False)\n" + RIGHT)
    assert_passed(report)
    assert any("ran uncompiled" in note for note in report.notes)


@pytest.mark.slow
@pytest.mark.parametrize("timed", [False, True])
def test_the_benchmark_is_checked_and_timed_as_compiled_code(verify, timed):
    source = f"""
        compilations = []
        def backend(graph, inputs):
            compilations.extend([1] * (len(inputs[0]) == 256))
            return (lambda x: [x * 3]) if len(inputs[0]) == 256 and len(compilations) > {int(timed)} else graph.forward

        @torch.compile(backend=backend, dynamic=False)
        def kernel(x):
            return x * 2
    """
    assert the_finding(verify(source, benchmark=timed)).case.point == {"n": 256}


MODULE = """
class reference(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
    def forward(self, x):
        return (x @ self.weight + self.bias).tanh()

def make_inputs(n):
    return (torch.randn(n, 4),)

DOMAIN = {"n": range(1, 4)}
BENCHMARKS = [{"n": 64}, {"n": 128}]
"""


@pytest.mark.slow
@pytest.mark.parametrize(("reference", "submission"), [(DOUBLE, RIGHT), (MODULE, MODULE + "kernel = reference")])
def test_the_compiled_reference_is_a_second_baseline(verify, reference, submission):
    if shutil.which("c++") is None:
        pytest.skip("no C++ compiler is installed")
    report = verify(submission, reference, benchmark=True, compiled_baseline=True)
    assert report.speedup_over_compiled is not None, report.warnings
    assert all(t.costs["compiled"].first_call_ms > 10 * t.costs["compiled"].median_ms for t in report.timings)


@pytest.mark.slow
def test_a_reference_that_does_not_compile_is_only_a_warning(verify):
    reference = "torch.compile = lambda function, **_: lambda x: 1 / 0\n" + DOUBLE
    report = verify(RIGHT, reference, benchmark=True, compiled_baseline=True)
    assert_passed(report)
    assert report.speedup is not None and report.speedup_over_compiled is None
    assert "torch.compile of the reference was not timed" in report.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("decorator", ["", "@triton.autotune([triton.Config({'BLOCK': 32})], key=[])\n"])
def test_a_triton_kernel_inside_compiled_code_is_interpreted(verify, decorator):
    body = ["tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, live), live)"]
    code = triton_double(body, decorator, launch="" if decorator else "BLOCK=32")
    report = verify(code + "kernel = torch.compile(kernel, backend='eager')\n")
    assert_passed(report)
    assert report.environment.triton_interpreted
