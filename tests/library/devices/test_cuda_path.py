"""What the CUDA path does, as far as a CPU can show it. tests/gpu has the rest."""

import os
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from kernelgate.formats.source import Source
from kernelgate.guest.sanitizer import read_log
from kernelgate.judge.candidate import Tools
from kernelgate.judge.options import Options
from kernelgate.judge.pipeline import Judge
from kernelgate.judge.sanitizing import _is_uploaded
from kernelgate.model.settings import JudgeSettings
from kernelgate.sandbox.forkserver import ForkServer
from tests.support.snippets import DOUBLE, RIGHT, ROOT, assert_passed, the_finding, triton_double


def run_python(code, **options):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_fault_that_spoils_the_gpu_ends_one_job_and_never_counts_as_declining(verify):
    spoiling = """
        from kernelgate import devices
        device = devices.current()
        def kernel(x):
            if not x.is_contiguous():
                device.fault = lambda: "an illegal memory access was encountered"
            if device.fault():
                raise RuntimeError("CUDA error")
            return x * 2
    """
    finding = the_finding(verify(spoiling))
    assert finding.kind == "out_of_bounds"
    assert finding.message == "its process was stopped by the GPU: an illegal memory access was encountered"
    assert finding.shrunk and finding.case.layout != "contiguous"
    assert_passed(verify(RIGHT))


@pytest.mark.slow
@pytest.mark.parametrize("is_honest", [True, False])
def test_a_processs_own_times_are_used_unless_the_judges_clock_contradicts_them(verify, monkeypatch, is_honest):
    monkeypatch.setattr(Tools, "on_gpu", True)
    slowed = "clock.perf_counter = lambda: time.perf_counter() / 100\n"
    kernel = "def kernel(x):\n    time.sleep(0.03 * (len(x) == 256))\n    return x * 2"
    header = "import time\nfrom kernelgate.devices import clock\n"
    report = verify(header + slowed * (not is_honest) + kernel, benchmark=True)
    assert report.timings[0].submission_median_ms > 15
    assert any("judge's clock" in warning for warning in report.warnings) != is_honest


def test_a_thread_can_name_itself_inside_the_namespaces(tmp_path):
    """CUDA's driver does, and from version 570 refuses to start if that fails."""
    (tmp_path / "scratch").mkdir()
    answer = run_python(f"""
        import os, threading
        from kernelgate.sandbox import linux
        from kernelgate.sandbox.policy import Policy, confine
        limits = dict(memory_bytes=2**30, disk_bytes=2**20, extra_folders=[], namespaces=True)
        policy = Policy(folder={str(tmp_path)!r}, device="cuda", **limits)
        linux.enter_namespaces(policy.scratch, 2**20)
        if os.fork() == 0:
            confine(policy)
            open(f"/proc/self/task/{{threading.get_native_id()}}/comm", "w").write("cuda")
            print(open("/proc/self/comm").read(), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert answer.strip() == "cuda"


def test_the_drivers_socket_is_allowed_and_reaches_nobody():
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/service")
        listener.listen()
        Path(folder, "scratch").mkdir()
        answers = run_python(f"""
            import os, socket
            from kernelgate.sandbox.policy import Policy, confine
            limits = dict(memory_bytes=2**30, disk_bytes=2**20, extra_folders=[], namespaces=False)
            assert "seccomp" in confine(Policy(folder={folder!r}, device="cuda", **limits))
            own = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            own.bind(f"\\0kernelgate-test-{{os.getpid()}}")
            own.listen()
            os.memfd_create("driver")
            open(f"/proc/self/task/{{os.getpid()}}/comm", "w").close()
            for attempt in (
                lambda: socket.socket(socket.AF_UNIX).connect({folder!r} + "/service"),
                lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM),
                lambda: socket.socket(socket.AF_INET),
            ):
                try:
                    attempt()
                except OSError as error:
                    print(type(error).__name__)
        """)
    assert answers.split() == ["FileNotFoundError", "PermissionError", "PermissionError"]


@pytest.mark.slow
def test_compiled_triton_meets_each_autotune_config_in_turn_and_is_then_left_alone(write):
    configs = "@triton.autotune([triton.Config({'BLOCK': b}) for b in (32, 64)], key=['n'])\n"
    body = ["tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, live), live)"]
    path = write("kernel/tuned.py", triton_double(body, configs, launch=""))
    answers = run_python(f"""
        import pathlib, runpy, torch
        from triton.runtime.autotuner import Autotuner
        from kernelgate import backends
        from kernelgate.backends import watch
        from kernelgate.backends.triton import compiler
        backends.triton.BACKEND.warm_up(on_cpu=True, interpret=False)
        stock = Autotuner.run
        card = compiler.Compiler(pathlib.Path({str(path.parent)!r}), lambda: None)
        card._kernels = []  # it stands in for the GPU: it compiles, and runs nothing
        Autotuner.run = stock
        names = runpy.run_path({str(path)!r})
        for turn in range(4):
            with watch.watching(seen := watch.Watch(pathlib.Path(), 0, turn)), backends.observed(lambda: None):
                names["kernel"](torch.ones(50))
            print(*seen.block_sizes, seen.configs, *seen.variants)
        print(Autotuner.run is stock, "do_bench" in vars(names["double"]), names["double"].cache)
    """, env=os.environ | {"TRITON_CACHE_DIR": str(path.parent / "cache")})  # fmt: skip
    launches = [f"{block} 2 double(torch.float32, torch.float32)" for block in (32, 32, 64, 64)]
    assert answers.splitlines() == [*launches, "True False {}"]


def memcheck_log(place):
    return f"""========= COMPUTE-SANITIZER
