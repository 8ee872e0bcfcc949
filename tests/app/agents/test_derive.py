import errno
import os
import re
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from types import SimpleNamespace

import pytest

from kernelgate import Report, ServiceError, UsageError
from kernelgate.formats.answers import NoCodeError, code_in
from kernelgate.model.report import Finding, Speedup
from kernelgate_app.agents import endpoint
from kernelgate_app.cli.main import main
from tests.support.chat import DRIP, DROP, HANG, SQUARES, Answer, chatting, refuses, says, writes
from tests.support.servers import KERNELGATE, free_port, running, wait_for
from tests.support.snippets import DOUBLE, RIGHT, WRONG, triton_double

KEY = "sk-of-the-tests"
SCAFFOLD = "def kernel(x):\n    return x * 2\n"


@pytest.fixture
def chat():
    with chatting() as chat:
        yield chat


@pytest.fixture
def pauses(monkeypatch):
    pauses = []
    monkeypatch.setattr(endpoint, "time", SimpleNamespace(sleep=pauses.append, monotonic=endpoint.time.monotonic))
    return pauses


@pytest.fixture
def ask(chat, pauses):
    def ask(*script, url=chat.url, max_tokens=None, **settings):
        chat.script[:] = script
        client = endpoint.Endpoint(url, "m", endpoint.EndpointSettings(model_key=KEY, **settings), max_tokens, print)
        return client.complete([{"role": "user", "content": "hello"}]).text

    return ask


@pytest.fixture
def derive(chat, pauses, write, tmp_path, monkeypatch, capsys):
    """Runs the command in this process, whose fork server is warm, with a fixed scaffold."""

    def derive(*script, flags=(), rounds=None, reference=DOUBLE, scaffold=SCAFFOLD):
        def fixed_scaffold(reference, *, progress):
            if scaffold is None:
                raise UsageError("its loop depends on a size")
            return scaffold

        chat.script[:] = script
        write("reference.py", reference)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("KERNELGATE_MODEL_KEY", KEY)
        monkeypatch.setattr("kernelgate.judge.scaffolding.scaffold", fixed_scaffold)
        usual = ["--base-url", chat.url, "--model", "m", "--rounds", str(rounds or len(script) or 1)]
        monkeypatch.setattr(sys, "argv", ["kernelgate", "derive", "reference.py", *usual, *flags])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        assert KEY not in out + err
        path = tmp_path / "derived.py"
        return SimpleNamespace(status=ending.value.code, out=out, err=err, kept=path.exists() and path.read_text())

    return derive


def timed(low, high):
    return f"{RIGHT}# between {low} and {high}\n"


@pytest.fixture
def scripted_judge(monkeypatch):
    """Real clocks would make the ranking flaky. Here, code states its own interval."""

    def verify(reference, path, **_):
        report = Report(verdict="passed", reference=reference, submission=str(path), seed=1)
        if interval := re.search(r"between (\S+) and (\S+)", code := path.read_text()):
            low, high = map(float, interval.groups())
            report.speedup = Speedup(value=(low + high) / 2, low=low, high=high)
        if WRONG in code:
            report.verdict, report.findings = "failed", [Finding(kind="wrong_value", message="it is 3")]
        if "break the service" in code:
            report.verdict, report.at_fault, report.reason = "error", "service", "no sandbox"
        return report

    monkeypatch.setattr("kernelgate.local.verify", verify)


@pytest.mark.slow
def test_findings_go_back_until_a_reply_passes(derive, chat, pauses):
    raises = "def kernel(x):\n    return x.no_such_method()\n"
    limited = refuses(429, headers={"Retry-After": "7"})
    script = writes(WRONG), says("I would fuse it."), limited, writes(raises), writes(RIGHT)
    run = derive(*script, flags=["--no-bench"], rounds=8)
    assert (run.status, run.kept, pauses) == (0, RIGHT, [7])
    assert run.out.startswith("PASSED  reference.py  derived.py") and "best version: round 4" in run.out
    assert "round 1: failed, wrong_value: " in run.err
    first, after_wrong, after_prose, _, after_raising = chat.prompts
    assert "DOMAIN" in first and SCAFFOLD in first
    assert WRONG in after_wrong and "smallest failing case  n=1" in after_wrong
    assert "round 2: the reply held no code" in after_prose
    assert "line 2 is: return x.no_such_method()" in after_raising
    assert "@kernelgate.fusion(reference=" in chat.requests[0]["messages"][0]["content"]
    assert {request["authorization"] for request in chat.requests} == {f"Bearer {KEY}"}


