"""The loop that answers the judge's requests inside a sandbox."""

import contextlib
import functools
import inspect
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from kernelgate import devices
from kernelgate.backends import builds
from kernelgate.guest.builder import BuilderGuest
from kernelgate.guest.capture import CaptureGuest
from kernelgate.guest.ceilings import CeilingGuest
from kernelgate.guest.comparer import Comparer
from kernelgate.guest.compiler import CompilerGuest
from kernelgate.guest.fusions import FusionReferenceGuest, FusionRunnerGuest
from kernelgate.guest.randomness import RandomGuest
from kernelgate.guest.runner import RunnerGuest
from kernelgate.guest.sanitizer import SanitizerGuest
from kernelgate.guest.scaffolder import ScaffolderGuest
from kernelgate.guest.sequences import SequenceGuest
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.errors import is_out_of_memory
from kernelgate.protocol.builds import Build, Built
from kernelgate.protocol.faults import Fault, FaultError, FaultKind
from kernelgate.protocol.handles import Buffer
from kernelgate.protocol.message import Request
from kernelgate.sandbox.channel import Channel, ChannelClosedError


class _WholeReferenceGuest(SequenceGuest, RandomGuest):
    pass


GUESTS: dict[str, type] = {
    "reference": _WholeReferenceGuest,
    "runner": RunnerGuest,
    "comparer": Comparer,
    "compiler": CompilerGuest,
    "builder": BuilderGuest,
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
    builds.request = functools.partial(_build, channel)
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


def _build(channel: Channel, build: Build) -> Built:
    channel.send({"build": build})
    return Built.model_validate(channel.receive()["built"])


def _answer(guest: object, known: Handlers, message: dict[str, Any]) -> dict[str, Any]:
    try:
        kind, method = known[message["request"]]
        return {"result": method(guest, kind.model_validate(message["fields"]))}
    except FaultError as error:
        fault = error.fault
    except Exception as error:
        if is_out_of_memory(error):
            fault = Fault(kind=FindingKind.OVER_LIMIT, message="ran out of memory")
        else:
            traceback.print_exc()
            fault = Fault(kind=Reason.SERVICE_FAULT, message=f"met a fault in kernelgate: {error!r}")
    finally:
        if not isinstance(guest, RunnerGuest):  # which keeps what it has, as production does between calls
            with contextlib.suppress(RuntimeError):
                devices.current().release_memory()
    if "fill_empty_deterministic" in fault.message and torch._C._get_deterministic_fill_uninitialized_memory():
        torch._C._set_deterministic_fill_uninitialized_memory(False)  # torch cannot poison packed float4
        return _answer(guest, known, message)
    return {"fault": _after_gpu_fault(fault, why) if (why := devices.current().fault()) else fault}


def _after_gpu_fault(fault: Fault, why: str) -> Fault:
    """Every later call would fail too, so the process ends. Such a fault is never a way to decline a case."""
    if fault.kind == Reason.UNUSABLE_CASE:
        return fault.model_copy(update={"ended_process": True})
    kind: FaultKind = FindingKind.OUT_OF_BOUNDS if "illegal memory access" in why else FindingKind.CRASHED
    return Fault(kind=kind, message=f"was stopped by the GPU: {why}", ended_process=True)
