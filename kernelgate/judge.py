"""The judge: it never runs uploaded code, and uploaded code never issues a verdict."""

import contextlib
import secrets
import shlex
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from kernelgate.errors import BadFileError, SandboxError
from kernelgate.formats.source import Source
from kernelgate.hosts.messages import ProblemError
from kernelgate.judging.cache import Cache
from kernelgate.judging.compilation import CompileCheck
from kernelgate.judging.counts import count_cases
from kernelgate.judging.endings import Failed, NotJudged, Undecided
from kernelgate.judging.evidence import save_inputs
from kernelgate.judging.examination import Examination
from kernelgate.judging.reference import ReferenceHandle
from kernelgate.judging.runner import Baseline, Runner
from kernelgate.judging.screening import screen
from kernelgate.judging.structure import StructureCheck, capture_warnings
from kernelgate.judging.tally import Tally
from kernelgate.judging.trials import LARGE_BUDGET, NUMERIC_FINDINGS, Trials, finding_for
from kernelgate.report import CaseCount, Environment, Equivalence, Finding, Progress, Report, Screening, printable
from kernelgate.sandbox.forkserver import ForkServer
from kernelgate.sandbox.policy import BASELINE
from kernelgate.settings import MIB, JudgeSettings, Options

# A seed's remainder picks the suite, whose reference work is cached; the whole seed picks the fresh cases.
SUITES = 1000

OnProgress = Callable[[Progress], None]


def _silently(progress: Progress) -> None:
    pass


def usual_suite(reference: Source) -> int:
    return int(reference.digest[:8], 16) % SUITES


class Judge:
    """Holds a warm fork server and a cache of reference work. It takes one job at a time."""

    def __init__(self, settings: JudgeSettings) -> None:
        self.settings = settings
        self.server = ForkServer(settings)
        self._compile_server: ForkServer | None = None
        self._cache = Cache(settings.cache_mb * MIB)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for server in (self.server, self._compile_server):
            if server is not None:
                server.close()

    def environment(self, isolation: list[str] | None = None) -> Environment:
        """Without `isolation`, this starts an empty sandbox to see which layers hold."""
        if isolation is None:
            with contextlib.closing(self.server.spawn("runner")) as sandbox:
                isolation = sandbox.isolation
        machine = self.server.machine.model_dump(exclude={"namespaces"})
        return Environment(**machine, threads=self.settings.threads, isolation=isolation)

    def screen(self, reference: Source, progress: OnProgress = _silently) -> Screening:
        """Raises `SandboxError` when the fault is ours."""
        with contextlib.closing(self.handle(reference)) as handle:
            try:
                warnings = screen(handle, suite := usual_suite(reference), progress)
                if handle.spec.rule.equivalence == "structural":
                    warnings = [*warnings, *capture_warnings(handle, self.server, self.settings, suite)]
                return Screening(usable=True, warnings=warnings)
            except NotJudged as ending:
                if ending.party == "service":
                    raise SandboxError(str(ending)) from None
                return Screening(usable=False, reason=str(ending))

    def verify(
        self, reference: Source, submission: Source, options: Options, progress: OnProgress = _silently
    ) -> Report:
        started = time.monotonic()
        seed = options.seed if options.seed is not None else usual_suite(reference) + SUITES * secrets.randbelow(10**6)
        report = Report(verdict="error", reference=reference.name, submission=submission.name, seed=seed)
        report.replay = replay_command(reference.name, submission.name, seed, options)
        try:
            with contextlib.ExitStack() as cleanup:
                progress(Progress(stage="starting"))
                self._examine(self.handle(reference), submission, options, report, progress, cleanup)
            report.verdict = "passed"
        except Failed as ending:
            report.verdict, report.at_fault, report.findings = "failed", "submission", [ending.finding]
        except Undecided as ending:
            report.verdict, report.reason = "inconclusive", str(printable(str(ending)))
        except NotJudged as ending:
            report.at_fault, report.reason = ending.party, str(printable(str(ending)))
        except SandboxError as error:
            report.at_fault, report.reason = "service", str(error)
        report.duration_s = time.monotonic() - started
        return Report.model_validate(_with_standings(report).model_dump())  # validation cleans the text

    def handle(self, reference: Source) -> ReferenceHandle:
        return ReferenceHandle(reference, self.server, self._cache, self.settings)

    def _compiler(self) -> ForkServer:
        self._compile_server = self._compile_server or ForkServer(self.settings, "compile")
        return self._compile_server

    def _examine(
        self,
        reference: ReferenceHandle,
        source: Source,
        options: Options,
        report: Report,
        progress: OnProgress,
        cleanup: contextlib.ExitStack,
    ) -> None:
        cleanup.callback(reference.close)
        report.warnings += screen(reference, report.seed % SUITES, progress)
        spec, plan, threads = reference.spec, reference.plan(report.seed % SUITES), self.settings.threads
        report.rule = spec.rule.model_copy(update={"equivalence": options.equivalence or spec.rule.equivalence})
        loading = {"entry": options.entry, "wants_module": spec.is_module, "threads": threads}
        is_structural = report.rule.equivalence == "structural"
        submission = Runner(self.server, source, options.timeout, **loading, budget=LARGE_BUDGET, follow=is_structural)
        compile_check = CompileCheck(self._compiler, source, options.entry, spec.is_module, self.settings.triton_target)
        tally = Tally(spec)
        counts: list[CaseCount] = []

        @cleanup.callback
        def write_up() -> None:
            submission.close()
            report.log, report.kernels = submission.log, compile_check.kernels
            gaps, report.coverage = report.coverage.not_checked, tally.coverage()
            report.coverage.not_checked += [*gaps, *plan.not_checked, *plan.unaffordable_benchmarks]
            report.coverage.not_checked += [compile_check.gap] if compile_check.gap else []
            report.coverage.counts = counts
            report.notes += sorted(tally.notes)
            report.warnings += compile_check.warnings
            report.equivalence.bitwise = "differs" if tally.bits_differ else "not_checked"
            report.environment = self.environment(submission.isolation)
            report.environment.triton_interpreted = tally.interpreted or submission.has_interpreted
            if missing := missing_layers(report.environment):
                report.warnings.append(f"uploaded code ran without {', '.join(missing)}, which this machine lacks")

        progress(Progress(stage="loading the submission"))
        try:
            entry = submission.start()
        except ProblemError as error:
            raise Failed(finding_for(error.problem, None, submission)) from None
        trials = Trials(reference, submission, report.rule, entry.step)
        cleanup.callback(lambda: counts.extend(count_cases(spec, trials.endings.values())))
        examination = Examination(trials, plan, tally, compile_check, report, progress)
        try:
            if is_structural:
                structure = StructureCheck(
                    trials, source, self.server, self.settings, loading, options.resolve, report, progress
                )
                structure.examine(examination, report.seed % SUITES)
            else:
                examination.check()
            if options.benchmark and spec.benchmarks and not tally.interpreted:
                baseline = Baseline(self.server, reference.source, self.settings.reference_timeout, threads=threads)
                examination.time(cleanup.enter_context(contextlib.closing(baseline)))
        except Failed as ending:
            if options.save_inputs is not None and (case := ending.finding.case) is not None:
                call = reference.call(case, trials.variant)
                report.notes.append(save_inputs(call, case, options.save_inputs, Path(source.name).stem))
            raise
        report.equivalence.numeric = "holds"


