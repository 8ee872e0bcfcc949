"""The problems here are written for these tests, in the formats of SOL-ExecBench and FlashInfer-Bench."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

from kernelgate.formats.peers import traces
from kernelgate.formats.source import Source
from kernelgate.sandbox import toolchain
from tests.support.snippets import assert_passed, the_finding

DEFINITION = {
    "name": "scaled_pairs",
    "axes": {
        "rows": {"type": "var"},
        "half": {"type": "const", "value": 8},
        "cols": {"type": "expr", "expression": "2 * half"},
    },
    # Not in the order of the alphabet, which a careless store would make of it.
    "inputs": {
        "x": {"shape": ["rows", "cols"], "dtype": "float32"},
        "scale": {"shape": None, "dtype": "float32"},
        "norm_weight": {"shape": ["half"], "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["rows", "half"], "dtype": "float32"}, "top": {"shape": ["rows"], "dtype": "float32"}},
    "reference": "def run(x, scale, norm_weight):\n    return x.chunk(2, 1)[0] * scale * norm_weight, x.amax(1)\n",
}
INPUTS = {"x": {"type": "random"}, "scale": {"type": "scalar", "value": 0.5}, "norm_weight": {"type": "random"}}
WORKLOADS = [{"uuid": str(rows), "axes": {"rows": rows}, "inputs": INPUTS} for rows in (3, 40)]
RETURNS = "def run(x, scale, w):\n    return {'top': x.max(1).values, 'y': scale * w * x[:, : len(w)]}\n"
FILLS = "def run(x, scale, w, y, top):\n    y.copy_(scale * w * x[:, : len(w)])\n    top.copy_(x.amax(1))\n"


def lines(objects):
    return "".join(json.dumps(each) + "\n" for each in objects)


@pytest.fixture
def problem(put):
    def problem(workloads=WORKLOADS, **changes):
        put("problem/workload.jsonl", lines(workloads))
        return put("problem/definition.json", DEFINITION | changes).parent

    return problem


@pytest.fixture
def solution(put):
    def solution(code, entry="src/main.py::run", more=(), **spec):
        sources = [{"path": entry.partition("::")[0], "content": code}, *more]
        return put("answer.json", {"name": "mine", "spec": {"entry_point": entry, **spec}, "sources": sources})

    return solution


@pytest.mark.slow
def test_a_solution_fills_destinations_by_default(judge, problem, solution):
    report = judge(problem(), solution(FILLS), benchmark=True)
    assert_passed(report)
    assert (report.peer.format, report.peer.passed) == ("SOL-ExecBench", True)
    assert [timing.point for timing in report.timings] == [{"rows": 3}, {"rows": 40}]


def test_a_solution_may_return_its_outputs_by_name_and_have_several_files(judge, problem, solution):
    more = [{"path": "src/body.py", "content": RETURNS}]
    assert_passed(judge(problem(), solution("from body import run", more=more, destination_passing_style=False)))


@pytest.mark.parametrize("code", [RETURNS, FILLS])
def test_a_python_file_is_called_as_its_parameters_say(judge, problem, put, code):
    assert_passed(judge(problem(), put("kernel.py", code)))


def test_optional_parameters_with_the_outputs_names_are_destinations(judge, problem, put):
    code = FILLS.replace("y, top):", "y=None, top=None):")
    assert code != FILLS
    assert_passed(judge(problem(), put("kernel.py", code)))


def test_returning_in_place_of_filling_is_pointed_out(judge, problem, put):
    report = judge(problem(), put("kernel.py", "def run(x, scale, w, y, top):\n    return x.amax(1)\n"))
    assert report.verdict == "failed" and any("what it returns is ignored" in note for note in report.notes)


def test_a_source_without_content_is_read_from_beside_the_solution(judge, problem, solution, put):
    put("src/main.py", FILLS)
    assert_passed(judge(problem(), solution(None)))


def test_the_wrong_passing_style_names_the_key(judge, problem, solution):
    assert "set destination_passing_style to false" in the_finding(judge(problem(), solution(RETURNS))).message


def test_a_forgotten_weight_passes_only_the_formats_rule(judge, problem, solution):
    report = judge(problem(), solution(FILLS.replace("scale * w *", "scale *")))
    assert the_finding(report).kind == "wrong_value" and report.peer.passed


def test_the_workloads_tolerance_is_the_formats_rule(judge, problem, solution):
    off = solution(FILLS.replace("x.amax(1)", "x.amax(1) + 0.001"))
    assert judge(problem(), off).peer.passed
    tight = [workload | {"tolerance": {"max_atol": 1e-5, "max_rtol": 1e-5}} for workload in WORKLOADS]
    assert "top is beyond the tolerance" in judge(problem(tight), off).peer.message


@pytest.mark.slow
def test_constant_axes_shrink_only_when_the_variable_ones_are_not_enough(judge, problem, solution):
    tall = problem([WORKLOADS[0] | {"axes": {"rows": 2**30}}])
    assert list(judge(tall, solution(FILLS), reduce_sizes=True).peer.sizes) == ["rows"]
    wide = problem(axes=DEFINITION["axes"] | {"half": {"type": "const", "value": 2**30}})
    report = judge(wide, solution(FILLS), reduce_sizes=True)
    assert_passed(report)
    assert list(report.peer.sizes) == ["half"]


def test_custom_inputs_keep_their_structure(judge, problem, solution):
    maker = "import torch\ndef make(at, device):\n    return {'x': torch.rand(at['rows'], at['cols']).sort()[0]}\n"
    workloads = [workload | {"inputs": INPUTS | {"x": {"type": "custom"}}} for workload in WORKLOADS]
    folder = problem(workloads, reference=maker + DEFINITION["reference"], custom_inputs_entrypoint="make")
    assert_passed(judge(folder, solution(FILLS.replace("x.amax(1)", "x[:, -1]"))))


def test_a_flashinfer_trace_set_brings_its_blobs_and_uncleared_destinations(judge, put, solution, tmp_path):
    definition = {
        "axes": {"rows": {"type": "var"}, "picked": {"type": "const", "value": 3}},
        "inputs": {"x": {"shape": ["rows"], "dtype": "float16"}, "at": {"shape": ["picked"], "dtype": "int32"}},
        "outputs": {"y": {"shape": ["picked"], "dtype": "float16"}},
        "reference": "def run(x, at):\n    return x[at]\n",
    }
    blob = {"type": "safetensors", "path": "./blob/at.safetensors"}
    workloads = [{"axes": {"rows": 9}, "inputs": {"at": blob | {"tensor_key": key}}} for key in "ab"]
    put("set/workloads/gather/pick.jsonl", lines({"definition": "pick", "workload": each} for each in workloads))
    (tmp_path / "set/blob").mkdir()
    save_file({"a": np.int32([0, 1, 2]), "b": np.int32([8, 0, 8])}, tmp_path / "set/blob/at.safetensors")
    path = put("set/definitions/gather/pick.json", definition)
    report = judge(path, solution("def run(x, at, y):\n    y.copy_(x[at])\n"))
    assert_passed(report)
    assert report.peer.format == "FlashInfer-Bench"
    finding = the_finding(judge(path, solution("def run(x, at, y):\n    y.copy_(x[:3])\n")))
    assert finding.case.point == {"rows": 9, "workload": "2"}
    assert "is nan" in the_finding(judge(path, solution("def run(x, at, y):\n    y.add_(x[at])\n"))).message


@pytest.mark.slow
def test_cuda_code_is_built_without_a_gpu(judge, problem, solution):
    if toolchain.nvcc() is None:
        pytest.skip("nvcc is not installed")
    report = judge(problem(), solution("__global__ void k() { absent(); }", entry="main.cu::run"))
    assert [(finding.kind, finding.line) for finding in report.findings] == [("compile_error", 1)]


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("c++") is None, reason="needs a C++ compiler")
def test_a_solution_in_cpp_is_built(judge, problem, solution):
    code = """
    #include <torch/extension.h>
    void run(at::Tensor x, double scale, at::Tensor w, at::Tensor y, at::Tensor top) {
      y.copy_(x.narrow(1, 0, w.size(0)) * w * scale);
      top.copy_(x.amax(1));
    }
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
    """
    assert_passed(judge(problem(), solution(code, entry="main.cpp::run")))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"outputs": {"y": {"shape": ["depth"], "dtype": "float32"}}}, "names the axis depth"),
        ({"outputs": {"y": {"shape": [], "dtype": "float4_e2m1"}}}, "the dtype float4_e2m1"),
        ({"axes": DEFINITION["axes"] | {"cols": {"type": "expr", "expression": "cols + 1"}}}, "is not arithmetic"),
        ({"axes": DEFINITION["axes"] | {"more": {"type": "var"}}}, "no value for the axis more"),
        ({"reference": "x = 1"}, "does not define `run`"),
        ({"inputs": 3}, "definition.json: inputs"),
        ({"workloads": []}, "has 0 workloads"),
    ],
)
def test_a_bad_definition_is_the_references_fault(judge, problem, solution, changes, words):
    report = judge(problem(**changes), solution(FILLS))
    assert (report.verdict, report.at_fault) == ("error", "reference") and words in report.reason


def test_a_solutions_paths_stay_inside_it(judge, problem, solution):
    assert "leads out" in the_finding(judge(problem(), solution(FILLS, entry="../main.py::run"))).message


@pytest.mark.slow
def test_destinations_are_made_before_the_clock_starts(judge, problem, solution):
    slowed = "import time, torch\nstock = torch.zeros\n"
    slowed += "torch.zeros = lambda *args, **kwargs: time.sleep(0.004) or stock(*args, **kwargs)\n"
    report = judge(problem(WORKLOADS[:1]), solution(slowed + FILLS), benchmark=True)
    assert report.timings[0].submission_median_ms < 4 < report.timings[0].costs["submission"].first_call_ms


@pytest.mark.parametrize(
    ("harness", "options", "due"),
    [
        ("SOL-ExecBench", None, ["-O3", "--use_fast_math", "-lcuda"]),
        ("SOL-ExecBench", {"cuda_cflags": ["-O2"]}, ["-O2", "-lcuda"]),
        ("FlashInfer-Bench", None, []),
    ],
)
def test_cuda_code_is_built_with_its_harnesss_default_flags(tmp_path, monkeypatch, harness, options, due):
    from torch.utils import cpp_extension

    from kernelgate import devices
    from kernelgate.formats.peers import documents, entries
    from kernelgate.protocol.spec import Calling

    monkeypatch.setattr(devices.current(), "is_gpu", True)
    monkeypatch.setattr(cpp_extension, "load", lambda name, sources, cflags, cuda_cflags, **more: (cuda_cflags, more))
    given = {
        "spec": {"entry_point": "a.cu::run", "binding": "torch", "compile_options": options},
        "sources": [{"path": "a.cu"}],
    }
    flags, more = entries.build(tmp_path, documents.Solution.model_validate(given), Calling(format=harness))
    assert flags + more["extra_ldflags"][:1] == due
    assert any("cutlass" in folder for folder in more["extra_include_paths"]) == (harness == "SOL-ExecBench")


def in_a_trace_set(workloads):
    return [{"definition": "d", "workload": workload, "solution": None, "evaluation": None} for workload in workloads]


WITH_TVM = """
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

