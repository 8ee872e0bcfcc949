"""`kernelgate mcp`, driven by the SDK's own client."""

import contextlib
import json
import os
import subprocess
import threading
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from kernelgate import UsageError
from kernelgate.model.records import Leaderboard
from kernelgate.model.report import Finding, Progress, Report
from kernelgate_app.agents import tools
from kernelgate_app.agents.tools import build_server
from kernelgate_app.agents.wording import compact
from tests.support.chat import SQUARES
from tests.support.servers import KERNELGATE, free_port, running, wait_for
from tests.support.snippets import DOUBLE, RIGHT, WRONG

pytestmark = pytest.mark.xdist_group("service")


class Agent:
    """The asynchronous client, for tests that are not."""

    def __init__(self, portal, client):
        self.portal, self.client, self.notices = portal, client, []

    def start(self, tool, **arguments):
        async def note(progress, total, message):
            self.notices.append((progress, message))

        arguments = json.loads(json.dumps(arguments, default=str))
        return self.portal.start_task_soon(partial(self.client.call_tool, tool, arguments, progress_callback=note))

    def text(self, tool, *, is_error=False, **arguments):
        result = self.start(tool, **arguments).result(240)
        (content,) = result.content
        assert result.is_error == is_error, content.text
        return content.text

    def wait_for_stage(self, stage):
        wait_for(lambda: any(message.startswith(stage) for _, message in self.notices), stage)


@contextlib.contextmanager
def connected(server):
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        yield Agent(portal, client)


def command(environment):
    return StdioServerParameters(command=KERNELGATE, args=["mcp"], env=dict(environment))


@pytest.fixture(scope="module")
def agent(service, tmp_path_factory):
    with connected(
        command(service.environment | {"KERNELGATE_MCP_FOLDERS": str(tmp_path_factory.getbasetemp())})
    ) as agent:
        yield agent


@pytest.mark.slow
def test_it_offers_five_tools_and_teaches_the_format(agent):
    offered = {tool.name: tool for tool in agent.portal.call(agent.client.list_tools).tools}
    assert list(offered) == ["verify", "scaffold", "references", "submit", "leaderboard"]
    assert offered["verify"].input_schema["required"] == ["reference", "submission"]
    assert [name for name, tool in offered.items() if not tool.annotations.read_only_hint] == ["submit"]
    assert "forward_backward" in agent.client.instructions


@pytest.mark.slow
def test_verify_gives_findings_to_act_on(agent, write):
    agent.notices.clear()
    noisy = write("noisy.py", 'print(\'{"jsonrpc": "2.0"}\')\n' + WRONG)
    text = agent.text("verify", reference=write("reference.py", DOUBLE), submission=noisy, seed=7, benchmark=False)
    assert text.startswith("FAILED") and text.endswith('| {"jsonrpc": "2.0"}')
    for words in ("wrong_value", "smallest failing case  n=1", "pattern", f"{noisy} --seed 7"):
        assert words in text
    counts = [count for count, _ in agent.notices]
    assert counts and counts == sorted(set(counts))


@pytest.mark.slow
def test_submit_references_and_leaderboard_reach_the_server(agent, service, write):
    service.client.register("for-agents", write("reference.py", DOUBLE))
    service.client.wait_for_screening("for-agents", timeout=180)
    assert "for-agents@1  usable" in agent.text("references").splitlines()
    assert agent.text("leaderboard", reference="for-agents") == "for-agents@1\nnothing has passed yet"
    report = agent.text("submit", reference="for-agents", submission=write("right.py", RIGHT))
    assert report.startswith("PASSED  for-agents@1  right.py") and "speed-up" in report
    page, _, submission_id = report.splitlines()[-1].rpartition("/")
    assert page == f"{service.url}/submissions"
    (row,) = agent.text("leaderboard", reference="for-agents@1").splitlines()[1:]
    assert (row.split()[0], row.split()[-1]) == ("1", submission_id)


def test_a_leaderboard_shows_ties_and_what_was_interpreted():
    usual = {"submission_id": "1", "user": "u", "filename": "k.py", "bitwise": False, "created_at": 0}
    tied = usual | {"rank": 1, "tied": True, "speedup": {"value": 2, "low": 1.9, "high": 2.1}}
    entries = [tied, usual | {"rank": None, "speedup": None, "interpreted": True}]
    board = Leaderboard(name="double", version=1, hardware="cpu", all_hardware=["cpu"], entries=entries)
    _, first, last = tools._describe_board(board).splitlines()
    assert first.startswith("1 (tied)  2.00x") and last.startswith("-  interpreted")


def test_submit_says_when_no_worker_has_the_hardware(service, write, monkeypatch):
    monkeypatch.setattr(tools, "WORKER_WAIT_S", 0.1)
    for name in ("KERNELGATE_URL", "KERNELGATE_TOKEN"):
        monkeypatch.setenv(name, service.environment[name])
    kernel = write("right.py", RIGHT)
    monkeypatch.setenv("KERNELGATE_MCP_FOLDERS", str(kernel.parent))
    with connected(build_server()) as agent:
        text = agent.text("submit", is_error=True, reference="double", submission=kernel, hardware="for-no-agent")
    (waiting,) = service.client.submissions(hardware="for-no-agent")
    service.client.cancel(waiting.id)
    assert waiting.id in text and "no worker on for-no-agent is alive" in text


