"""The loop that answers the judge's requests inside a sandbox."""

import contextlib
import functools
import inspect
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelgate import devices
from kernelgate.guest.capture import CaptureGuest
from kernelgate.guest.ceilings import CeilingGuest
from kernelgate.guest.comparer import Comparer
from kernelgate.guest.compiler import CompilerGuest
from kernelgate.guest.fusions import FusionReferenceGuest, FusionRunnerGuest
from kernelgate.guest.reference import ReferenceGuest
from kernelgate.guest.runner import RunnerGuest
from kernelgate.guest.sanitizer import SanitizerGuest
from kernelgate.guest.scaffolder import ScaffolderGuest
from kernelgate.model.errors import is_out_of_memory
from kernelgate.protocol.faults import Problem, ProblemError, ProblemKind
from kernelgate.protocol.handles import Buffer
from kernelgate.protocol.message import Request
from kernelgate.sandbox.channel import Channel, ChannelClosedError

GUESTS: dict[str, type] = {
    "reference": ReferenceGuest,
    "runner": RunnerGuest,
    "comparer": Comparer,
    "compiler": CompilerGuest,
    "capture": CaptureGuest,
    "fusion references": FusionReferenceGuest,
    "fusion bodies": FusionRunnerGuest,
    "ceilings": CeilingGuest,
    "sanitizer": SanitizerGuest,
    "scaffolder": ScaffolderGuest,
}

Handlers = dict[str, tuple[type[Request[Any]], Callable[[Any, Any], object]]]


def handlers(guest: type) -> Handlers:
    """Each public method of a guest answers the type of request that it takes."""
    public = [method for name, method in inspect.getmembers(guest, inspect.isfunction) if not name.startswith("_")]
    kinds = [method.__annotations__["request"] for method in public]
    return {kind.__name__: (kind, method) for kind, method in zip(kinds, public, strict=True)}


def start_device(name: str, threads: int, channel: Channel) -> None:
    devices.use(devices.KINDS[name](functools.partial(_allocate, channel)))
    devices.current().start(threads)


def serve(name: str, root: Path, channel: Channel) -> None:
    guest, known = GUESTS[name](root, channel), handlers(GUESTS[name])
    try:
        while True:
            channel.send(_answer(guest, known, channel.receive()))
    except ChannelClosedError:
        return


def _allocate(channel: Channel, nbytes: int) -> Buffer:
    channel.send({"allocate": nbytes})
    buffer: Buffer | None = channel.receive()["buffer"]
    if buffer is None:
        raise MemoryError("its tensors are larger than the memory limit")
    return buffer


def _answer(guest: object, known: Handlers, message: dict[str, Any]) -> dict[str, Any]:
    try:
        kind, method = known[message["request"]]
        return {"result": method(guest, kind.model_validate(message["fields"]))}
    except ProblemError as error:
        problem = error.problem
    except Exception as error:
        if is_out_of_memory(error):
            problem = Problem(kind="over_limit", message="ran out of memory")
        else:
            traceback.print_exc()
            problem = Problem(kind="internal", message=f"met a fault in kernelgate: {error!r}")
    finally:
        if not isinstance(guest, RunnerGuest):  # which keeps what it has, as production does between calls
            with contextlib.suppress(RuntimeError):
                devices.current().release_memory()
    return {"problem": _after_gpu_fault(problem, fault) if (fault := devices.current().fault()) else problem}


def _after_gpu_fault(problem: Problem, fault: str) -> Problem:
    """Every later call would fail too, so the process ends. Such a fault is never a way to decline a case."""
    if problem.kind == "skipped":
        return problem.model_copy(update={"ended_process": True})
    kind: ProblemKind = "out_of_bounds" if "illegal memory access" in fault else "crashed"
    return Problem(kind=kind, message=f"was stopped by the GPU: {fault}", ended_process=True)
