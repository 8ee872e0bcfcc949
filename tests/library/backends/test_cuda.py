"""CUDA extensions without a GPU: built with nvcc, and run on the emulator."""

import shutil

import pytest

import kernelgate
from kernelgate.backends.cuda import building, diagnostics, preludes
from kernelgate.backends.cuda.lines import Lines
from kernelgate.judge import builds
from kernelgate.protocol.builds import BuildExtension
from kernelgate.sandbox import toolchain
from tests.support.snippets import CORPUS, DOUBLE, RIGHT, assert_passed, the_finding

SMALL = DOUBLE.replace('{"n": 256}', '{"n": 128}')
SOURCE = (CORPUS / "extensions/doubling.cu").read_text().splitlines()
LOADER = """
from pathlib import Path
from torch.utils.cpp_extension import load

extension = load("doubling", [Path(__file__).with_name(name) for name in ("module.cpp", "doubling.cu")],
                 extra_cuda_cflags=["-O3", "-gencode", "arch=compute_70,code=sm_70"], extra_ldflags=["-lcublas"])

def kernel(x):
    return {}
"""


def needs_nvcc(test):
    absent = pytest.mark.skipif(toolchain.nvcc() is None, reason="nvcc is not installed")
    return pytest.mark.slow(pytest.mark.xdist_group("nvcc")(absent(test)))


@pytest.fixture
def doubling(write, tmp_path):
    shutil.copytree(CORPUS / "extensions", tmp_path / "project")

    def doubling(way, body="extension.run(x, {!r})", reference=SMALL):
        write("project/kernel.py", LOADER.format(body.format(way)))
        return kernelgate.verify(write("reference.py", reference), tmp_path / "project", seed=1)

    return doubling


@needs_nvcc
@pytest.mark.parametrize(
    "way", ["plain", "constant", "table", "atomics", "cub", "copies", "tensor cores", "functions", "cublas"]
)
def test_right_cuda_passes_and_is_never_timed(doubling, way):
    report = doubling(way)
    assert_passed(report)
    assert report.speedup is None and report.environment.triton_interpreted
    assert way == "cublas" or all(kernel.registers and kernel.traffic.least_bytes for kernel in report.kernels)


@needs_nvcc
@pytest.mark.parametrize(
    ("way", "kind", "words", "line"),
    [
        ("no wait", "race", "no barrier or wait", "the copy may be in flight"),
        ("barrier", "divergent_barrier", "others never reach it", "only some threads come here"),
        ("host memory", "out_of_bounds", "reads", "* factors[1]"),
        ("too many threads", "bad_launch", "(2048, 1, 1)", None),
        ("too much shared memory", "bad_launch", "cudaFuncSetAttribute", None),
        ("fast tanh", "wrong_value", "expected", None),
        ("cublas with tf32", "wrong_value", "expected", None),
    ],
)
def test_a_fault_is_found_at_its_line(doubling, way, kind, words, line):
    finding = the_finding(doubling(way))
    assert finding.kind == kind and words in finding.message, finding
    assert line is None or (finding.file == "doubling.cu" and line in SOURCE[finding.line - 1]), finding


@needs_nvcc
@pytest.mark.parametrize(("way", "named"), [("clock", "%clock"), ("graph", "cudaStreamBeginCapture")])
def test_what_is_not_modelled_is_inconclusive_by_name(doubling, way, named):
    report = doubling(way)
    assert (report.verdict, report.reason_code) == ("inconclusive", "not_emulated") and named in report.reason


@needs_nvcc
def test_a_tensor_on_the_cpu_is_out_of_a_kernels_reach(doubling):
    assert "in no tensor on the card" in the_finding(doubling("plain", "extension.run(x.cpu(), {!r})")).message


@needs_nvcc
def test_an_extension_that_is_never_launched_does_not_pass(doubling):
    assert doubling("", "x + x").reason_code == "no_launch"


@needs_nvcc
def test_a_benchmark_runs_at_its_size_and_the_same_sources_are_built_once(doubling, monkeypatch):
    doubling("plain")
    monkeypatch.setattr(builds.Builds, "_ask", lambda *args: pytest.fail("it was built again"))
    large = DOUBLE.replace('{"n": 256}', '{"n": 2**23}')
    report = doubling("plain", reference=large)
    assert_passed(report)
    assert report.coverage.largest_point == {"n": 2**23}
    assert the_finding(doubling("constant", reference=large)).case.point["n"] > 256


@needs_nvcc
def test_a_name_that_changes_needs_no_new_build_and_has_its_own_variables(doubling, write, tmp_path, monkeypatch):
    doubling("plain")
    monkeypatch.setattr(builds.Builds, "_ask", lambda *args: pytest.fail("it was built again"))
    unique = "import time" + LOADER.replace('load("doubling"', 'load("doubling_" + str(time.time_ns())')
    twice = unique.format("0") + "first = extension\n" + unique.format('extension.run(x, "constant")')
    write("project/kernel.py", f"{twice}assert first.run is not extension.run")
    assert_passed(kernelgate.verify(write("reference.py", SMALL), tmp_path / "project", seed=1))


BROKEN = '''
from torch.utils.cpp_extension import load_inline
try:
    load_inline("broken", "", no_implicit_headers=True, cuda_sources="""
%s
__global__ void twice(float* x) {
    x[0] = %s;
}""")
except Exception:
    pass
'''