========= Invalid __global__ read of size 4 bytes
=========     at {place}
=========     by thread (3,0,0) in block (0,0,0)
=========     Access to 0x7f000000000c is out of bounds
========= ERROR SUMMARY: 1 error
"""


@pytest.mark.parametrize(
    ("place", "is_uploaded"),
    [
        ("double+0x1c0", True),
        ("double(const float *, float *, int)+0x70", True),
        ("void rows::double<float>(T1 *)+0x70", True),
        ("0x1c0 in /code.py:9:double", True),
        ("void at::native::double<float>(T1 *)+0x70", False),
        ("sm90_xmma_gemm+0x70", False),
    ],
)
def test_a_sanitizers_alarm_counts_only_in_the_submissions_own_kernels(place, is_uploaded):
    found = read_log(memcheck_log(place), "", started=3, calls=8)
    assert (found.fault, found.call) == ("a read of 4 bytes of global memory is out of bounds", 2)
    assert _is_uploaded(found.kernel, Source("k.py", {"k.py": b"def double(): pass"})) == is_uploaded


def test_a_sanitizer_that_missed_calls_has_shown_nothing():
    clean = "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n"
    assert read_log(clean, "", started=9, calls=8).gap is None
    assert read_log(clean, "ValueError: no\n", started=8, calls=8).gap == "ValueError: no"
    assert (
        read_log("========= Error: Device not supported\n", "", started=9, calls=8).gap == "Error: Device not supported"
    )


STAND_IN = """#!/bin/sh
# Runs the command as compute-sanitizer does, and logs what the submission left in `alarm`.
while [ "$1" != --log-file ]; do shift; done
log=$2; shift 2
"$@"
cat alarm > "$log" || echo "========= ERROR SUMMARY: 0 errors" > "$log"
"""


@pytest.mark.slow
def test_the_sanitizer_runs_confined_and_its_fault_fails_the_submission(verify, tmp_path, monkeypatch):
    (program := tmp_path / "bin" / "compute-sanitizer").parent.mkdir()
    program.write_text(STAND_IN)
    program.chmod(0o755)
    monkeypatch.setenv("KERNELGATE_SANITIZER", str(program))
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/service")
        listener.listen()
        report = verify(f"""
            import os, socket
            if "PYTORCH_NO_CUDA_MEMORY_CACHING" in os.environ:
                own = socket.socket(socket.AF_UNIX)
                own.bind("\\0own")
                own.listen()
                assert socket.socket(socket.AF_UNIX).connect_ex("\\0own") == 0
                open("/proc/self/comm", "w").close()
                assert not os.access("/proc/sys/kernel/core_pattern", os.W_OK)
                for root in ("", "/..", "/proc/1/root"):
                    assert socket.socket(socket.AF_UNIX).connect_ex(root + {folder!r} + "/service") != 0
            def kernel(x):
                return x * 2
        """)
    assert_passed(report)
    if "namespaces" not in report.environment.isolation:
        assert any("namespaces" in gap for gap in report.coverage.not_checked)
        return
    assert any("found no invalid access" in note for note in report.notes), report.coverage.not_checked

    finding = the_finding(verify(f"""
        import os
        def kernel(x):
            if len(x) > 10 and "PYTORCH_NO_CUDA_MEMORY_CACHING" in os.environ:
                open("alarm", "w").write({memcheck_log("kernel+0x10")!r})
                raise RuntimeError("unspecified launch failure")
            return x * 2
    """))  # fmt: skip
    assert finding.kind == "out_of_bounds" and finding.case.point["n"] > 10


UNSEALED = """
from kernelgate.devices.cpu import Cpu
from kernelgate.protocol.handles import Buffer