@pytest.mark.usefixtures("scripted_judge")
class TestTheLoop:
    def test_only_a_measurable_gain_replaces_the_best(self, derive, chat):
        replies = timed(2, 2.2), timed(2.1, 2.9), timed(2.201, 2.202), timed(1.4, 1.5), RIGHT, WRONG + timed(9, 9)
        run = derive(*map(writes, replies), scaffold=timed(0.9, 1.1))
        assert (run.status, run.kept) == (0, timed(2, 2.2))
        assert re.findall(r"not kept: (\w+)", run.err) == ["not", "not", "slower", "without"]
        assert "Triton cannot be timed" in chat.prompts[0]

    def test_without_benchmarks_the_first_new_pass_ends_it(self, derive, chat):
        reference = DOUBLE.replace('BENCHMARKS = [{"n": 256}]', "")
        run = derive(writes(SCAFFOLD), writes(RIGHT), rounds=5, reference=reference)
        assert (run.status, run.kept, len(chat.requests)) == (0, RIGHT, 2)
        assert "round 1: the same code as the scaffold" in chat.prompts[1]

    @pytest.mark.parametrize("scaffold", [None, WRONG + "# a start\n"])
    def test_nothing_is_written_until_something_passes(self, derive, scaffold):
        run = derive(writes(WRONG), says(f"```python\n{RIGHT}", "length"), scaffold=scaffold)
        assert (run.status, run.kept, run.out) == (1, False, "")
        assert "round 2: the reply was cut off" in run.err
        assert ("its loop depends on a size" in run.err) == (scaffold is None)

    def test_the_prompt_does_not_grow(self, derive, chat):
        derive(*(writes(f"{WRONG}# {number:02}\n") for number in range(30)))
        assert len(chat.prompts[21]) == len(chat.prompts[29])

    def test_a_refused_prompt_is_shortened(self, derive, chat):
        too_long = refuses(400, "the context holds 2048 tokens")
        run = derive(writes(WRONG), too_long, too_long, writes(timed(2, 3)), rounds=2)
        assert (run.status, run.kept) == (0, timed(2, 3))
        parts = [(SCAFFOLD in prompt, WRONG in prompt, "DOMAIN" in prompt) for prompt in chat.prompts[1:]]
        assert parts == [(True, True, True), (False, True, True), (False, False, True)]

    @pytest.mark.parametrize(
        ("ending", "status", "words"),
        [
            ([refuses(401, f"{KEY} is wrong")], 2, "401: [key] is wrong; check KERNELGATE_MODEL_KEY"),
            ([refuses(400, "too long")] * 2, 2, "400: too long"),
            ([refuses(503, "busy")] * 6, 3, "gave up after 6 tries"),
            ([writes(RIGHT + "# break the service\n")], 3, "could not verify: no sandbox"),
        ],
    )
    def test_an_error_keeps_the_best_so_far(self, derive, ending, status, words):
        run = derive(writes(timed(2, 3)), *ending)
        assert (run.status, run.kept) == (status, timed(2, 3))
        assert words in run.err and "derived.py holds the best so far (round 1" in run.err

    def test_an_existing_file_is_the_one_to_beat_and_is_backed_up(self, derive, tmp_path):
        (path := tmp_path / "derived.py").write_text(timed(2, 3))
        path.chmod(0o640)
        assert derive(writes(timed(1, 1.5))).kept == timed(2, 3)
        assert derive(writes(timed(4, 5)), writes(timed(6, 7))).kept == timed(6, 7)
        assert sorted(each.name for each in tmp_path.iterdir()) == ["derived.py", "derived.py.~1~", "reference.py"]
        assert ((tmp_path / "derived.py.~1~").read_text(), path.stat().st_mode & 0o777) == (timed(2, 3), 0o640)

    def test_an_existing_file_that_fails_is_left_alone(self, derive, chat, tmp_path):
        (tmp_path / "derived.py").write_text(WRONG)
        run = derive(writes(RIGHT))
        assert (run.status, run.kept, chat.requests) == (2, WRONG, [])

    def test_a_full_disk_loses_neither_version(self, derive, tmp_path, monkeypatch):
        def fail(_):
            raise OSError(errno.ENOSPC, "No space left on device")

        (tmp_path / "derived.py").write_text(timed(1, 2))
        monkeypatch.setattr(os, "fsync", fail)
        run = derive(writes(timed(3, 4)))
        assert (run.status, run.kept, run.out, list(tmp_path.glob(".k*"))) == (3, timed(1, 2), timed(3, 4), [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"reference": "x = 1"}, "is unusable: it does not define"),
        ({"flags": ["--output", "reference.py"]}, "would change the reference"),
        ({"flags": ["--output", "nowhere/out.py"]}, "cannot use nowhere/out.py"),
        ({"flags": ["--output", "."]}, "not a regular file"),
        ({"flags": ["--base-url", "127.0.0.1/v1"]}, "starts with http://"),
        ({"flags": ["--base-url", f"http://me:{KEY}@127.0.0.1/v1"]}, "no user or password"),
    ],
)
def test_bad_usage_costs_no_request(derive, chat, options, words):
    run = derive(**options)
    assert (run.status, run.kept, chat.requests, words in run.err) == (2, False, [], True)


