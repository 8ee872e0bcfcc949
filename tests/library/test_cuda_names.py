"""Code that only names CUDA, on a CPU."""

import pytest

import kernelgate
from tests.support.snippets import DOUBLE, RIGHT, assert_passed, the_finding, triton_double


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


def test_code_for_a_cpu_is_left_alone(verify):
    report = verify("def kernel(x):\n    return x * 2 if x.device.type == 'cpu' else None\n")
    assert_passed(report)
    assert not report.notes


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
