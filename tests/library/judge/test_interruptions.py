"""A job that is ended or disturbed from outside."""

import os
import signal

import pytest

from kernelgate.judge.runner import Runner
from tests.support.snippets import RIGHT, assert_passed, the_finding


def test_a_listener_can_end_a_call_that_hangs(verify):
    heard = []

    def progress(step):
        heard.append(step)
        if heard[-3:] == [step] * 3 and step.stage == "checking":
            raise InterruptedError

    with pytest.raises(InterruptedError):
        verify("import time\ndef kernel(x):\n    time.sleep(999)\n", progress=progress)
    assert_passed(verify(RIGHT))


def test_a_sandbox_that_is_killed_once_is_not_blamed(verify, monkeypatch):
    run, killed = Runner.run, []

    def kill_first(self, *arguments, **options):
        if not killed:
            killed.append(os.killpg(self._sandbox._group, signal.SIGKILL))
        return run(self, *arguments, **options)

    monkeypatch.setattr(Runner, "run", kill_first)
    assert_passed(verify(RIGHT))
    assert killed


def test_one_that_kills_itself_is(verify):
    assert the_finding(verify("import os\ndef kernel(x):\n    os.kill(os.getpid(), 9)\n")).kind == "crashed"
