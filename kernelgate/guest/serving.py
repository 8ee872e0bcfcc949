"""The loop that answers the judge's calls inside a sandbox."""

import traceback
from typing import Any

from kernelgate.guest.capture import CaptureHost
from kernelgate.guest.ceilings import CeilingHost
from kernelgate.guest.compiler import CompilerHost
from kernelgate.guest.fusions import FusionReferenceHost, FusionRunnerHost
from kernelgate.guest.reference import ReferenceHost
from kernelgate.guest.runner import RunnerHost
from kernelgate.guest.sanitizer import SanitizerHost
from kernelgate.guest.scaffolder import ScaffolderHost
from kernelgate.protocol.faults import Problem, ProblemError, ProblemKind
from kernelgate.runtimes import device
from kernelgate.sandbox.channel import Channel, ChannelClosedError

HOSTS: dict[str, type] = {
    "reference": ReferenceHost,
    "runner": RunnerHost,
    "compiler": CompilerHost,
    "capture": CaptureHost,
    "fusion references": FusionReferenceHost,
    "fusion bodies": FusionRunnerHost,
    "ceilings": CeilingHost,
    "sanitizer": SanitizerHost,
    "scaffolder": ScaffolderHost,
}


def serve(host: object, channel: Channel) -> None:
    try:
        while True:
            channel.send(_answer(host, channel.receive()))
    except ChannelClosedError:
        return


def _answer(host: object, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"result": getattr(host, request["method"])(**request["arguments"])}
    except ProblemError as error:
        problem = error.problem
    except Exception as error:
        traceback.print_exc()
        problem = Problem(kind="internal", message=f"met a fault in kernelgate: {error!r}")
    return {"problem": _after_gpu_fault(problem, fault) if (fault := device.fault()) else problem}


def _after_gpu_fault(problem: Problem, fault: str) -> Problem:
    """Every later call would fail too, so the process ends. Such a fault is never a way to decline a case."""
    if problem.kind == "skipped":
        return problem.model_copy(update={"ended_process": True})
    kind: ProblemKind = "out_of_bounds" if "illegal memory access" in fault else "crashed"
    return Problem(kind=kind, message=f"was stopped by the GPU: {fault}", ended_process=True)