def test_a_registered_reference_can_be_read(agent, service):
    assert agent.text("references", reference="double") == f"# double@1: reference.py\nimport torch\n{DOUBLE}"


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("verify", {"reference": "missing.py", "submission": "b.py"}, "cannot read missing.py"),
        ("verify", {"reference": "a.py", "submission": "b.py", "timeout": 0}, "timeout: Input should be greater"),
        ("verify", {"reference": "a.py", "submission": "b.py", "equivalance": "bitwise"}, "no argument equivalance"),
        ("verify", {"reference": "a.py"}, "submission"),
        ("verify", {"reference": "a.py", "submission": "b.py", "references": "nowhere"}, "nowhere is neither a folder"),
        ("references", {"reference": "nothing-like-it"}, "no reference is named"),
        ("scaffold", {"reference": "missing.py"}, "cannot read missing.py"),
        ("submit", {"reference": "double", "submission": "missing.py"}, "outside the folders that may be uploaded"),
        ("leaderboard", {"reference": "nothing-like-it"}, "no reference is named"),
    ],
)
def test_errors_name_their_cause(agent, tool, arguments, words):
    assert words in agent.text(tool, is_error=True, **arguments)


def test_an_agent_cannot_send_the_token_to_another_server(agent, service):
    paths = {"reference": "missing.py", "submission": "b.py"}
    other = f"http://127.0.0.1:{free_port()}"
    assert "give a folder, or the server" in agent.text("verify", is_error=True, references=other, **paths)
    assert "cannot read missing.py" in agent.text("verify", is_error=True, references=service.url, **paths)


@pytest.mark.slow
def test_an_outage_and_a_crash_are_tool_errors(monkeypatch):
    monkeypatch.setenv("KERNELGATE_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setattr("kernelgate.local.verify", lambda *_, **__: 1 / 0)
    with connected(build_server()) as agent:
        assert "cannot reach" in agent.text("references", is_error=True)
        assert "ZeroDivisionError" in agent.text("verify", is_error=True, reference="a.py", submission="b.py")


def test_a_long_call_blocks_nothing_and_stops_when_cancelled(monkeypatch):
    stopped = threading.Event()

    def endless(*_, progress, **__):
        try:
            wait_for(lambda: progress(Progress(stage="checking", done=1, total=9)), "the cancellation")
        finally:
            stopped.set()

    monkeypatch.setattr("kernelgate.local.verify", endless)
    with connected(build_server()) as agent:
        call = agent.start("verify", reference="a.py", submission="b.py")
        agent.wait_for_stage("checking 1/9")
        assert agent.portal.call(agent.client.list_tools).tools and not call.done()
        call.cancel()
        assert stopped.wait(60)


def test_a_submission_cannot_flood_the_agent():
    finding = Finding(kind="raised", message="line\n" * 4000 + "the cause", patterns=["p" * 9000] * 50)
    names = {"reference": "a.py", "submission": "b.py", "replay": "the command"}
    text = compact(Report(verdict="failed", seed=1, findings=[finding], log=("x" * 300 + "\n") * 50, **names))
    assert len(text) < 8200 and text.startswith("FAILED") and "the command" in text


@pytest.mark.slow
def test_the_scaffold_passes_after_a_cancelled_call(agent, write, tmp_path):
    reference = write("squares.py", SQUARES)
    agent.notices.clear()
    slow = write("slow.py", "import time\ndef kernel(x):\n    time.sleep(3)\n    return x * 2\n")
    call = agent.start("verify", reference=write("reference.py", DOUBLE), submission=slow, timeout=3000)
    agent.wait_for_stage("checking")
    call.cancel()
    (step := tmp_path / "step.py").write_text(agent.text("scaffold", reference=reference))
    assert "def forward_backward" in step.read_text()
    assert agent.text("verify", reference=reference, submission=step, benchmark=False).startswith("PASSED")


@pytest.mark.slow
def test_standard_output_holds_only_the_protocol_and_the_end_of_input_ends_it(write):
    client = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "tests", "version": "1"}}
    noisy = write("noisy.py", "import os\nos.write(1, b'noise\\n')\n" + RIGHT)
    paths = {"reference": str(write("reference.py", DOUBLE)), "submission": str(noisy)}
    call = {"name": "verify", "arguments": paths | {"benchmark": False}, "_meta": {"progressToken": "mine"}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"KERNELGATE_URL": f"http://127.0.0.1:{free_port()}"}
    with running([KERNELGATE, "mcp"], env=environment, **pipes) as process:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0"} | message), file=process.stdin, flush=True)

        send(id=1, method="initialize", params=client)
        messages = [json.loads(process.stdout.readline())]
        send(method="notifications/initialized")
        send(id=2, method="tools/call", params=call)
        while messages[-1].get("id") != 2:
            messages.append(json.loads(process.stdout.readline()))
        assert (process.communicate(timeout=60)[0], process.returncode) == ("", 0)
    assert {message["method"] for message in messages[1:-1]} == {"notifications/progress"}
    assert messages[-1]["result"]["content"][0]["text"].startswith("PASSED")


def test_only_files_of_the_project_may_be_uploaded(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELGATE_MCP_FOLDERS", str(tmp_path / "project"))
    tools._require_own_folder(str(tmp_path / "project/kernel.py"))
    for path in ("elsewhere.py", "project/../elsewhere.py", "project/.env"):
        with pytest.raises(UsageError, match="KERNELGATE_MCP_FOLDERS"):
            tools._require_own_folder(str(tmp_path / path))


def test_no_code_runs_without_the_sandbox(write, monkeypatch):
    monkeypatch.setattr("kernelgate.judge.pipeline.missing_layers", lambda environment: ["landlock"])
    reference = write("reference.py", DOUBLE)
    with connected(build_server()) as agent:
        assert "cannot apply landlock" in agent.text("scaffold", is_error=True, reference=reference)
        assert "landlock" in agent.text("verify", is_error=True, reference=reference, submission=write("k.py", RIGHT))