@pytest.mark.slow
@pytest.mark.usefixtures("scripted_judge")
def test_a_models_code_runs_unsandboxed_only_by_consent(derive, monkeypatch):
    monkeypatch.setattr("kernelgate.judge.pipeline.missing_layers", lambda _: ["landlock"])
    refused = derive(writes(RIGHT))
    assert (refused.status, "cannot apply landlock" in refused.err) == (2, True)
    monkeypatch.setenv("KERNELGATE_ALLOW_UNSANDBOXED", "1")
    assert derive(writes(RIGHT)).status == 0


def test_passing_faults_are_tried_again(ask, pauses):
    later = {"Retry-After": format_datetime(datetime.now(UTC) + timedelta(seconds=200), usegmt=True)}
    faults = Answer(200, "<html>"), Answer(200, {"choices": []}), DROP, Answer(502, "", {"Retry-After": "soon"})
    assert ask(*faults, refuses(429, headers=later), says([{"type": "text", "text": "hi"}])) == "hi"
    assert pauses[:4] == [2, 4, 8, 16] and 32 < pauses[4] <= 200


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ([refuses(429, headers={"Retry-After": "3600"})], "a pause of 3600 s"),
        ([refuses(404, "no model\x1b[2J")], r"no model\ufffd\[2J; check --model"),
        ([Answer(200, {"error": {"message": "provider down"}})] * 3, "no chat completion, but provider down"),
        ([says("x" * endpoint.MAX_RESPONSE_BYTES)] * 2, "more than 4 MiB"),
        ([Answer(307, "", {"Location": "/elsewhere"})], "redirects are not followed"),
    ],
)
def test_lasting_faults_name_their_cause(ask, chat, script, words):
    with pytest.raises((ServiceError, UsageError), match=words):
        ask(*script)
    assert len(chat.requests) == len(script)


@pytest.mark.parametrize("answer", [HANG, DRIP])
def test_a_slow_endpoint_runs_out_of_time(ask, answer):
    with pytest.raises(ServiceError, match=r"after 2 tries.*KERNELGATE_MODEL_TIMEOUT"):
        ask(answer, answer, model_timeout=0.1)


def test_a_wrong_address_is_not_tried_again(ask, pauses):
    with pytest.raises(ServiceError, match=r"^cannot reach") as error:
        ask(url=f"http://127.0.0.1:{free_port()}/v1?key=hidden")
    assert (pauses, "hidden" in str(error.value)) == ([], False)


def test_the_token_limit_takes_the_name_that_the_endpoint_wants(ask, chat):
    other_name = refuses(400, code="unsupported_parameter", param="max_tokens")
    assert ask(other_name, says("hi"), url=f"{chat.url}/?api-version=1", max_tokens=50) == "hi"
    limits = [(each.get("max_tokens"), each.get("max_completion_tokens")) for each in chat.requests]
    assert (limits, chat.requests[0]["path"]) == ([(50, None), (None, 50)], "/v1/chat/completions?api-version=1")


@pytest.mark.parametrize(
    ("text", "cut_off"),
    [
        (RIGHT, False),
        (f"```python\n{RIGHT}", False),
        (f"```py\n{RIGHT}```\nIt works becau", True),
        (f"Before:\n```\n{WRONG}```\nAfter:\n```python\n{RIGHT}```\nRun:\n```\nprint(kernel(x))\n```", False),
        (f"<think>\n```python\n{WRONG}\n</think>\n```python\n{RIGHT}```".replace("\n", "\r\n"), False),
        ("1. Write:\n   ```python\n   def kernel(x):\n       return x + x\n   ```", False),
    ],
)
def test_the_code_is_found_in_a_reply(text, cut_off):
    assert code_in(text, cut_off=cut_off) == RIGHT