__global__ void twice(const float* x, float* y) { y[threadIdx.x] = FACTOR * x[threadIdx.x]; }

void run(tvm::ffi::TensorView x, tvm::ffi::TensorView y) {
  TVM_FFI_ICHECK_EQ(x.device().device_type, kDLCUDA);
  twice<<<1, x.size(0)>>>(static_cast<const float*>(x.data_ptr()), static_cast<float*>(y.data_ptr()));
}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, run);
"""


def of_flashinfer(problem, name, inputs, outputs, reference, given=None):
    def typed(tensors):
        return {key: {"shape": shape, "dtype": dtype} for key, (dtype, *shape) in tensors.items()}

    made = {key: {"type": "random"} for key in inputs} | (given or {})
    workloads = in_a_trace_set([{"uuid": "a", "axes": {"rows": 3}, "inputs": made}])
    axes = {"rows": {"type": "var"}}
    return problem(workloads, name=name, axes=axes, inputs=typed(inputs), outputs=typed(outputs), reference=reference)


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "verdict"), [("2", "passed"), ("3", "failed")])
def test_flashinfers_solutions_have_tvms_binding_unless_they_name_another(judge, problem, solution, factor, verdict):
    if toolchain.nvcc() is None:
        pytest.skip("nvcc is not installed")
    row = "float32", "rows"
    path = of_flashinfer(problem, "twice", {"x": row}, {"y": row}, "def run(x):\n    return 2 * x\n")
    report = judge(path, solution(WITH_TVM.replace("FACTOR", factor), entry="a.cu::run"))
    assert (report.verdict, [kernel.name for kernel in report.kernels][:1]) == (verdict, ["twice"]), report.reason


@pytest.mark.parametrize(("results", "verdict"), [("2 * x", "passed"), ("2 * x, x", "failed"), ("3 * x", "failed")])
def test_sparse_attention_may_leave_out_its_second_output(judge, problem, put, results, verdict):
    row, reference = ("float32", "rows"), "def run(x):\n    return 2 * x, -x\n"
    path = of_flashinfer(problem, "dsa_sparse_attention_small", {"x": row}, {"output": row, "lse": row}, reference)
    report = judge(path, put("kernel.py", f"def run(x):\n    return {results}\n"))
    assert (report.verdict, report.peer.passed) == (verdict, verdict == "passed"), report.reason
    assert verdict == "failed" or any("output[1]" in gap for gap in report.coverage.not_checked)


INDEXER = """
import torch