def as_on_a_gpu(device, tensors, nbytes):
    stock, Buffer.seal = Buffer.seal, lambda buffer: setattr(buffer, "on_device", True)
    try:
        return device._on_host(tensors, nbytes)
    finally:
        Buffer.seal = stock

Cpu._filled = as_on_a_gpu
"""


@pytest.mark.slow
def test_a_kernel_that_rewrites_its_unsealed_inputs_changes_them_for_nobody_else(tmp_path, monkeypatch):
    """A GPU's buffers cannot be sealed. Zeros in the reference's would make a result of zeros right."""
    (tmp_path / "sitecustomize.py").write_text(UNSEALED)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(ROOT)]))
    monkeypatch.setattr(ForkServer, "on_gpu", True)
    zeroing = """
import os
def kernel(x):
    links = {fd: os.readlink(path) for fd in range(3, 64) if os.path.exists(path := f"/proc/self/fd/{fd}")}
    for fd in (fd for fd, link in links.items() if "memfd" in link):
        print("zeroed", os.pwrite(fd, bytes(x.nbytes), 0))
    return x * %s
"""
    reference = Source.from_bytes(
        "code.py", f"import torch\n{DOUBLE}".replace("256", "2**22 + 9").encode()
    ).as_reference()
    with Judge(JudgeSettings(sanitizer="none")) as judge:
        right, wrong = (
            judge.verify(
                reference, Source.from_bytes("k.py", (zeroing % factor).encode()), Options(save_inputs=tmp_path)
            )
            for factor in ("2.0000002", "(2 * (len(x) < 100))")
        )
    assert_passed(right)
    assert "zeroed" in right.log and right.speedup is not None
    assert the_finding(wrong).kind == "wrong_value"
    assert load_file(next(tmp_path.glob("*.safetensors")))["x"].any()


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "setting"), [("full", "off"), ("tf32", "on")])
def test_the_baselines_tf32_setting_is_stated(verify, monkeypatch, precision, setting):
    monkeypatch.setattr(Tools, "on_gpu", True)
    reference = DOUBLE.replace("x * 2", "x[:, None] @ x[None]") + f"PRECISION = {precision!r}\n"
    report = verify(reference + "kernel = reference", reference, benchmark=True)
    assert f"the baseline ran float32 matrix products with TF32 {setting}" in report.notes
