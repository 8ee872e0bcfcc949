"""Starting, stopping and killing the embedded service."""

import contextlib
import os
import re
import signal
import socket
import sqlite3
import subprocess
from pathlib import Path

import httpx
import pytest

from kernelgate.judge.shared import shared_judge
from kernelgate.model.errors import UsageError
from kernelgate.model.settings import JudgeSettings
from kernelgate_app.config import ServiceSettings
from kernelgate_worker.__main__ import require_isolation
from tests.support.servers import KERNELGATE, descendants, is_running, running, serving, variables, wait_for
from tests.support.snippets import DOUBLE, RIGHT

SLOW = "import time\ndef kernel(x):\n    time.sleep(0.02)\n    return x * 2"


def statuses(folder):
    with contextlib.closing(sqlite3.connect(folder / ".kernelgate" / "kernelgate.db")) as database:
        return [status for (status,) in database.execute("SELECT status FROM submissions ORDER BY created_at")]


def worker_of(service):
    children = descendants(service.process.pid)
    return next(pid for pid in children if b"kernelgate_worker" in Path(f"/proc/{pid}/cmdline").read_bytes())


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_stopping_leaves_no_process_and_loses_no_job(tmp_path, write, number):
    # The lease is long, so the job comes back only if the worker hands it back.
    with serving(tmp_path, lease_seconds=3600) as service:
        service.client.register("double", write("reference.py", DOUBLE))
        jobs = service.client.submit_many("double", [write("slow.py", SLOW), write("right.py", RIGHT)], benchmark=False)
        service.wait_until_checking(jobs[0].id)
        family = descendants(service.process.pid)
        service.process.send_signal(number)
        assert service.process.wait(30) == (0 if number == signal.SIGINT else -9)
        wait_for(lambda: not any(map(is_running, family)), "the worker and its sandboxes to end", 30)
    assert statuses(tmp_path) == ["queued", "queued"]
    with serving(tmp_path) as service:
        ended = service.client.wait_many([job.id for job in jobs], timeout=120)
        assert [record.verdict for record in ended] == ["passed", "passed"]
        assert re.findall(r"kernelgate_reports_total{.*} (\S+)", service.http.get("/metrics").text) == ["2.0"]


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "expected"), [(300, ["done", "queued"]), (0, ["queued", "queued"])])
def test_sigterm_lets_the_job_in_hand_finish_within_the_time_allowed(tmp_path, write, seconds, expected):
    with serving(tmp_path, drain_seconds=seconds, lease_seconds=3600) as service:
        service.client.register("double", write("reference.py", DOUBLE))
        jobs = service.client.submit_many("double", [write("slow.py", SLOW)] * 2, benchmark=False)
        service.wait_until_checking(jobs[0].id)
        service.process.terminate()
        assert service.process.wait(120) == 0
    assert statuses(tmp_path) == expected


@pytest.mark.slow
def test_a_killed_worker_is_replaced_and_a_job_that_keeps_killing_it_ends_as_an_error(tmp_path, write):
    with serving(tmp_path, lease_seconds=2, max_attempts=2) as service:
        service.client.register("double", write("reference.py", DOUBLE))
        deadly, other = service.client.submit_many("double", [write("slow.py", SLOW)] * 2, benchmark=False)
        for _ in range(2):
            service.wait_until_checking(deadly.id)
            os.kill(worker_of(service), signal.SIGKILL)
            wait_for(lambda: service.client.submission(deadly.id).status != "running", "its lease to run out")
        deadly, other = service.client.wait_many([deadly.id, other.id], timeout=120)
    assert (deadly.verdict, deadly.report.reason) == ("error", "its worker died or froze 2 times")
    assert other.verdict == "passed"


@pytest.mark.slow
def test_a_half_written_wake_up_does_no_lasting_harm(tmp_path, write):
    (messages := tmp_path / ".kernelgate" / "broker" / "messages").mkdir(parents=True)
    (messages / "0_cut-short.kernelgate-anywhere.msg").touch()
    with serving(tmp_path) as service:
        service.client.register("double", write("reference.py", DOUBLE))
        assert service.judge("double", write("right.py", RIGHT), benchmark=False).report.verdict == "passed"


@pytest.mark.slow
def test_without_an_admin_token_it_makes_one_and_keeps_it(tmp_path):
    tokens = []
    for _ in range(2):
        command = [KERNELGATE, "serve", "--port", "0", "--data-dir", tmp_path / "100% data"]
        with running(command, stdout=subprocess.PIPE, text=True) as process:
            link = next(re.search(r"http\S+", line)[0] for line in process.stdout if "sign in" in line)
            assert httpx.get(link, timeout=60).status_code == 303
        assert process.returncode == 0
        tokens.append(link.partition("token=")[2])
    assert tokens[0] == tokens[1]
    assert (tmp_path / "100% data" / "admin-token").stat().st_mode & 0o077 == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("KERNELGATE_DATABASE_URL", "mysql://x", "must look like postgresql://"),
        ("KERNELGATE_BROKER_URL", "amqp://x", "must start with redis://"),
        ("KERNELGATE_MEMORY_MB", "lots", "KERNELGATE_MEMORY_MB: "),
        ("KERNELGATE_SANDBOX_READ", ".", "which holds the data folder"),
    ],
)
def test_a_bad_setting_stops_it_with_the_cause(tmp_path, variable, value, words):
    command, environment = [KERNELGATE, "serve", "--port", "0"], os.environ | {variable: value}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (2, True, False)


@pytest.mark.slow
def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [KERNELGATE, "serve", "--port", str(taken.getsockname()[1])]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "Address already in use" in done.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize("consent", ["1", "yes"])
def test_a_worker_without_the_baseline_refuses_unless_told_otherwise(tmp_path, monkeypatch, consent):
    monkeypatch.setattr("kernelgate.sandbox.policy.BASELINE", ("a-layer-of-the-future",))
    with shared_judge(JudgeSettings()) as judge, pytest.raises(UsageError, match=r"of-the-future.*ALLOW_UNSANDBOXED"):
        require_isolation(ServiceSettings(data_dir=tmp_path), judge)
    monkeypatch.setenv("KERNELGATE_ALLOW_UNSANDBOXED", consent)
    with shared_judge(JudgeSettings()) as judge:
        require_isolation(ServiceSettings(data_dir=tmp_path), judge)


@pytest.mark.slow
@pytest.mark.parametrize(("visible", "chosen"), [(None, "1"), ("4, GPU-7f", "GPU-7f")])
def test_a_gpu_worker_sees_only_its_own_gpu(tmp_path, monkeypatch, visible, chosen):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with running([KERNELGATE, "worker", "--gpu", "1"], cwd=tmp_path) as worker:
        process = Path(f"/proc/{worker.pid}")
        wait_for(lambda: b"kernelgate_worker" in (process / "cmdline").read_bytes(), "the worker")
        given = wait_for((process / "environ").read_bytes, "its variables").decode().split("\0")
    assert {f"CUDA_VISIBLE_DEVICES={chosen}", "KERNELGATE_DEVICE=cuda"} <= set(given)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"), [(["serve", "--port", "0"], "can be guessed"), (["worker"], "takes only jobs from")]
)
def test_a_likely_slip_in_the_settings_is_the_first_thing_logged(tmp_path, arguments, words):
    options = {"cwd": tmp_path, "env": variables(admin_token="..."), "stderr": subprocess.PIPE, "text": True}
    with running([KERNELGATE, *arguments], **options) as process:
        assert words in process.stderr.readline()
