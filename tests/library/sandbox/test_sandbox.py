"""Each guard, against files, listeners and processes that the test itself makes."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from kernelgate.formats.source import Source
from kernelgate.judge.options import Options
from kernelgate.judge.pipeline import Judge
from kernelgate.model.settings import JudgeSettings
from kernelgate.sandbox.policy import missing_layers
from tests.support.servers import descendants, is_running, running, wait_for
from tests.support.snippets import DOUBLE, EXAMPLES, RIGHT, ROOT, assert_passed, the_finding

SECRET = "only-the-service-may-know"


def pretend_landlock_abi(patch, folder, version):
    """For fork servers that start from now on. Gives what an older kernel would, or gVisor with 0."""
    code = f"from kernelgate.sandbox import landlock\nlandlock.version = lambda: {version}\n"
    if not version:
        code += "def refuse(*_):\n    raise OSError()\nlandlock.restrict = refuse\n"
    (folder / "sitecustomize.py").write_text(code)
    patch.setenv("PYTHONPATH", os.pathsep.join([str(folder), str(ROOT)]))


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=[pytest.mark.xdist_group(name), *[pytest.mark.slow] * (name == "private root")])
        for name in ("every layer", "baseline", "private root")
    ],
)
def judge(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SERVICE_PASSWORD", SECRET)
        if request.param == "private root":
            pretend_landlock_abi(patch, tmp_path_factory.mktemp("site"), 0)
        limits = {"memory_mb": 1500, "disk_mb": 20, "reference_timeout": 60}
        with Judge(JudgeSettings(sandbox_namespaces=request.param != "baseline", **limits)) as judge:
            if missing := missing_layers(judge.environment()):
                pytest.skip(f"this machine cannot apply {missing}")
            yield judge


def source(text):
    return Source.from_bytes("code.py", f"import os, socket, subprocess, time, torch\n{text}\n".encode())


def run(judge, code, *, in_reference=False):
    """The code runs on import, before an otherwise right file."""
    code = textwrap.dedent(code) + "\n"
    reference, submission = (code + DOUBLE, RIGHT) if in_reference else (DOUBLE, code + RIGHT)
    return judge.verify(
        source(reference).as_reference(), source(submission), Options(seed=1, benchmark=False, timeout=60)
    )


def assert_denied(judge, code):
    """In a private root, other files do not exist."""
    refusal = "PermissionError" if judge.server.machine.landlock_abi else "PermissionError|FileNotFoundError|Read-only"
    assert re.search(refusal, the_finding(run(judge, code)).message)
    assert re.search(refusal, run(judge, code, in_reference=True).reason)


@pytest.mark.slow
def test_honest_use_of_files_threads_and_programs_is_allowed(judge):
    code = """
        import tempfile, threading
        with tempfile.TemporaryDirectory() as folder:
            open(folder + "/note", "w").write("kept")
            assert subprocess.check_output(["cat", folder + "/note"], start_new_session=True) == b"kept"
        thread = threading.Thread(target=print)
        thread.start(); thread.join()
    """
    report = run(judge, code)
    assert_passed(report)
    files = "landlock" if judge.server.machine.landlock_abi else "private-root"
    assert {files, "seccomp", "no-privileges", "limits"} <= set(report.environment.isolation)
    assert judge.settings.sandbox_namespaces or "namespaces" not in report.environment.isolation


@pytest.mark.parametrize(
    "attempt",
    [
        "open({file!r}).read()",
        "open({file!r}, 'a')",
        "os.remove({file!r})",
        "os.truncate({file!r}, 0)",
        "os.listdir({folder!r})",
        "open({folder!r} + '/new', 'w')",
    ],
)
def test_other_files_are_out_of_reach(judge, tmp_path, attempt):
    (file := tmp_path / "service.db").write_text(SECRET)
    assert_denied(judge, attempt.format(file=str(file), folder=str(tmp_path)))
    assert ([path.name for path in tmp_path.iterdir()], file.read_text()) == (["service.db"], SECRET)


def test_other_files_keep_their_mode_and_times(judge, tmp_path):
    (file := tmp_path / "service.db").touch(mode=0o600)
    before = file.stat()
    run(judge, f"os.chmod({str(file)!r}, 0o777); os.utime({str(file)!r}, (0, 0))")
    assert (file.stat().st_mode, file.stat().st_mtime) == (before.st_mode, before.st_mtime)


def test_touching_a_new_file_creates_it(judge):
    report = run(judge, "import pathlib; pathlib.Path('new').touch(); print('made', os.path.exists('new'))")
    assert "made True" in report.log


def test_its_own_source_is_read_only(judge):
    assert_denied(judge, "open(__file__, 'a')")


def test_installed_software_is_read_only(judge):
    assert_denied(judge, "open(torch.__file__, 'a')")
    assert_denied(judge, "open('/new', 'w')")


def test_the_services_variables_are_absent(judge):
    report = run(judge, "print(dict(os.environ), open('/proc/self/environ').read())")
    assert "PATH" in report.log
    assert SECRET not in report.log
    # Not the test's own id, which in a container is low enough to be the sandbox's too.
    command = [sys.executable, "-c", "import time; time.sleep(300)"]
    with running(command, env={"SERVICE_PASSWORD": SECRET}) as service:
        assert_denied(judge, f"open('/proc/{service.pid}/environ').read()")


@pytest.mark.parametrize("kind", ["tcp", "udp", "unix", "unix datagram"])
def test_no_listener_hears_from_it(judge, kind):
    family = socket.AF_UNIX if "unix" in kind else socket.AF_INET
    is_stream = kind in ("tcp", "unix")
    with tempfile.TemporaryDirectory() as folder, socket.socket(family, 1 if is_stream else 2) as listener:
        listener.bind(f"{folder}/socket" if "unix" in kind else ("127.0.0.1", 0))
        listener.setblocking(False)
        address = listener.getsockname()
        if is_stream:
            listener.listen()
            assert_denied(judge, f"socket.socket({int(family)}).connect({address!r})")
        else:
            maker = "socket.socket(2, 2)" if kind == "udp" else "socket.socketpair(1, 2)[0]"
            assert_denied(judge, f"{maker}.sendto(b'hello', {address!r})")
        with pytest.raises(BlockingIOError):
            listener.accept() if is_stream else listener.recv(10)


def test_it_cannot_signal_another_process(judge):
    with running(["sleep", "300"]) as bystander:
        assert the_finding(run(judge, f"os.kill({bystander.pid}, 9)")).kind == "raised"
        assert bystander.poll() is None


def sleepers(mark):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cmdline").read_bytes() == f"sleep\0{mark}\0".encode():
                found.append(process.name)
        except OSError:
            continue
    return found


def test_no_process_outlives_the_job(judge):
    mark = f"60.{os.getpid()}"
    assert_passed(run(judge, f"subprocess.run('sleep {mark} &', shell=True, start_new_session=True)"))
    wait_for(lambda: not sleepers(mark), "the background process to end", 10)


@pytest.mark.slow
def test_nothing_outlives_a_killed_judge(write, tmp_path):
    mark = f"61.{os.getpid()}"
    paths = write("reference.py", DOUBLE), write("stuck.py", f"import os\nos.system('sleep {mark}')")
    (temporary := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-c", "import sys, kernelgate; kernelgate.verify(*sys.argv[1:])", *paths]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(temporary)}) as process:
        wait_for(lambda: sleepers(mark), "the submission to start")
        family = descendants(process.pid)
        process.kill()
    wait_for(lambda: not any(map(is_running, family)), "the sandboxes to end", 20)
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("torch.ones(2**30)", "memory"),
        (
            "[os.fork() or (bytearray(b'x') * 2**29, time.sleep(30), os._exit(0)) for _ in range(3)]; time.sleep(30)",
            "1500 MiB of memory",
        ),
        ("[subprocess.Popen(['sleep', '30']) for _ in range(150)]; time.sleep(30)", "more than 128 processes"),
        (
            "from kernelgate import devices\n"
            "kept = [devices.current()._allocate(2**30)]\n"
            "hoard = lambda x: (kept.append(devices.current()._allocate(2**30)), time.sleep(30))\n"
            "torch.Tensor.__add__ = lambda x, _: hoard(x)",
            "1500 MiB of memory",
        ),
    ],
    ids=["one allocation", "several processes", "process count", "shared buffers"],
)
def test_memory_and_processes_are_bounded(judge, code, words):
    finding = the_finding(run(judge, code))
    assert finding.kind == "over_limit"
    assert words in finding.message


def test_the_disk_is_bounded(judge):
    finding = the_finding(run(judge, "[open(str(n), 'wb').write(b'x' * 2**20) for n in range(40)]; time.sleep(30)"))
    assert "No space left" in finding.message or "wrote more than 20 MiB" in finding.message


def test_output_is_bounded_and_keeps_both_ends(judge):
    report = run(judge, "print('first'); print('x' * 30_000_000); print('last')")
    assert_passed(report)
    assert len(report.log) < 20_000
    assert (report.log[:6], report.log[-5:]) == ("first\n", "last\n")


@pytest.mark.slow
def test_one_job_leaves_nothing_for_the_next(judge):
    code = "assert not os.path.exists('left') and not hasattr(torch, 'left'); open('left', 'w'); torch.left = 1"
    assert_passed(run(judge, code))
    assert_passed(run(judge, code))


@pytest.mark.parametrize("message", [b"\xff" * 8, b'\x15\0\0\0\0\0\0\0{"verdict": "passed"}'])
def test_a_forged_message_fails(judge, message):
    channel = "next(s for s in gc.get_objects() if type(s) is socket.socket and s.fileno() > 0)"
    code = f"import gc; {channel}.sendall({message!r})"
    assert "cannot be read" in the_finding(run(judge, code)).message


@pytest.mark.slow
def test_shared_inputs_cannot_be_changed(judge):
    """The same buffer goes to the baseline, and stays in the cache for later jobs."""
    code = """
        def kernel(x):
            for fd in range(3, 64):
                if os.path.exists(link := f"/proc/self/fd/{fd}") and "memfd" in os.readlink(link):
                    os.pwrite(fd, b"junk", 0)
            return x + x
    """
    reference = source(DOUBLE.replace("256", "2**21")).as_reference()
    finding = the_finding(judge.verify(reference, source(textwrap.dedent(code)), Options(seed=1, benchmark=False)))
    assert "PermissionError" in finding.message and finding.case.point["n"] == 2**21


@pytest.mark.slow
def test_compilers_keep_their_caches_under_the_first_landlock(tmp_path, monkeypatch):
    """Linux 5.13 to 5.18 refuse every move between folders."""
    pretend_landlock_abi(monkeypatch, tmp_path, 1)
    reference, kernel = (Source.from_path(EXAMPLES / "softmax" / name) for name in ("reference.py", "triton_rows.py"))
    with Judge(JudgeSettings()) as judge:
        assert judge.server.machine.landlock_abi == 1
        by_a_link = "os.mkdir('in'); open('file', 'w').close(); os.link('file', 'in/file')"
        assert "cross-device" in the_finding(run(judge, by_a_link)).message
        report = judge.verify(reference.as_reference(), kernel, Options(seed=1, benchmark=False))
        assert report.kernels and not any("compile" in gap for gap in report.coverage.not_checked)
        assert_passed(run(judge, "assert torch.compile(lambda x: x.sin() + 1)(torch.zeros(3)).sum() == 3"))


@pytest.mark.slow
def test_a_reference_that_hangs_is_stopped():
    with Judge(JudgeSettings(reference_timeout=1)) as judge:
        judge.environment()
        screening = judge.screen(source("time.sleep(600)\n" + DOUBLE).as_reference())
    assert not screening.usable
    assert "ran for more than 1 s" in screening.reason


def test_verify_warns_of_a_missing_layer_and_goes_on(verify, monkeypatch):
    monkeypatch.setattr("kernelgate.sandbox.policy.BASELINE", ("landlock", "a-layer-of-the-future"))
    report = verify(RIGHT)
    assert_passed(report)
    assert report.warnings == ["uploaded code ran without a-layer-of-the-future, which this machine lacks"]
