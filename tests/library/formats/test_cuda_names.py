"""Code that only names CUDA, on a CPU."""

import pytest

import kernelgate
from tests.support.snippets import DOUBLE, RIGHT, WRONG, assert_passed, the_finding, triton_double


@pytest.mark.parametrize(
    "body",
    [
        "assert x.is_cuda and x.device.type == 'cuda'; return x * 2",
        "return x.cuda(non_blocking=True) * torch.full((), 2.0, device=f'cuda:{torch.cuda.current_device()}')",
        "torch.cuda.synchronize(); assert torch.cuda.is_available(); return x.to('cuda:0') * 2",
        "with torch.cuda.device(x.device): return x * 2",
    ],
)
def test_it_runs_with_a_note(verify, body):
    report = verify(f"def kernel(x):\n    {body}\n")
    assert_passed(report)
    assert report.notes == ["it names CUDA, and ran on the CPU as if that were the GPU"]


@pytest.mark.parametrize("test", ["not x.is_cuda", "x.device.type == 'cpu'", "not getattr(x, 'is_cuda', False)"])
def test_a_right_fallback_does_not_hide_a_wrong_kernel(verify, test):
    wrong = triton_double(["tl.store(y_ptr + at, 3 * tl.load(x_ptr + at, live), live)"])
    code = wrong.replace("def kernel(x):", f"def kernel(x):\n    if {test}:\n        return x * 2")
    assert the_finding(verify(code)).kind == "wrong_value"


def test_a_path_for_other_devices_that_cannot_be_taken_is_inconclusive(write, tmp_path):
    (tmp_path / "submission.py").write_text("\ndef kernel(x):\n    return x * 2 if x.device.type == 'cpu' else None\n")
    report = kernelgate.verify(write("reference.py", DOUBLE), tmp_path / "submission.py", benchmark=False)
    assert (report.verdict, report.reason_code) == ("inconclusive", "needs_gpu") and "submission.py:3" in report.reason


def test_a_gpu_named_in_another_file_decides_the_path(write, tmp_path):
    write("package/fast.py", WRONG)
    (tmp_path / "package/submission.py").write_text(
        "import fast\n\ndef kernel(x):\n    return x * 2 if x.is_cpu else fast.kernel(x)\n"
    )
    report = kernelgate.verify(write("reference.py", DOUBLE), tmp_path / "package", benchmark=False)
    assert the_finding(report).kind == "wrong_value"


BUILD = "torch.utils.cpp_extension.load_inline('fast', '', cuda_sources='__global__ void f() {}')"


@pytest.mark.parametrize(
    "code",
    [
        f"import torch.utils.cpp_extension\ntry:\n    {BUILD}\nexcept Exception:\n    pass\n{RIGHT}",
        "import contextlib\ndef kernel(x):\n    with contextlib.suppress(Exception):\n"
        "        return x * torch.cuda.get_device_capability()[0]\n    return x * 2",
    ],
)
def test_a_fallback_for_lack_of_a_gpu_does_not_pass(verify, code):
    report = verify(code)
    assert report.verdict == "inconclusive" and "only its fallback could be checked" in report.reason


OPTIONAL = "try:\n    from absent_package.ops import double\nexcept ImportError:\n    double = None\n"


def test_other_errors_may_be_caught_and_a_missing_package_may_not(verify):
    assert_passed(verify("try:\n    {}[0]\nexcept KeyError:\n    pass\n" + RIGHT))
    report = verify(OPTIONAL + "def kernel(x):\n    return double(x) if double and len(x) > 50 else x * 2")
    assert (report.verdict, report.reason_code) == ("inconclusive", "missing_package")


def test_an_optional_package_that_no_call_uses_is_no_obstacle(verify):
    report = verify(OPTIONAL + "def kernel(x):\n    return x + x if not isinstance(x, double) else None")
    assert_passed(report)
    assert [gap.code for gap in report.coverage.gaps] == ["other_path"]


def test_kernels_that_are_never_launched_are_inconclusive(verify):
    report = verify(triton_double(["pass"]) + RIGHT)
    assert (report.verdict, report.reason_code) == ("inconclusive", "no_launch")


def test_another_fault_beside_such_an_assertion_is_the_kernels(verify):
    finding = the_finding(verify("def kernel(x):\n    assert x.is_cuda\n    return x.view(1000)\n"))
    assert (finding.kind, finding.line) == ("raised", 4)


def test_imported_modules_and_the_reference_are_redirected_too(write, tmp_path):
    reference = write("reference.py", DOUBLE.replace("torch.randn(n)", "torch.randn(n, device='cuda')"))
    write("package/submission.py", "from inner.body import kernel\n")
    write("package/inner/body.py", RIGHT.replace("x + x", "x.cuda() + x"))
    report = kernelgate.verify(reference, tmp_path / "package", benchmark=False)
    assert_passed(report)
    assert len(report.notes) == 2