def missing_layers(environment: Environment) -> list[str]:
    return [layer for layer in BASELINE if layer not in environment.isolation]


def replay_command(reference: str, submission: str, seed: int, options: Options) -> str:
    paths = [f"./{name}" if name.startswith("-") else name for name in (reference, submission)]
    flags = {"--seed": seed, "--entry": options.entry, "--equivalence": options.equivalence}
    flags["--references"] = options.references
    given = [str(part) for flag in flags.items() if flag[1] is not None for part in flag]
    return shlex.join(["kernelgate", "verify", *paths, *given])


def refusal(reference: str, submission: str, error: BadFileError, *, of_reference: bool) -> Report:
    """The report for a file that is not source code at all."""
    if of_reference:
        return Report(
            verdict="error", reference=reference, submission=submission, seed=0, at_fault="reference", reason=str(error)
        )
    findings = [Finding(kind="bad_file", message=str(error))]
    return Report(
        verdict="failed", reference=reference, submission=submission, seed=0, at_fault="submission", findings=findings
    )


def _with_standings(report: Report) -> Report:
    so_far = report.equivalence
    if so_far.numeric == "holds":
        bitwise = "differs" if so_far.bitwise == "differs" else "holds"
        report.equivalence = Equivalence.model_validate({"numeric": "holds", "bitwise": bitwise})
    elif any(finding.kind in NUMERIC_FINDINGS for finding in report.findings):
        report.equivalence = Equivalence(numeric="differs", bitwise="differs")
    elif report.verdict != "error":
        report.equivalence = Equivalence(
            numeric="not_shown", bitwise="differs" if so_far.bitwise == "differs" else "not_shown"
        )
    if (structure := report.structure) is not None and report.verdict == "passed":
        report.equivalence.structural = "holds"
    elif structure is not None:
        structure.claim = None
        report.equivalence.structural = "differs" if structure.divergence and report.findings else "not_shown"
    return report
