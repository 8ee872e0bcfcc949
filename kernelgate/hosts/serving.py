"""The loop that answers the judge's calls inside a sandbox."""

import traceback
from typing import Any

from kernelgate.hosts.capture import CaptureHost
from kernelgate.hosts.compiler import CompilerHost
from kernelgate.hosts.fusions import FusionReferenceHost, FusionRunnerHost
from kernelgate.hosts.messages import Problem, ProblemError
from kernelgate.hosts.reference import ReferenceHost
from kernelgate.hosts.runner import RunnerHost
from kernelgate.hosts.scaffolder import ScaffolderHost
from kernelgate.sandbox.channel import Channel, ChannelClosedError

HOSTS: dict[str, type] = {
    "reference": ReferenceHost,
    "runner": RunnerHost,
    "compiler": CompilerHost,
    "capture": CaptureHost,
    "fusion references": FusionReferenceHost,
    "fusion bodies": FusionRunnerHost,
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
        return {"problem": error.problem}
    except Exception as error:
        traceback.print_exc()
        return {"problem": Problem(kind="internal", message=f"met a fault in kernelgate: {error!r}")}
