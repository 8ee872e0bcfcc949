"""The judge's handle on a reference. Its sandbox starts only when the cache lacks an answer."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast, get_args

from kernelgate.formats.source import Source
from kernelgate.judge.cache import Cache
from kernelgate.judge.comparer import Comparer
from kernelgate.judge.disk import Disk
from kernelgate.judge.endings import Failed, NotJudged, OverLimit, Skipped, Undecided
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.report import Case, Finding, OptionalUse, Point, Precision
from kernelgate.model.settings import MIB, JudgeSettings
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call, Style
from kernelgate.protocol.expectations import QUICK_RUNS, Expectation
from kernelgate.protocol.faults import Fault, FaultError
from kernelgate.protocol.message import Reply, Request, adapter
from kernelgate.protocol.replies import Outcome, Plan
from kernelgate.protocol.spec import Spec
from kernelgate.render.text import describe_case
from kernelgate.sandbox.forkserver import ForkServer
from kernelgate.sandbox.process import Sandbox

OPTIONAL_USE_S = 20.0  # a huge integer may be the length of a loop


@dataclass(frozen=True)
class Workshop:
    """What reference work needs, and a judge keeps from one job to the next."""

    server: ForkServer
    comparer: Comparer
    cache: Cache
    settings: JudgeSettings


class ReferenceHandle:
    def __init__(self, source: Source, workshop: Workshop, disk: Disk | None = None) -> None:
        self.source, self.workshop, self.comparer = source, workshop, workshop.comparer
        self._server, self._settings = workshop.server, workshop.settings
        self._disk = disk
        self._sandbox: Sandbox | None = None
        self._expected: tuple[requests.Expect, Expectation] | None = None
        self._large: list[Point] = []
        self._spent_s: defaultdict[str, float] = defaultdict(float)  # on each large case, and on all the rest

    @property
    def spec(self) -> Spec:
        return self.remembered("spec", lambda: self._start()[1], Spec)

    def at_sizes(self, literals: dict[str, str], *, reduce: bool = False) -> "ReferenceHandle":
        return self.of(self.source.at_sizes(literals, reduce=reduce))

    def of(self, source: Source) -> "ReferenceHandle":
        return ReferenceHandle(source, self.workshop, self._disk)

    def twin(self) -> "ReferenceHandle":
        """With a process of its own, and the same cache."""
        return self.of(self.source)

    def plan(self, seed: int) -> Plan:
        plan = self.cached(requests.PlanCases(seed=seed))
        self._large = plan.in_slabs
        return plan

    def call(self, case: Case, style: Style) -> Call:
        return self.comparer.lend(self.cached(requests.Prepare(case=as_expected(case), style=style)))

    def expectation(self, case: Case, style: Style, precision: Precision, runs: int = QUICK_RUNS) -> Expectation:
        """The last one is kept even if the cache refuses it, since a trial asks for it twice."""
        request = requests.Expect(case=as_expected(case), style=style, precision=precision, runs=runs)
        if self._expected is None or self._expected[0] != request:
            self._expected = None
            self._expected = request, self.cached(request)
        return self._expected[1]

    def native(self, case: Case, style: Style, precision: Precision, *, is_large: bool) -> Outcome:
        """The reference's own results. Raises `Skipped` for a case that it cannot judge."""
        if is_large:
            return self.cached(requests.RunNatively(case=as_expected(case), style=style))
        expectation = self.expectation(case, style, precision)
        return Outcome.model_construct(tensors=expectation.natives, constants=expectation.constants)

    def cached(self, request: Request[Reply]) -> Reply:
        return self.remembered(
            (type(request), request.model_dump_json()), lambda: self.ask(request), request.reply_type()
        )

    def remembered(self, key: object, compute: Callable[[], Reply], kind: Any = None) -> Reply:
        """An answer that comes with its type may also be kept on disk."""
        key, cache = (self.source.digest, key), self.workshop.cache
        if (answer := cache.get(key)) is None:
            try:
                answer = _by_way_of(self._disk, key, compute, kind) if self._disk and kind else compute()
            except Skipped as skipped:
                answer = type(skipped)(*skipped.args)  # without the traceback, which holds tensors
            cache.put(key, answer)
        if isinstance(answer, Skipped):
            raise type(answer)(*answer.args)
        return cast(Reply, answer)

    def ask(self, request: Request[Reply]) -> Reply:
        sandbox = self._sandbox if self._sandbox is not None and self._sandbox.alive else self._start()[0]
        case = request.cases[0] if isinstance(request, requests.PrepareBatch) else getattr(request, "case", None)
        account = repr(as_expected(case)) if case is not None and case.point in self._large else ""
        started, left_s = time.monotonic(), self._settings.reference_timeout - self._spent_s[account]
        try:
            return sandbox.ask(request, min(left_s, OPTIONAL_USE_S) if _is_optional(case) and not account else left_s)
        except FaultError as error:
            raise self._ending(request, error.fault, case) from None
        finally:
            self._spent_s[account] += time.monotonic() - started

    def close(self) -> None:
        if self._sandbox is not None:
            self._sandbox.close()

    def _start(self) -> tuple[Sandbox, Spec]:
        self.close()
        self._sandbox = self._server.spawn("reference", self.source)
        limits = {"memory_bytes": self._server.memory_mb * MIB, "seconds": self._settings.reference_timeout}
        return self._sandbox, self.ask(requests.LoadReference.model_validate(limits))

    def _ending(self, request: Request[Any], fault: Fault, case: Case | None) -> Exception:
        if fault.kind == Reason.UNUSABLE_CASE:
            return Skipped(fault.message)
        if _is_optional(case) and not isinstance(request, requests.Check) and fault.kind != Reason.SERVICE_FAULT:
            return (OverLimit if fault.kind == FindingKind.TIMEOUT else Skipped)(
                f"the reference cannot take it: {fault}"
            )
        if fault.kind == FindingKind.OVER_LIMIT:
            lack = f"the reference needs more than this worker's {self._server.memory_mb} MiB (KERNELGATE_MEMORY_MB)"
            need = case and self.ask(requests.DescribeNeed(point=case.point))
            return OverLimit(f"{lack}; {need}" if need else lack) if case else Undecided(Reason.NEEDS_MEMORY, lack)
        if fault.kind == Reason.NEEDS_GPU:
            return Undecided(Reason.NEEDS_GPU, f"the reference cannot run here: {fault}")
        if fault.kind == FindingKind.NO_ENTRY_POINT:
            return Failed(Finding(kind=fault.kind, message=fault.message))
        where = f", with {describe_case(case)}" if case else ""
        if isinstance(request, requests.Check) and fault.kind == FindingKind.RAISED:
            return Undecided(Reason.CHECK_RAISED, f"on the submission's outputs, the reference's {fault}{where}")
        if fault.kind == FindingKind.TIMEOUT:
            limit = f"{self._settings.reference_timeout:g} s (KERNELGATE_REFERENCE_TIMEOUT)"
            if case is not None and case.point in self._large:
                message = f"this worker takes more than {limit} to judge one large case{where}"
                return Undecided(Reason.NEEDS_TIME, message)
            return NotJudged(Reason.BAD_REFERENCE, f"it ran for more than {limit}{where}")
        return blame_reference(fault, where)


def _by_way_of(disk: Disk, key: object, compute: Callable[[], Reply], kind: Any) -> Reply:
    if (kept := disk.get(key)) is not None:
        if "skipped" in kept:
            raise Skipped(kept["skipped"])
        return cast(Reply, adapter(kind).validate_python(kept["answer"]))
    try:
        answer = compute()
    except Skipped as skipped:
        if not isinstance(skipped, OverLimit):  # which may not happen on a quieter machine
            disk.put(key, {"skipped": str(skipped)})
        raise
    disk.put(key, {"answer": answer})
    return answer


def _is_optional(case: Case | None) -> bool:
    return case is not None and case.use in get_args(OptionalUse)


def as_expected(case: Case) -> Case:
    """Without what only changes how the submission is called."""
    return case.alone().but(turn=0, compiled=False)


def blame_reference(fault: Fault, where: str = "") -> NotJudged:
    if fault.kind == Reason.SERVICE_FAULT:
        return NotJudged(Reason.SERVICE_FAULT, f"the reference's process {fault}{where}")
    code = Reason.BAD_SETTING if fault.kind == Reason.BAD_SETTING else Reason.BAD_REFERENCE
    return NotJudged(code, fault.sentence + where)
