"""The judge's handle on a process that runs a submission, or the reference as a baseline, within a budget of time."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from kernelgate.formats.source import Source
from kernelgate.judge.endings import Skipped
from kernelgate.judge.reference import blame_reference
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.report import Clock
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call
from kernelgate.protocol.faults import Activity, FaultError
from kernelgate.protocol.message import Reply, Request
from kernelgate.protocol.replies import Entry, Outcome
from kernelgate.sandbox.forkserver import ForkServer
from kernelgate.sandbox.process import Sandbox
from kernelgate.sandbox.ranks import Ranks

STALLED_S, LONGEST_COMPILATION_S = 5.0, 60.0
_GO = requests.Go()  # made once, since making it would be timed


@dataclass(frozen=True)
class Batch:
    """Seconds for each call of one timed batch."""

    clock: Clock  # the process's own
    judged_s: float  # by the judge's clock
    whole_s: float  # also by the judge's, from sending the inputs to holding a result
    forward_s: float  # by the process's own
    backward_s: float

    @property
    def claimed_s(self) -> float:
        return self.forward_s + self.backward_s


class Runner:
    """Its methods raise `ProblemError` for what goes wrong in the process."""

    guest = "runner"

    def __init__(
        self,
        server: ForkServer,
        source: Source,
        limit_s: float,
        load: Request[Any],
        compile_server: Callable[[], ForkServer] | None = None,
        ranks: int = 0,
    ) -> None:
        self._server, self._source, self._load, self._compile_server = server, source, load, compile_server
        self.ranks = ranks  # 0 for a submission that is not sharded
        self._other: Sandbox | Ranks | None = None  # of its two processes, the one that is not in use
        self.is_compiled = False
        self.budget_s = self.limit_s = limit_s  # shrinking lowers the limit
        self.spent_s = 0.0
        self.load_s = 0.0
        self.longest_call_s = 0.0
        self.isolation: list[str] = []
        self._sandbox: Sandbox | Ranks | None = None
        self._first_log = ""
        self._call_started = 0.0
        self._is_paused = False

    def start(self) -> Entry:
        """Also after a crash, or to forget earlier calls."""
        self._spawn()
        before = self.spent_s
        entry: Entry = self.ask(self._load)
        self.load_s = self.spent_s - before
        return entry

    def with_source(self, source: Source) -> "Runner":
        """Another process, not yet started, with the time that this one has left."""
        return Runner(self._server, source, self.budget_s - self.spent_s, self._load, self._compile_server, self.ranks)

    @contextlib.contextmanager
    def compiled(self, wanted: bool = True) -> Iterator[None]:
        """Meanwhile, requests go to a second process, in which Triton is compiled. It starts when it is needed."""
        is_swapped = wanted and not self.is_compiled and self._compile_server is not None
        if is_swapped:
            self._swap()
        try:
            yield
        finally:
            if is_swapped:
                self._swap()

    def _swap(self) -> None:
        self._sandbox, self._other, self.is_compiled = self._other, self._sandbox, not self.is_compiled

    def _spawn(self) -> None:
        self.close()
        self._first_log = self.log
        self._sandbox = self._spawned(self._server, self.guest)
        self.isolation = self._sandbox.isolation

    def _spawned(self, server: ForkServer, guest: str) -> Sandbox | Ranks:
        return server.spawn_ranks(guest, self._source, self.ranks) if self.ranks else server.spawn(guest, self._source)

    @property
    def replies(self) -> list[Any]:
        """Each rank's, to the last request."""
        return self._sandbox.replies if isinstance(self._sandbox, Ranks) else []

    def _start_compiled(self) -> None:
        """The submission has loaded once already, so only a compiler can find fault with that."""
        assert self._compile_server is not None
        self._sandbox = self._spawned(self._compile_server(), "compiler")
        try:
            self.ask(self._load)
        except FaultError as error:
            self._sandbox.close()
            if error.fault.kind == FindingKind.COMPILE_ERROR:
                raise
            raise FaultError(Reason.NOT_EMULATED, f"it does not load for compiling: {error.fault.sentence}") from None

    @property
    def alive(self) -> bool:
        return self._sandbox is not None and self._sandbox.alive

    @property
    def log(self) -> str:
        """Of the first process: later ones only repeat parts of its work."""
        return self._first_log or (self._sandbox.log if self._sandbox else "")

    @property
    def has_interpreted(self) -> bool:
        return self._sandbox is not None and "interpreting" in self._sandbox.last_progress

    @property
    def activity(self) -> Activity | None:
        """What was taking the time, unless the present call has gone quiet."""
        last = self._sandbox.last_progress if self._sandbox else {}
        now = time.monotonic()
        if self.has_interpreted and now - max(last["interpreting"], self._call_started) < min(
            STALLED_S, self.limit_s / 2
        ):
            return "interpreting"
        is_compiling = now - last.get("compiling", -math.inf) < min(LONGEST_COMPILATION_S, self.limit_s / 2)
        return "compiling" if is_compiling else None

    @property
    def building_s(self) -> float:
        return self._sandbox.building_s if self._sandbox else 0.0

    @property
    def has_compiled(self) -> bool:
        return self._sandbox is not None and "compiling" in self._sandbox.last_progress

    def run(
        self,
        call: Call,
        turn: int,
        budget: int,
        *,
        poison: bool = True,
        continues: bool = False,
        may_sample: bool = False,
    ) -> Outcome:
        before = self.spent_s
        request = requests.Run(call=call, turn=turn, budget=budget, poison=poison, continues=continues)
        request.may_sample = self.is_compiled and may_sample
        outcome = self.ask(request)
        self.longest_call_s = max(self.longest_call_s, self.spent_s - before)
        return outcome

    def forget_compiled(self) -> None:
        if self.has_compiled:
            self.ask(requests.ForgetCompiled())

    def time_batch(self, stage: requests.Stage, checked: int) -> tuple[Batch, Outcome]:
        """The batch's times, and one of its results. The process is stopped between batches."""
        sent = time.perf_counter()
        self.ask(stage)
        started = time.perf_counter()
        self.ask(_GO)
        stopped = time.perf_counter()
        outcome, laps = self.ask(requests.Collect(index=checked))
        times = stopped - started, time.perf_counter() - sent, laps.forward_s, laps.backward_s
        self.pause()
        return Batch(laps.clock, *(seconds / len(stage.calls) for seconds in times)), outcome

    def peak_bytes(self, request: requests.MeasureMemory) -> int | None:
        peak = self.ask(request)
        self.pause()
        return peak

    def pause(self) -> None:
        """Until the next call."""
        if self._sandbox is not None:
            self._sandbox.pause()
            self._is_paused = True

    def close(self) -> None:
        for sandbox in filter(None, (self._sandbox, self._other)):
            sandbox.close()

    def ask(self, request: Request[Reply], own_s: float | None = None) -> Reply:
        """With `own_s`, the request has that much time, and takes none of the submission's."""
        if self.is_compiled and not self.alive:
            self._start_compiled()
        sandbox = self._sandbox
        assert sandbox is not None
        if self._is_paused and not self.is_compiled:
            sandbox.resume()
            self._is_paused = False
        self._call_started, building_s = time.monotonic(), sandbox.building_s
        try:
            reply = sandbox.ask(request, self.limit_s - self.spent_s if own_s is None else own_s)
        finally:
            if own_s is None:
                self.spent_s += time.monotonic() - self._call_started - (sandbox.building_s - building_s)
        if isinstance(reply, Outcome):
            ranks = sandbox.exchange if isinstance(sandbox, Ranks) else None
            reply.others, reply.communication = self.replies[1:], ranks.communication if ranks else None
            reply.rounds_to_half = ranks is not None and ranks.rounds_to_half
        return reply


class Baseline(Runner):
    """The reference, run just as a submission is. What goes wrong here is never the submission's fault."""

    def ask(self, request: Request[Reply], own_s: float | None = None) -> Reply:
        try:
            return super().ask(request, own_s)
        except FaultError as error:
            if error.fault.is_a_limit:
                raise Skipped(f"the reference {error.fault.message}") from None
            raise blame_reference(error.fault, ", while it was timed") from None
