"""The judge's handle on one sandbox. Everything that comes out of it is untrusted."""

import contextlib
import json
import math
import os
import select
import shutil
import signal
import socket
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from pydantic import ValidationError

from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.errors import SandboxError
from kernelgate.protocol.builds import Build, Built
from kernelgate.protocol.collectives import Post
from kernelgate.protocol.faults import Activity, Fault, FaultError
from kernelgate.protocol.handles import Buffer
from kernelgate.protocol.message import Bytes, Reply, Request, adapter
from kernelgate.sandbox.channel import Channel, ChannelClosedError, GarbledMessageError
from kernelgate.sandbox.policy import Policy

LOG_END_BYTES = 8_000  # kept from the start of the output, and again from its end
_KEEPER_TIMEOUT_S = 30.0
_START_TIMEOUT_S = 120.0  # CUDA can be slow to start
_LAST_WORDS_S = 2.0
_HEARTBEAT_S = 1.0
BUILDING_S = 900.0  # for all that one sandbox asks to have compiled

Builder = Callable[[Build, float], Built]

# Called now and then during a long request. It may raise, to end the job.
heartbeat: ContextVar[Callable[[], None]] = ContextVar("heartbeat", default=lambda: None)
# Around a build, during which the process that asked for it stands still.
off_the_device: ContextVar[Callable[[], AbstractContextManager[object]]] = ContextVar(
    "off the device", default=contextlib.nullcontext
)


