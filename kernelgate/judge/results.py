"""What a stage returns, and the one function that makes a report of it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields

from kernelgate.judge.endings import Ended, Ending, Failed, NotJudged, Skipped, Undecided
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.errors import SandboxError
from kernelgate.model.kernels import CompiledKernel
from kernelgate.model.ranks import Communication
from kernelgate.model.report import (
    Coverage,
    Environment,
    Equivalence,
    Finding,
    Gap,
    Peer,
    Report,
    Rival,
    Rule,
    Side,
    Speedup,
    Structure,
    Timing,
    TriedUse,
    Verdict,
)
from kernelgate.model.work import Work
from kernelgate.render.text import describe_own_rule
from kernelgate.timing.statistics import geometric_mean


@dataclass(frozen=True)
class Job:
    reference: str
    submission: str
    seed: int = 0
    replay: str | None = None


@dataclass(frozen=True, kw_only=True)
class Result:
    """A stage sets only what it learnt."""

    ending: Ending | None = None
    patterns: list[str] = field(default_factory=list)  # about the finding of an earlier stage
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    numeric_holds: bool = False
    bits_differ: bool = False
    rule: Rule | None = None
    peer: Peer | None = None
    structure: Structure | None = None
    rival: Rival | None = None
    work: Work | None = None
    uses: list[TriedUse] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    kernels: list[CompiledKernel] = field(default_factory=list)
    communication: list[Communication] = field(default_factory=list)
    coverage: Coverage | None = None
    environment: Environment | None = None
    load_s: float | None = None
    first_call_s: float | None = None
    log: str = ""

    @property
    def verdict(self) -> Verdict:
        return self.ending.verdict if self.ending else "passed"

    @property
    def finding(self) -> Finding | None:
        return self.ending.finding if self.ending else None

    def then(self, later: "Result") -> "Result":
        """Lists are joined. Of everything else, the later result's stands where it has one."""
        pairs = {each.name: (getattr(self, each.name), getattr(later, each.name)) for each in fields(self)}
        return Result(**{name: a + b if isinstance(a, list) else b or a for name, (a, b) in pairs.items()})


def result_of(stage: Callable[[], Result | None]) -> Result:
    """Where an early end becomes a value."""
    try:
        return stage() or Result()
    except Ended as stop:
        return Result(ending=stop.ending)
    except Skipped as reason:
        return Result(ending=Undecided(Reason.UNUSABLE_CASE, str(reason)).ending)
    except SandboxError as error:
        return Result(ending=NotJudged(Reason.SERVICE_FAULT, str(error)).ending)


def build_report(job: Job, result: Result, duration_s: float = 0.0) -> Report:
    ending, finding, peer = result.ending or Ending("passed"), result.finding, result.peer
    patterns, notes, warnings = list(result.patterns), list(result.notes), list(result.warnings)
    if peer is not None and peer.passed is not None:  # it is news where it disagrees with us
        disagreeing = patterns if finding else warnings
        (disagreeing if peer.passed == bool(finding) else notes).append(describe_own_rule(peer))
    gaps = {"gaps": result.gaps, "not_checked": [gap.text for gap in result.gaps]}
    unclaimed = {} if ending.verdict == "passed" else {"claim": None}
    report = Report(
        **vars(job),
        verdict=ending.verdict,
        at_fault=ending.at_fault,
        reason=ending.reason,
        reason_code=ending.code,
        findings=[finding.model_copy(update={"patterns": finding.patterns + patterns})] if finding else [],
        equivalence=_standings(result),
        uses=result.uses,
        structure=result.structure and result.structure.model_copy(update=unclaimed),
        speedup=_overall(result.timings, "reference"),
        speedup_over_compiled=_overall(result.timings, "compiled"),
        rival=result.rival and result.rival.model_copy(update={"speedup": _overall(result.timings, "rival")}),
        timings=result.timings,
        load_s=result.load_s,
        first_call_s=result.first_call_s,
        rule=result.rule,
        peer=peer,
        coverage=(result.coverage or Coverage()).model_copy(update=gaps),
        work=result.work,
        kernels=result.kernels,
        communication=result.communication,
        notes=list(dict.fromkeys(notes)),
        warnings=warnings,
        environment=result.environment,
        log=result.log,
        duration_s=duration_s,
    )
    return Report.model_validate(report.model_dump())  # validation cleans the text, in copied parts too


def bad_file(why: object) -> Failed:
    """For a submission that is not source code at all."""
    return Failed(Finding(kind=FindingKind.BAD_FILE, message=str(why)))


def refusal(reference: str, submission: str, stop: Ended) -> Report:
    """The report of a job that never reached a judge."""
    return build_report(Job(reference, submission), Result(ending=stop.ending))


def _standings(result: Result) -> Equivalence:
    finding, standings = result.finding, Equivalence()
    if finding and finding.kind.breaks_numeric:
        standings.numeric = standings.bitwise = "differs"
    elif result.numeric_holds and not finding:
        standings.numeric, standings.bitwise = "holds", "differs" if result.bits_differ else "holds"
    elif result.verdict != "error":
        standings.numeric, standings.bitwise = "not_shown", "differs" if result.bits_differ else "not_shown"
    if result.structure is not None:
        unproved = result.structure.divergence and finding
        standings.structural = "holds" if result.verdict == "passed" else "differs" if unproved else "not_shown"
    return standings


def _overall(timings: list[Timing], side: Side) -> Speedup | None:
    speedups = [speedup for timing in timings if side in timing.costs and (speedup := timing.costs[side].speedup)]
    return geometric_mean(speedups) if speedups else None