def run(q, cache, weights, lengths, pages):
    values, scales = cache.flatten(1).split([4 * 8, 4 * 4], 1)
    keys = values.contiguous().view(torch.float8_e4m3fn).float().view(-1, 8)
    keys = keys * scales.contiguous().view(torch.float32).view(-1, 1)
    tokens = (pages[:, :, None] * 4 + torch.arange(4, device=q.device)).flatten(1).long()
    scores = (weights[:, None] @ (q.float() @ keys[tokens].mT).relu())[:, 0]
    scores = scores.masked_fill(torch.arange(8, device=q.device) >= lengths[:, None], -torch.inf)
    return tokens.gather(1, scores.topk(3).indices){}.int()
"""


@pytest.mark.parametrize(
    ("change", "words"),
    [(".flip(1)", None), ("[:, [0, 1, 1]]", "twice"), (".roll(1, 0)", "outside its sequence"), (" ^ 1", "")],
)
def test_the_indexer_is_judged_by_the_scores_of_its_tokens(judge, problem, put, change, words):
    inputs = {"q": ("float8_e4m3fn", "rows", 2, 8), "k_index_cache_fp8": ("int8", 6, 4, 1, 12)}
    inputs |= {"weights": ("float32", "rows", 2), "lengths": ("int32", "rows"), "pages": ("int32", "rows", 2)}
    stored = {"lengths": np.array([8, 6, 8], np.int32), "pages": np.arange(6, dtype=np.int32).reshape(3, 2)}
    given = {name: {"type": "safetensors", "path": "blob.safetensors", "tensor_key": name} for name in stored}
    outputs = {"tokens": ("int32", "rows", 3)}
    path = of_flashinfer(problem, "dsa_topk_indexer_small", inputs, outputs, INDEXER.format(""), given)
    save_file(stored, path / "blob.safetensors")
    kernel = INDEXER.replace("return ", "return (").replace("{}.int()", f"{change}).int()")
    report = judge(path, put("kernel.py", kernel))
    assert_passed(report) if words is None else the_finding(report)
    assert report.peer.passed == (words is None) and (words or "") in (report.peer.message or "")


@pytest.mark.parametrize(
    ("op_type", "result", "is_passed"),
    [
        (None, "x + 0.009", True),
        (None, "x + 0.015", False),
        (None, "x + (x.cumsum(0) == 1)", False),
        ("moe", "x + (x.cumsum(0) == 1)", True),
    ],
)
def test_flashinfers_own_rule_takes_the_larger_bound_and_spares_some_of_a_moe(
    judge, problem, put, op_type, result, is_passed
):
    tensor = {"shape": ["rows"], "dtype": "float32"}
    ones = {"inputs": {"x": tensor}, "outputs": {"y": tensor}, "reference": "def run(x):\n    return x * 0 + 1\n"}
    path = problem(in_a_trace_set([{"axes": {"rows": 40}}]), op_type=op_type, **ones)
    assert judge(path, put("k.py", f"def run(x):\n    x = x * 0 + 1\n    return {result}")).peer.passed == is_passed


@pytest.fixture
def paged(problem):
    stored = {"type": "safetensors", "path": "blob.safetensors", "tensor_key": "at"}
    path = problem(
        in_a_trace_set([{"axes": {"pages": 2**30, "used": 3}, "inputs": {"at": stored}}]),
        axes={"pages": {"type": "var"}, "used": {"type": "var"}},
        inputs={"cache": {"shape": ["pages"], "dtype": "float32"}, "at": {"shape": ["used"], "dtype": "int32"}},
        outputs={"y": {"shape": ["used"], "dtype": "float32"}},
        reference="def run(cache, at):\n    assert at[0].item() == 5\n    return cache[at.long()]\n",
    )
    save_file({"at": np.array([5, 0, 1_500_000], np.int32)}, path / "blob.safetensors")
    return path


@pytest.mark.slow
def test_reduced_sizes_keep_stored_tensors_and_room_for_their_indices(judge, paged, put):
    report = judge(paged, put("k.py", "def run(cache, at):\n    return cache[at]"), reduce_sizes=True, try_uses=False)
    assert_passed(report)
    assert {name: size.used for name, size in report.peer.sizes.items()} == {"pages": str(2**21)}


def test_a_blob_that_was_never_pulled_is_named(judge, paged, put):
    (paged / "blob.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    assert "git lfs pull" in judge(paged, put("k.py", RETURNS)).reason


@pytest.mark.slow
def test_trace_records_name_each_workload_that_was_timed_or_failed(judge, problem, solution):
    path, wrong = problem(in_a_trace_set(WORKLOADS)), FILLS.replace("x.amax(1)", "x.amax(1) + (len(x) > 3)")
    found = []
    for code in (FILLS, wrong):
        report = judge(path, file := solution(code), benchmark=True)
        found += map(json.loads, traces.lines_of(traces.workloads_of(Source.of_reference(path)), file, report))
    due = [("3", "PASSED"), ("40", "PASSED"), ("40", "INCORRECT_NUMERICAL")]
    assert [(each["workload"]["uuid"], each["evaluation"]["status"]) for each in found] == due
    assert found[0]["solution"] == "mine" and found[0]["evaluation"]["performance"]["latency_ms"] > 0
