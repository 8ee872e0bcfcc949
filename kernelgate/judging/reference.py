"""The judge's handle on a reference. Its sandbox starts only when the cache lacks an answer."""

import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from kernelgate.formats.source import Source
from kernelgate.formats.spec import Spec
from kernelgate.judging.cache import Cache
from kernelgate.judging.endings import Failed, NotJudged, Skipped, Undecided
from kernelgate.protocol.calls import Call, Variant
from kernelgate.protocol.expectations import Expectation
from kernelgate.protocol.faults import Problem, ProblemError
from kernelgate.protocol.replies import Outcome, Plan, Workload
from kernelgate.report import Case, Finding, Point, Precision
from kernelgate.sandbox.forkserver import ForkServer
from kernelgate.sandbox.process import Sandbox
from kernelgate.settings import MIB, JudgeSettings
from kernelgate.text import describe_case

Answer = TypeVar("Answer")


class ReferenceHandle:
    def __init__(self, source: Source, server: ForkServer, cache: Cache, settings: JudgeSettings) -> None:
        self.source = source
        self._server, self._cache, self._settings = server, cache, settings
        self._sandbox: Sandbox | None = None
        self._left_s = settings.reference_timeout

    @property
    def spec(self) -> Spec:
        return self.remembered("spec", lambda: self._start()[1])

    def at_sizes(self, literals: dict[str, str]) -> "ReferenceHandle":
        return ReferenceHandle(self.source.at_sizes(literals), self._server, self._cache, self._settings)

    def plan(self, seed: int) -> Plan:
        return self._cached("plan", Plan, seed=seed)

    def fresh_cases(self, seed: int) -> list[Case]:
        return self._ask("fresh_cases", list[Case], seed=seed)

    def proof_cases(self, seed: int, literals: list[int]) -> list[Case]:
        return self._cached("proof_cases", list[Case], seed=seed, literals=literals)

    def call(self, case: Case, variant: Variant) -> Call:
        return self._cached("prepare", Call, case=case.but(turn=0), variant=variant)

    def batch(self, cases: list[Case], variant: Variant) -> list[Call]:
        return self._ask("prepare_batch", list[Call], cases=cases, variant=variant)

    def expectation(self, case: Case, variant: Variant, precision: Precision, *, thorough: bool) -> Expectation:
        case = case.but(turn=0, reused=False)
        return self._cached("expect", Expectation, case=case, variant=variant, precision=precision, thorough=thorough)

    def workload(self, point: Point, variant: Variant) -> Workload:
        return self._cached("workload", Workload, case=Case(point=point, seed=0), variant=variant)

    def rerun(self, case: Case, reseed: int, replace: str | None = None) -> Outcome:
        return self._ask("rerun", Outcome, case=case.but(turn=0), variant=Variant(), reseed=reseed, replace=replace)

    def check(self, case: Case, variant: Variant, outputs: dict[str, np.ndarray]) -> str | None:
        reply = cast(type[str | None], str | None)
        return self._ask("check", reply, case=case.but(turn=0), variant=variant, outputs=outputs)

    def own_complaint(self, case: Case, variant: Variant, outputs: dict[str, np.ndarray]) -> str | None:
        reply = cast(type[str | None], str | None)
        return self._ask("own_complaint", reply, case=case, variant=variant, outputs=outputs)

    def remembered(self, key: object, compute: Callable[[], Answer]) -> Answer:
        key = self.source.digest, key
        if (answer := self._cache.get(key)) is None:
            try:
                answer = compute()
            except Skipped as skipped:
                answer = Skipped(*skipped.args)  # without the traceback, which holds tensors
            self._cache.put(key, answer)
        if isinstance(answer, Skipped):
            raise Skipped(*answer.args)
        return cast(Answer, answer)

    def close(self) -> None:
        if self._sandbox is not None:
            self._sandbox.close()

    def _cached(self, method: str, reply: type[Answer], **arguments: Any) -> Answer:
        return self.remembered((method, repr(arguments)), lambda: self._ask(method, reply, **arguments))

    def _start(self) -> tuple[Sandbox, Spec]:
        self.close()
        self._sandbox = self._server.spawn("reference", self.source)
        return self._sandbox, self._ask(
            "load", Spec, threads=self._settings.threads, memory_bytes=self._server.memory_mb * MIB
        )

    def _ask(self, method: str, reply: type[Answer], **arguments: Any) -> Answer:
        sandbox = self._sandbox if self._sandbox is not None and self._sandbox.alive else self._start()[0]
        started = time.monotonic()
        try:
            return sandbox.call(method, reply, self._left_s, **arguments)
        except ProblemError as error:
            raise self._ending(method, error.problem, arguments.get("case")) from None
        finally:
            self._left_s -= time.monotonic() - started

    def _lack_of_memory(self, point: Point) -> str:
        lack = f"the reference needs more than KERNELGATE_MEMORY_MB={self._server.memory_mb}"
        needed_mb = self._ask("needed_mb", cast(type[int | None], int | None), point=point) or 0
        return f"{lack}; about {needed_mb} would do" if needed_mb > self._server.memory_mb else lack

    def _ending(self, method: str, problem: Problem, case: Case | None) -> Exception:
        if problem.kind == "skipped":
            return Skipped(problem.message)
        if problem.kind == "over_limit" and case is not None:
            return Skipped(self._lack_of_memory(case.point))
        if problem.kind == "no_entry_point":
            return Failed(Finding(kind=problem.kind, message=problem.message))
        where = f", with {describe_case(case)}" if case else ""
        if method == "check" and problem.kind == "raised":
            return Undecided(f"on the submission's outputs, the reference's {problem}{where}")
        if problem.kind == "timeout":
            limit = f"{self._settings.reference_timeout:g} s (KERNELGATE_REFERENCE_TIMEOUT)"
            return NotJudged("reference", f"it ran for more than {limit}{where}")
        return blame_reference(problem, where)


def blame_reference(problem: Problem, where: str = "") -> NotJudged:
    subject = "its process " if problem.ended_process else ""
    if problem.kind == "internal":
        return NotJudged("service", f"the reference's process {problem}{where}")
    return NotJudged("reference", f"{subject}{problem}{where}")
