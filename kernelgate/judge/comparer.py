"""The judge's handle on the comparer. It runs no uploaded code, so one process serves job after job."""

import math

from kernelgate.judge.endings import NotJudged, Undecided
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call
from kernelgate.protocol.expectations import Distance
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.handles import Values, buffers_in
from kernelgate.protocol.message import Reply, Request
from kernelgate.protocol.replies import Outcome
from kernelgate.protocol.requests import Tensors
from kernelgate.sandbox.forkserver import ForkServer
from kernelgate.sandbox.process import Sandbox

MOST_SECONDS = 600.0  # for one request


class Comparer:
    def __init__(self, server: ForkServer) -> None:
        self._server = server
        self._sandbox: Sandbox | None = None

    def ask(self, request: Request[Reply]) -> Reply:
        if self._sandbox is None or not self._sandbox.is_waiting:
            self.close()
            self._sandbox = self._server.spawn("comparer")
        try:
            return self._sandbox.ask(request, MOST_SECONDS)
        except FaultError as error:
            self.close()
            if error.fault.kind == FindingKind.OVER_LIMIT:
                lack = f"comparing needs more than KERNELGATE_MEMORY_MB={self._server.memory_mb}"
                raise Undecided(Reason.NEEDS_MEMORY, lack) from None
            raise NotJudged(Reason.SERVICE_FAULT, f"the comparing process {error}") from None
        except BaseException:  # such as a cancelled job: the answer would be taken for the next request's
            self.close()
            raise

    def distance(self, actual: Tensors, native: Tensors, *, how_far: bool = False) -> Distance:
        """A tensor that is missing, or has another shape or dtype, differs without bound."""
        alike = {key: due for key, due in native.items() if have_one_form(actual.get(key), due)}
        given = {key: actual[key] for key in alike}
        found = self.ask(requests.MeasureDistance(actual=given, native=alike, how_far=how_far))
        unlike = [key for key in native if key not in alike]
        return Distance(other_bits=unlike + found.other_bits, worst=math.inf) if unlike else found

    def complete(self, outcome: Outcome, native: Tensors) -> Tensors:
        """Those results of a sampled call that hold something to judge, with the reference's values elsewhere."""
        keys = [key for key, due in native.items() if have_one_form(outcome.tensors.get(key), due)]
        keys = [key for key in keys if key in outcome.known and outcome.known[key].shape == native[key].shape]
        actual, known, due = ({key: side[key] for key in keys} for side in (outcome.tensors, outcome.known, native))
        return self.ask(requests.Complete(actual=actual, known=known, native=due)).tensors

    def lend(self, call: Call, *, to_host: bool = False) -> Call:
        """A GPU's buffers cannot be sealed, so each process that runs a kernel gets copies of its own."""
        is_open = self._server.on_gpu and any(buffer.on_device for buffer in buffers_in(call))
        return self.ask(requests.Copy(call=call, to_host=to_host)) if is_open else call

    def close(self) -> None:
        if self._sandbox is not None:
            self._sandbox.close()


def have_one_form(values: Values | None, other: Values) -> bool:
    return values is not None and (values.shape, values.dtype) == (other.shape, other.dtype)
