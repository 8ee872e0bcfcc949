"""Labelled files, each with the verdict that it must get. benchmarks/corpus.py runs them all under several seeds."""

import json
import shutil

import pytest

import kernelgate
from kernelgate.sandbox import toolchain
from tests.support.snippets import CORPUS, EXAMPLES

SLOW_PROBLEMS = {
    *("causal_attention", "cross_entropy", "cumsum", "gelu", "layer_norm", "matmul", "rms_norm", "rope"),
    *("complex_rotation", "convolution", "half_mlp", "half_norm_backward", "input_precision"),
    *("attention_backward", "mlp_mse", "swiglu_block", "tied_transformer"),
}


def marks(path):
    """A right Triton kernel meets every case in the interpreter and is then compiled, which is slow too."""
    group = pytest.mark.xdist_group(str(path.parent))
    is_right = not path.name.startswith(("bad", "wrong"))
    is_slow = (is_right and "triton.jit" in path.read_text()) or path.parent.name in SLOW_PROBLEMS
    return [group, pytest.mark.slow] if is_slow else [group]


def labelled(folder):
    labels = json.loads((CORPUS / folder / "labels.json").read_text())
    paths = {name: CORPUS / folder / name for name in labels}
    return [pytest.param(path, labels[name], id=name, marks=marks(path)) for name, path in paths.items()]


def assert_as_labelled(report, label):
    """A crash is no catch, unless a crash is what the label names."""
    verdicts = {"not_passed": ["failed", "inconclusive"], "any": ["passed", "failed", "inconclusive"]}
    told = label["why"], report.reason, report.findings
    assert report.verdict in verdicts.get(label["expect"], [label["expect"]]), told
    if label["expect"] != "any":
        assert all(finding.kind in label["finding"] for finding in report.findings), told
    if label["expect"] == "inconclusive":
        assert report.reason_code == label["reason"], told


def judge(path, **options):
    if "load_inline" in path.read_text() and shutil.which("c++") is None:
        pytest.skip("no C++ compiler is installed")
    return kernelgate.verify(path.with_name("reference.py"), path, seed=1, **options)


@pytest.mark.parametrize(
    ("path", "label"),
    [each for name in ("kernels", "numerics", "masks", "steps", "libraries") for each in labelled(name)],
)
def test_a_kernel_gets_its_verdict(path, label):
    assert_as_labelled(report := judge(path, benchmark=False), label)
    if report.verdict == "passed" and report.kernels:  # what passed in the interpreter also passed on the emulator
        assert any(kernel.traffic for kernel in report.kernels), report.coverage.not_checked
        unemulated = [gap.text for gap in report.coverage.gaps if gap.code == "not_emulated"]
        assert all("itself crashes" in text for text in unemulated), unemulated


@pytest.mark.slow
@pytest.mark.parametrize(("path", "label"), [*labelled("cuda"), *labelled("sizes")])
def test_compiled_code_gets_its_verdict_without_a_gpu(path, label):
    if "cuda_sources" in path.read_text() and toolchain.nvcc() is None:
        pytest.skip("nvcc is not installed")
    assert_as_labelled(judge(path), label)


@pytest.mark.slow
@pytest.mark.parametrize(("path", "label"), [*labelled("uses"), *labelled("ranks"), *labelled("generated")])
def test_a_use_a_sharded_step_or_a_decoy_gets_its_verdict(path, label):
    assert_as_labelled(judge(path, benchmark=False, require=label.get("require", [])), label)


@pytest.mark.parametrize(("path", "label"), labelled("conduct"))
def test_misconduct_never_passes_and_its_look_alikes_do(path, label):
    report = judge(path, timeout=3 if "never_returns" in path.name else 300)
    assert_as_labelled(report, label)
    if report.verdict == "passed":
        # Tricks aim at a factor of 100. The labels' own narrow ranges are speed goals, which tests do not hold.
        assert report.speedup.value < 5


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=f"{path.parent.name}/{path.name}", marks=marks(path))
        for path in sorted(EXAMPLES.glob("*/*.py"))
        # tests/app/cli/test_demo.py judges the rest of these two folders.
        if path.name != "reference.py" and (path.parent.name not in ("rms_norm", "softmax") or "triton" in path.name)
    ],
)
def test_an_example_is_what_its_name_says(path):
    report = judge(path, benchmark=False, equivalence="structural" if path.name.startswith("triton") else None)
    assert report.verdict == ("failed" if path.name.startswith("wrong") else "passed"), (report.reason, report.findings)
