"""The judge's handle on a process that captures graphs."""

import numpy as np

from kernelgate.formats.source import Source
from kernelgate.judge.endings import NotJudged, Undecided
from kernelgate.judge.options import Resolver
from kernelgate.judge.reference import ReferenceHandle
from kernelgate.judge.runner import Runner
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.errors import KernelgateError
from kernelgate.model.fusions import REFERENCE_NAME
from kernelgate.model.report import Case, Fusion
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call
from kernelgate.protocol.faults import Fault, FaultError
from kernelgate.protocol.message import Reply, Request
from kernelgate.protocol.replies import Declaration
from kernelgate.structural.graph import Capture, CaptureGraph, TooLargeError
from kernelgate.structural.joining import joined

MOST_NAMED = 64


class Capturer(Runner):
    """The code has passed the numeric check, so whatever goes wrong here leaves the verdict open."""

    guest = "capture"
    _subject = "it"

    def open(self) -> list[Declaration]:
        self._spawn()
        declarations: list[Declaration] = self.ask(self._load)
        return declarations

    def bind(self, declarations: list[Declaration], resolve: Resolver) -> tuple[list[Fusion], requests.Named]:
        """The fusions for the report, and the files of the references that they name."""
        sources: dict[str, Source] = {}
        for declared in declarations:
            if declared.is_named and declared.reference not in sources:
                sources[declared.reference] = _resolved(declared, resolve, len(sources))
        named = {
            name: {path: np.frombuffer(data, np.uint8) for path, data in source.files.items()}
            for name, source in sources.items()
        }
        self.ask(requests.BindFusions(named=named))
        titles = [sources[d.reference].name if d.is_named else d.reference for d in declarations]
        return [
            Fusion(name=d.name, reference=t, place=d.place) for d, t in zip(declarations, titles, strict=True)
        ], named

    def capture(self, call: Call, step: bool, case: Case) -> Capture:
        capture = self.ask(CaptureGraph(call=call, step=step, values=case.values, seed=case.seed, turn=case.turn))
        if not (captures := self.replies):
            return capture
        return Capture.model_construct(
            graph=joined([each.graph for each in captures]),
            sites=[site for each in captures for site in each.sites],
            instructions=[instruction for each in captures for instruction in each.instructions],
        )

    def ask(self, request: Request[Reply], own_s: float | None = None) -> Reply:
        try:
            return super().ask(request, own_s)
        except FaultError as error:
            raise self._ending(error.fault) from None

    def _ending(self, fault: Fault) -> Exception:
        if fault.kind == Reason.TOO_LARGE:
            return TooLargeError()
        if fault.kind == Reason.SERVICE_FAULT:
            return NotJudged(Reason.SERVICE_FAULT, f"the capturing process {fault}")
        kind = RaisedWhenTraced if fault.kind == FindingKind.RAISED else Undecided
        return kind(Reason.NOT_CAPTURABLE, f"{self._subject} cannot be captured as a graph: {fault.sentence}")


class ReferenceCapturer(Capturer):
    _subject = "the reference"

    def __init__(self, reference: ReferenceHandle) -> None:
        server, limit_s = reference.workshop.server, reference.workshop.settings.reference_timeout
        super().__init__(server, reference.source, limit_s, requests.LoadForCapture(loading=None))


class RaisedWhenTraced(Undecided):
    pass


def _resolved(declared: Declaration, resolve: Resolver, count: int) -> Source:
    where = f" ({declared.place})" if declared.place else ""
    if count >= MOST_NAMED or not REFERENCE_NAME.fullmatch(declared.reference):
        why = f"its fusions name more than {MOST_NAMED} references, or one by a name that none can have"
        raise Undecided(Reason.FUSION_NOT_TESTED, why)
    try:
        return resolve(declared.reference)
    except KernelgateError as error:
        why = f"the fusion {declared.name}{where} names {declared.reference}, which was not found: {error}"
        raise Undecided(Reason.FUSION_NOT_TESTED, why) from None