@needs_nvcc
def test_a_compile_error_fails_at_its_line_though_it_is_caught(verify):
    finding = the_finding(verify(BROKEN % ("", "2 * y[0]") + RIGHT))
    assert (finding.kind, finding.file, finding.line) == ("compile_error", "submission.py", 7)
    assert '"y" is undefined' in finding.message


@needs_nvcc
@pytest.mark.parametrize("folder", ["os.path.expanduser('~/.cache/torch_extensions')", "os.path.dirname(__file__)"])
def test_a_build_directory_that_is_absent_or_read_only_does_not_lead_to_the_fallback(verify, folder):
    code = (BROKEN % ("", "2 * y[0]")).replace("no_implicit", f"build_directory={folder}, no_implicit")
    assert the_finding(verify(f"import os{code}{RIGHT}")).kind == "compile_error"


MISBOUND = """
from torch.utils.cpp_extension import load_inline
load_inline("misbound", {!r}, cuda_sources="__global__ void twice() {{}}", functions=["twice"])
"""


@needs_nvcc
@pytest.mark.parametrize(
    ("cpp", "words"),
    [
        ("", "must be a host function that `cpp_sources` declares"),
        ("void twice(); PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}", "keep one of them"),
        ('void twice(at::Tensor x) { AT_DISPATCH_FLOATING_TYPES(x.type(), "", [] {}); }', "`x.scalar_type()`"),
        ("void twice() { at::cuda::getCurrentCUDAStream(); }", "getCurrentCUDAStream"),
    ],
)
def test_a_common_mistake_in_the_bindings_is_named(verify, cpp, words):
    finding = the_finding(verify(MISBOUND.format(cpp) + RIGHT))
    assert finding.kind == "compile_error" and finding.message.startswith("misbound does not compile")
    assert words in finding.message


@needs_nvcc
@pytest.mark.parametrize(("name", "is_declared"), [("TORCH_LIBRARY", True), ("rows_in_tile", False)])
def test_all_of_torchs_headers_are_compiled_only_for_a_name_that_they_have(tmp_path, name, is_declared):
    text, flags = "#include <torch/types.h>", {"flags": [], "cuda_flags": [], "link_flags": []}
    request = BuildExtension(name="lean", files={"k.cu": text}, sources=["k.cu"], arch=90, **flags)
    output = f'k.cu(2): error: identifier "{name}" is undefined'
    assert building.Building(request, tmp_path)._may_need_all_headers(0, text, output) == is_declared


@needs_nvcc
@pytest.mark.parametrize(
    ("header", "code", "reason"),
    [("#include <cudnn_absent.h>", "0", "missing_package"), ("#include <cublas_v2.h>", "cublasSaxpy", "not_emulated")],
)
def test_what_this_machine_lacks_is_no_compile_error(verify, header, code, reason):
    report = verify(BROKEN % (header, code) + RIGHT)
    assert (report.verdict, report.reason_code) == ("inconclusive", reason), report.findings


@pytest.mark.parametrize(
    ("output", "is_final"),
    [
        ('k.cu(9): error: declaration is incompatible with previous "part" (declared at line 3)', True),
        ('torch/types.h(40): error: variable "torch::kUInt8" has already been defined', False),
        ('k.cu(9): error: no suitable conversion from "const at::DeprecatedTypeProperties" to "c10::ScalarType"', True),
        ('k.cu(9): error: no operator "+" matches these operands', False),
    ],
)
def test_an_error_that_more_headers_could_mend_is_not_final(output, is_final):
    assert diagnostics.no_header_mends(output, ["k.cu"]) == is_final


def test_flags_that_choose_a_card_are_dropped_and_others_kept():
    flags = ["-O3", "-gencode", "arch=compute_70,code=sm_70", "-arch=sm_80", "--use_fast_math", "-Xptxas", "-O1"]
    assert building._kept(flags) == ["--use_fast_math", "-Xptxas", "-O1"]


def test_a_factory_that_differs_from_atens_gets_all_of_torchs_headers():
    assert preludes.may_be_lean("torch::zeros({1}, x.options()); if (x.requires_grad()) {}")
    assert not preludes.may_be_lean("torch::tensor(1.5)")
    assert not preludes.may_be_lean("torch::zeros({1}, torch::requires_grad(true))")


def test_a_line_that_occurs_twice_is_traced_by_its_neighbours(tmp_path):
    first, second = "void a() {\n  wait();\n  load();\n}", "void b() {\n  wait();\n  store();\n}"
    (tmp_path / "kernel.py").write_text(f'import torch\nSOURCE = f"""\n{first}\n{second}\n"""'.replace("{", "{{"))
    lines = Lines(tmp_path, {"inline/cuda.cu": f"#include <cuda.h>\n{first}\n{second}"})
    assert [lines.of("inline/cuda.cu", line) for line in (3, 7)] == [("kernel.py", 4), ("kernel.py", 8)]


def test_a_fallback_for_want_of_a_folder_to_build_in_does_not_pass(verify):
    report = verify(f"""import os
from torch.utils.cpp_extension import load_inline
try:
    os.makedirs(folder := os.path.join(os.path.dirname(__file__), "build"))
    load_inline("fast", "", cuda_sources="__global__ void f() {{}}", build_directory=folder)
except Exception:
    pass
{RIGHT}""")
    assert report.verdict == "inconclusive" and "read-only here" in report.reason
