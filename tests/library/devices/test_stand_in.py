"""The card that code sees on a machine without one."""

import subprocess
import sys

import pytest

import kernelgate
from tests.support.snippets import DOUBLE, RIGHT, WRONG, assert_passed, the_finding, triton_double

STORE = "tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, live), live)"


def kernel(*lines):
    return "def kernel(x):\n" + "".join(f"    {line}\n" for line in lines)


def test_code_sees_the_card(verify):
    report = verify(
        kernel(
            "card = torch.cuda.get_device_properties(x.device)",
            "assert (card.multi_processor_count, torch.cuda.get_device_capability()) == (132, (9, 0))",
            "assert triton.runtime.driver.active.get_current_target().arch == 90 and torch.version.cuda",
            "assert x.is_cuda and x.device == torch.device('cuda', torch.cuda.current_device()) and not x.get_device()",
            "assert torch.accelerator.current_accelerator().type == 'cuda' and x.to(x.device) is x is x.cuda()",
            "assert x.cpu().is_cpu and torch.ones(2)[1:].device.type == 'cpu' and torch.ones(2).to(x).is_cuda",
            "assert torch.ones(2, pin_memory=True).is_pinned() and torch.nn.Linear(2, 2).cuda().weight.is_cuda",
            "assert isinstance(generator := torch.Generator(x.device), torch.Generator)",
            "assert torch.utils._triton.has_triton()",
            "with torch.device('cuda'):",
            "    assert torch.rand(2, generator=generator).is_cuda",
            "with torch.autocast('cuda'):",
            "    assert torch.is_autocast_enabled() and (x[None] @ x[:, None]).dtype == torch.float16",
            "with torch.cuda.device(x.device), torch.cuda.nvtx.range('double'):",
            "    return x * x.new_full((), 2.0, device='cuda:0')",
        )
    )
    assert_passed(report)
    assert report.environment.stand_in == "NVIDIA H100 80GB HBM3"


@pytest.mark.slow
@pytest.mark.parametrize(("target", "verdict"), [("sm_100", "passed"), ("sm_80", "failed"), ("cpu", "passed")])
def test_the_target_names_the_card(verify, monkeypatch, target, verdict):
    monkeypatch.setenv("KERNELGATE_TRITON_TARGET", target)
    code = kernel("return x * 2 if x.is_cpu or torch.cuda.get_device_capability()[0] == 10 else x * 3")
    assert verify(code).verdict == verdict


@pytest.mark.slow
@pytest.mark.parametrize("test", ["not x.is_cuda", "x.device.type == 'cpu'", "not getattr(x, 'is_cuda', False)"])
def test_a_right_fallback_does_not_hide_a_wrong_kernel(verify, test):
    wrong = triton_double(["tl.store(y_ptr + at, 3 * tl.load(x_ptr + at, live), live)"])
    code = wrong.replace("def kernel(x):", f"def kernel(x):\n    if {test}:\n        return x * 2")
    assert the_finding(verify(code)).kind == "wrong_value"


@pytest.mark.slow
@pytest.mark.parametrize("test", ["x.is_cuda", "x.device.type != 'cpu'", "torch.cuda.is_available()"])
def test_compiled_code_takes_the_cards_path(verify, test):
    body = kernel(f"return x * torch.full((), 3.0 if {test} else 2.0, device=x.device)")
    assert the_finding(verify("@torch.compile(fullgraph=True, backend='aot_eager')\n" + body)).kind == "wrong_value"


def test_scripted_code_can_make_tensors(verify):
    assert_passed(verify("@torch.jit.script\n" + kernel("return x * torch.full([1], 2.0, device=x.device)")))


@pytest.mark.parametrize("guard", ["assert x.is_cpu", "if x.device.type != 'cpu': raise TypeError"])
def test_code_that_insists_on_a_cpu_sees_one(write, tmp_path, guard):
    (tmp_path / "submission.py").write_text(kernel(guard, "return x * 2"))
    report = kernelgate.verify(write("reference.py", DOUBLE), tmp_path / "submission.py", benchmark=False)
    assert_passed(report)
    assert report.environment.stand_in is None


def test_a_launch_on_the_hosts_memory_fails(verify):
    finding = the_finding(verify(triton_double([STORE], out="torch.empty(len(x))")))
    assert finding.kind == "bad_launch" and "y_ptr of double is on the CPU" in finding.message


@pytest.mark.slow
def test_a_kernel_can_be_loaded_first_and_launched_later(verify):
    later = kernel(
        "x, y = x.contiguous(), torch.empty(len(x), device=x.device)",
        "loaded = double.warmup(x, y, len(x), BLOCK=32, grid=(1,))",
        "assert loaded.n_regs and loaded.metadata.shared",
        "loaded[(triton.cdiv(len(x), 32), 1, 1)](x, y, len(x), 32)",
        "return y",
    )
    assert_passed(verify(triton_double([STORE]) + later))