@pytest.mark.parametrize(
    ("text", "cut_off", "words"),
    [
        ("", False, "no code"),
        (f"<think>\n```python\n{RIGHT}```", True, "cut off"),
        (RIGHT + "#" * 200_000, False, "longer than"),
    ],
    ids=["empty", "still thinking", "huge"],
)
def test_a_reply_without_usable_code_is_explained(text, cut_off, words):
    with pytest.raises(NoCodeError, match=words):
        code_in(text, cut_off=cut_off)


@pytest.mark.slow
def test_interpreted_triton_passes_but_cannot_win_on_time(derive):
    body = ["tl.store(y_ptr + at, tl.load(x_ptr + at, mask=live) * 2, mask=live)"]
    run = derive(writes("import torch, triton, triton.language as tl\n" + triton_double(body)))
    assert (run.status, run.kept, "speed-up" in run.out) == (0, SCAFFOLD, True)
    assert "round 1: passed, not timed; not kept" in run.err


@pytest.mark.slow
def test_a_kernel_that_cannot_be_followed_is_mended_with_a_fusion(derive, chat):
    bits = "bits = tl.load(x_ptr + at, mask=live).to(tl.int32, bitcast=True)"
    body = [bits, "tl.store(y_ptr + at, bits.to(tl.float32, bitcast=True) * 2, mask=live)"]
    bare = "import kernelgate, torch, triton, triton.language as tl\n" + triton_double(body)

    def declared(meaning):
        declaration = f"def plain(x):\n    return {meaning}\n\n@kernelgate.fusion(reference=plain)\ndef fused(x):"
        return bare.replace("def kernel(x):", declaration) + "\ndef kernel(x):\n    return fused(x)\n"

    replies = bare, declared("x.no_such_method()"), declared("x + x")
    run = derive(*map(writes, replies), flags=["--no-bench", "--equivalence", "structural"])
    assert (run.status, run.kept, "structural holds" in run.out) == (0, replies[-1], True), run.err
    assert 'judged with EQUIVALENCE = "structural"' in chat.prompts[0]
    assert "fusion" in chat.prompts[1] and "no_such_method" in chat.prompts[2].rpartition("```")[2]


@pytest.mark.slow
def test_ctrl_c_leaves_the_real_scaffold(chat, write, tmp_path):
    chat.script[:] = [HANG]
    reference = write("reference.py", SQUARES)
    command = [KERNELGATE, "derive", reference, "--base-url", chat.url, "--model", "m"]
    # A shell's background job ignores SIGINT, and its children inherit that.
    options = {"stderr": subprocess.PIPE, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with running(command, cwd=tmp_path, text=True, **options) as process:
        wait_for(lambda: chat.requests or process.poll() is not None, "the first request", seconds=240)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    assert (process.returncode, "best so far (the scaffold: passed" in errors) == (130, True), errors
    kept = (tmp_path / "derived.py").read_text()
    assert "def forward_backward" in kept and kept in chat.prompts[0]
    assert chat.requests[0]["authorization"] is None


def test_a_reply_that_was_broken_off_is_asked_for_again(ask):
    assert ask(says("half a fi", "error"), says("whole")) == "whole"


def test_what_waiting_cannot_mend_is_not_repeated(ask, chat, pauses):
    with pytest.raises(ServiceError, match="429"):
        ask(refuses(429, code="insufficient_quota"), says("unasked"))
    assert pauses == []
    client = endpoint.Endpoint(chat.url, "m", endpoint.EndpointSettings(), None, print)
    chat.script[:] = [says("", "length")] * 2
    client.complete([])
    with pytest.raises(UsageError, match="raise --max-tokens"):
        client.complete([])


def test_further_fields_are_sent(ask, chat):
    ask(says("yes"), model_extra_body='{"reasoning_effort": "high"}')
    assert chat.requests[0]["reasoning_effort"] == "high"


def test_plain_http_is_for_loopback_alone():
    with pytest.raises(UsageError, match="in the clear"):
        endpoint._completions_url("http://models.invalid/v1", allow_http=False)