class Sandbox:
    def __init__(self, policy: Policy, request_fork: Callable[[list[int]], object], build: Builder | None) -> None:
        self._policy, self._build = policy, build
        self.building_s = 0.0  # which no request's timeout counts
        self._link, link = socket.socketpair()
        self._lifeline, lifeline = socket.socketpair()
        self._output, output = os.pipe()
        self._link.setblocking(False)
        self._lifeline.settimeout(_KEEPER_TIMEOUT_S)
        os.set_blocking(self._output, False)
        self._channel = Channel(self._link, policy.memory_bytes, self._wait)
        self._from_keeper = self._lifeline.makefile("rb")
        self._head, self._tail, self._log_bytes = b"", b"", 0
        self._output_open = True
        self._deadline = time.monotonic() + _START_TIMEOUT_S
        self._next_beat = math.inf
        self.last_progress: dict[str, float] = {}  # by activity
        self.alive = True
        try:
            try:
                request_fork([link.fileno(), output, lifeline.fileno()])
            finally:
                link.close()
                lifeline.close()
                os.close(output)
            self._group = json.loads(self._from_keeper.readline())["group"]
            # This message is sent before any uploaded code is loaded, so it can be believed.
            self.isolation: list[str] = self._channel.receive()["result"]
        except (OSError, ValueError, ChannelClosedError) as error:
            self.close()
            raise SandboxError(f"a sandbox did not start: {self.log.strip() or repr(error)}") from None

    def ask(self, request: Request[Reply], timeout_s: float) -> Reply:
        """Whatever goes wrong in there is a `FaultError`."""
        talk = self.converse(request, timeout_s)
        try:
            said = next(talk)
            while True:
                said = talk.send({"posts": []} if isinstance(said, int) else None)  # no other rank will come
        except StopIteration as finished:
            reply: Reply = finished.value
            return reply

    def converse(self, request: Request[Reply], timeout_s: float) -> Generator[Post | int | None, Any, Reply]:
        """It yields None once the request is sent. A rank then yields its posts, and the numbers that it waits for."""
        self._deadline, self._next_beat = time.monotonic() + timeout_s, time.monotonic() + _HEARTBEAT_S
        try:
            self._channel.send({"request": type(request).__name__, "fields": request})
            yield None
            while "post" in (message := self._answer()) or "wait" in message:
                if "post" in message:
                    yield Post.model_validate(message["post"])
                else:
                    self._channel.send((yield adapter(int).validate_python(message["wait"])))
            if "fault" in message:
                fault = Fault.model_validate(message["fault"])
                if fault.ended_process:
                    self.close()
                raise FaultError.of(fault)
            result: Reply = adapter(request.reply_type()).validate_python(message.get("result"))
            return result
        except TimeoutError:
            fault = Fault(kind=FindingKind.TIMEOUT, message="ran out of time")
        except ChannelClosedError:
            fault = self._ending()
        except (GarbledMessageError, ValidationError) as error:
            why = error if isinstance(error, GarbledMessageError) else "it has the wrong fields"
            fault = Fault(kind=FindingKind.CRASHED, message=f"sent the judge a message that cannot be read: {why}")
        self.close()
        raise FaultError.of(fault.model_copy(update={"ended_process": True}))

    def _answer(self) -> dict[str, Any]:
        """On the way there, it may say what takes the time, and ask for memory to share or code to be built."""
        room = self._policy.memory_bytes
        while True:
            message = self._channel.receive(sealed=True)
            if "progress" in message:
                self.last_progress[adapter(Activity).validate_python(message["progress"])] = time.monotonic()
            elif "allocate" in message:
                room -= (nbytes := adapter(Bytes).validate_python(message["allocate"]))
                self._channel.send({"buffer": Buffer.create(nbytes) if room >= 0 else None})
            elif "build" in message and self._build is not None:
                started = time.monotonic()
                self.pause()
                with off_the_device.get()():
                    built = self._build(adapter(Build).validate_python(message["build"]), BUILDING_S - self.building_s)
                    ended = time.monotonic()
                self.resume()
                taken_s = min(ended - started, BUILDING_S - self.building_s) + time.monotonic() - ended
                self.building_s, self._deadline = self.building_s + taken_s, self._deadline + taken_s
                self._channel.send({"built": built})
            else:
                return message
            if time.monotonic() > self._deadline:
                raise TimeoutError

    @property
    def is_waiting(self) -> bool:
        """Between requests it sends nothing, so a channel that can be read has been closed."""
        poller = select.poll()
        if self.alive:
            poller.register(self._link, select.POLLIN)
        return self.alive and not poller.poll(0)

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    @property
    def log(self) -> str:
        self._drain()
        omitted = self._log_bytes - len(self._head) - len(self._tail)
        gap = f"\n[{omitted} bytes left out]\n".encode() if omitted else b""
        return (self._head + gap + self._tail).decode(errors="replace").replace(f"{self._policy.source}/", "")

    def close(self) -> None:
        """Returns once the keeper has ended every process of the job."""
        if not self.alive:
            return
        self.alive = False
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)
            self._lifeline.settimeout(_KEEPER_TIMEOUT_S)
            while self._lifeline.recv(4096):
                pass
        self._drain()
        self._output_open = False
        os.close(self._output)
        for end in (self._from_keeper, self._lifeline, self._link):
            end.close()
        shutil.rmtree(self._policy.folder, ignore_errors=True)

    def _signal(self, number: int) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._group, number)

    def _ending(self) -> Fault:
        self._lifeline.settimeout(_LAST_WORDS_S)
        try:
            line = self._from_keeper.readline()
        except OSError:
            return Fault(kind=FindingKind.CRASHED, message="closed its channel to the judge")
        if not line:
            return Fault(kind=Reason.SERVICE_FAULT, message="lost the process that supervised it")
        ending = json.loads(line)
        return Fault(kind=ending["kind"], message=ending["how"])

    def _wait(self, writing: bool) -> None:
        poller = select.poll()
        poller.register(self._link, select.POLLOUT if writing else select.POLLIN)
        if self._output_open:
            poller.register(self._output, select.POLLIN)
        left_s = self._deadline - time.monotonic()
        if left_s <= 0:
            raise TimeoutError
        if any(fd == self._output for fd, _ in poller.poll(1000 * min(left_s, _HEARTBEAT_S))):
            self._drain()
        if time.monotonic() > self._next_beat:
            self._next_beat = time.monotonic() + _HEARTBEAT_S
            heartbeat.get()()

    def _drain(self) -> None:
        if not self._output_open:
            return
        with contextlib.suppress(BlockingIOError):
            data = os.read(self._output, 2**20)
            self._output_open = bool(data)
            self._log_bytes += len(data)
            room = LOG_END_BYTES - len(self._head)
            self._head += data[:room]
            self._tail = (self._tail + data[room:])[-LOG_END_BYTES:]
