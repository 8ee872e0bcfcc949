"""The judge's handle on a process that runs a submission, or the reference as a baseline, within a budget of time."""

import math
import time
from typing import Any, TypeVar

from kernelgate.formats.source import Source
from kernelgate.hosts.messages import Call, Entry, Outcome, ProblemError
from kernelgate.judging.reference import blame_reference
from kernelgate.sandbox.forkserver import ForkServer
from kernelgate.sandbox.process import Sandbox

STALLED_S = 5.0
Reply = TypeVar("Reply")


class Runner:
    """Its methods raise `ProblemError` for what goes wrong in the process."""

    _host, _loader = "runner", "load"

    def __init__(self, server: ForkServer, source: Source, limit_s: float, **load: Any) -> None:
        self._server, self._source, self._load = server, source, load
        self.limit_s = limit_s
        self.spent_s = 0.0
        self.load_s = 0.0
        self.longest_call_s = 0.0
        self.isolation: list[str] = []
        self._sandbox: Sandbox | None = None
        self._first_log = ""
        self._call_started = 0.0

    def start(self) -> Entry:
        """Also after a crash, or to forget earlier calls."""
        self._spawn()
        before = self.spent_s
        entry = self._call(self._loader, Entry, **self._load)
        self.load_s = self.spent_s - before
        return entry

    def _spawn(self) -> None:
        self.close()
        self._first_log = self.log
        self._sandbox = self._server.spawn(self._host, self._source)
        self.isolation = self._sandbox.isolation

    @property
    def alive(self) -> bool:
        return self._sandbox is not None and self._sandbox.alive

    @property
    def log(self) -> str:
        """Of the first process: later ones only repeat parts of its work."""
        return self._first_log or (self._sandbox.log if self._sandbox else "")

    @property
    def has_interpreted(self) -> bool:
        return self._sandbox is not None and self._sandbox.last_progress > -math.inf

    @property
    def is_interpreting(self) -> bool:
        """Whether Triton's interpreter is in use, and the present call has not gone quiet."""
        if self._sandbox is None or not self.has_interpreted:
            return False
        quiet_s = time.monotonic() - max(self._sandbox.last_progress, self._call_started)
        return quiet_s < min(STALLED_S, self.limit_s / 2)

    def run(self, call: Call, turn: int, budget: int, *, poison: bool = True) -> Outcome:
        before = self.spent_s
        outcome = self._call("run", Outcome, call=call, turn=turn, budget=budget, poison=poison)
        self.longest_call_s = max(self.longest_call_s, self.spent_s - before)
        return outcome

    def time_batch(self, calls: list[Call], checked: int, *, recycle: bool) -> tuple[float, Outcome]:
        """The batch's time by our own clock, and one of its results. The process is stopped between batches."""
        assert self._sandbox is not None
        self._sandbox.resume()
        self._call("stage", type(None), calls=calls, recycle=recycle)
        started = time.perf_counter()
        self._call("go", type(None))
        elapsed = time.perf_counter() - started
        outcome = self._call("collect", Outcome, index=checked)
        self._sandbox.pause()
        return elapsed, outcome

    def pause(self) -> None:
        if self._sandbox is not None:
            self._sandbox.pause()

    def close(self) -> None:
        if self._sandbox is not None:
            self._sandbox.close()

    def _call(self, method: str, reply: type[Reply], **arguments: Any) -> Reply:
        assert self._sandbox is not None
        self._call_started = time.monotonic()
        try:
            return self._sandbox.call(method, reply, self.limit_s - self.spent_s, **arguments)
        finally:
            self.spent_s += time.monotonic() - self._call_started


class Baseline(Runner):
    """The reference, run just as a submission is. What goes wrong here is never the submission's fault."""

    _loader = "load_baseline"

    def _call(self, method: str, reply: type[Reply], **arguments: Any) -> Reply:
        try:
            return super()._call(method, reply, **arguments)
        except ProblemError as error:
            raise blame_reference(error.problem, ", while it was timed") from None