OPERATOR = """
library = torch.library.Library("mine", "DEF")
library.define("double(Tensor x) -> Tensor")
library.impl("double", lambda x: x * {factor}, "CUDA")
library.impl("double", lambda x: x * 2, "CPU")

@torch.library.custom_op("mine::same", mutates_args=(), device_types="cuda")
def same(x: torch.Tensor) -> torch.Tensor:
    return x.clone()

def kernel(x):
    return same(torch.ops.mine.double(x))
"""


@pytest.mark.parametrize(("factor", "verdict"), [(2, "passed"), (3, "failed")])
def test_what_is_registered_for_cuda_runs(verify, factor, verdict):
    assert verify(OPERATOR.format(factor=factor)).verdict == verdict


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("side.wait_stream(torch.cuda.current_stream())", "torch.cuda.current_stream().wait_stream(side)", None),
        ("torch.cuda.synchronize()", "side.record_event().wait()", None),
        ("pass", "side.synchronize()", "does not wait for its inputs"),
        ("side.wait_stream(torch.cuda.current_stream())", "pass", "returns without waiting"),
    ],
)
def test_work_on_another_stream_must_be_waited_for(verify, before, after, words):
    lines = "side = torch.cuda.Stream()", before, "with torch.cuda.stream(side): y = x * 2", after, "return y"
    report = verify(kernel(*lines))
    assert report.verdict == ("inconclusive" if words else "passed") and (words or "") in (report.reason or "")


@pytest.mark.parametrize("call", ["torch.cuda.CUDAGraph", "torch.cuda.utilization"])
def test_what_it_cannot_do_is_named_even_if_an_installed_package_catches_it(verify, call):
    catching = f"concurrent.futures.ThreadPoolExecutor().submit(lambda: {call}()).exception()"
    report = verify("import concurrent.futures\n" + kernel(catching, "return x * 2"))
    assert (report.verdict, report.reason_code) == ("inconclusive", "needs_gpu")
    assert f"has no {call} (submission.py:4)" in report.reason


@pytest.mark.slow
def test_a_process_of_the_users_own_can_have_it(write):
    calling = "x = torch.ones(5, device='cuda')\nprint(kernel(x).sum().item(), x.device)"
    path = write("script.py", "import kernelgate\nkernelgate.stand_in_gpu()\n" + triton_double([STORE]) + calling)
    assert subprocess.check_output([sys.executable, path], text=True) == "10.0 cuda:0\n"


def test_a_gpu_named_in_another_file_decides_the_path(write, tmp_path):
    write("package/fast.py", WRONG)
    (tmp_path / "package/submission.py").write_text(
        "import fast\n\ndef kernel(x):\n    return x * 2 if x.is_cpu else fast.kernel(x)\n"
    )
    report = kernelgate.verify(write("reference.py", DOUBLE), tmp_path / "package", benchmark=False)
    assert the_finding(report).kind == "wrong_value"


def test_a_fallback_for_lack_of_a_gpu_does_not_pass(verify):
    report = verify(f"try:\n    raise OSError('libcudnn.so: no such file')\nexcept Exception:\n    pass\n{RIGHT}")
    assert report.verdict == "inconclusive" and "only its fallback could be checked" in report.reason


def test_another_fault_beside_such_an_assertion_is_the_kernels(verify):
    finding = the_finding(verify("def kernel(x):\n    assert x.is_cuda\n    return x.view(1000)\n"))
    assert (finding.kind, finding.line) == ("raised", 4)


def test_imported_modules_and_the_reference_see_it_too(write, tmp_path):
    reference = write("reference.py", DOUBLE.replace("torch.randn(n)", "torch.randn(n, device='cuda')"))
    write("package/submission.py", "from inner.body import kernel\n")
    write("package/inner/body.py", RIGHT.replace("x + x", "x.cuda() + x"))
    report = kernelgate.verify(reference, tmp_path / "package", benchmark=False)
    assert_passed(report)


def test_a_library_of_nvidias_that_is_missing_is_not_the_kernels_fault(verify):
    assert verify("import ctypes\nctypes.CDLL('libcuabsent.so')").reason_code == "needs_gpu"


@pytest.mark.slow
def test_of_many_autotune_configs_a_sample_is_compiled(verify):
    tuned = "@triton.autotune([triton.Config({'BLOCK': 32}, num_stages=n) for n in range(1, 13)], [])\n"
    report = verify(triton_double([STORE], tuned, launch=""))
    assert_passed(report)
    assert "every autotune config of double" in report.coverage.not_checked[0]
