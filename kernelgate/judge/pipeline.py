"""The judge: it never runs uploaded code, and uploaded code never issues a verdict."""

import contextlib
import secrets
import shlex
import sys
import time
from collections.abc import Callable
from typing import Self

from kernelgate.formats.source import Source
from kernelgate.judge.benchmarking import Benchmarking, rival_report
from kernelgate.judge.cache import Cache
from kernelgate.judge.candidate import Candidate, Tools
from kernelgate.judge.comparer import Comparer
from kernelgate.judge.endings import Failed, NotJudged, Undecided, concluding
from kernelgate.judge.options import Options
from kernelgate.judge.peers import describe_sizes
from kernelgate.judge.reference import ReferenceHandle, Workshop
from kernelgate.judge.screening import screen
from kernelgate.judge.structure import capture_warnings
from kernelgate.judge.trials import NUMERIC_FINDINGS
from kernelgate.model.errors import BadFileError, SandboxError
from kernelgate.model.report import Environment, Equivalence, Finding, Progress, Report, Screening
from kernelgate.model.settings import MIB, JudgeSettings
from kernelgate.protocol.faults import ProblemError
from kernelgate.sandbox.forkserver import ForkServer
from kernelgate.sandbox.policy import BASELINE
from kernelgate.timing.roofline import Ceilings
from kernelgate.timing.turns import DeviceTurn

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
        self._tools = Tools(settings, self.server, self._compiler, Ceilings(self.server))
        self._workshop = Workshop(self.server, Comparer(self.server), Cache(settings.cache_mb * MIB), settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._workshop.comparer.close()
        for server in (self.server, self._compile_server):
            if server is not None:
                server.close()

    def environment(self) -> Environment:
        """This starts an empty sandbox to see which layers hold."""
        with contextlib.closing(self.server.spawn("runner")) as sandbox:
            return self._tools.environment(sandbox.isolation)

    def ceilings(self) -> tuple[float, float]:
        """Operations in float32, and bytes from the device's main memory, in a second. This starts CUDA on a GPU."""
        try:
            ceilings = self._tools.ceilings
            return ceilings.operations_per_s("float32", "full"), ceilings.bytes_per_s(sys.maxsize)
        except ProblemError as error:
            raise SandboxError(f"a sandbox cannot use the device: its process {error}") from None

    def screen(self, reference: Source, progress: OnProgress = _silently) -> Screening:
        """Raises `SandboxError` when the fault is ours."""
        with contextlib.closing(self.handle(reference)) as handle:
            try:
                warnings = screen(handle, suite := usual_suite(reference), progress)
                if handle.spec.rule.equivalence == "structural":
                    warnings = [*warnings, *capture_warnings(handle, self.server, self.settings, suite)]
                return Screening(usable=True, warnings=[*describe_sizes(handle.spec.peer), *warnings])
            except Undecided as limit:  # another worker may have more
                return Screening(usable=True, warnings=[f"it could not be screened here: {limit}"])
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
        report.replay = replay_command(reference, submission.name, seed, options)
        with concluding(report), contextlib.ExitStack() as cleanup:
            progress(Progress(stage="starting"))
            self._examine(self.handle(reference), submission, options, report, progress, cleanup)
        if report.environment and (missing := missing_layers(report.environment)):
            report.warnings.append(f"uploaded code ran without {', '.join(missing)}, which this machine lacks")
        if report.environment and (trouble := self.server.machine.gpu_trouble):
            report.warnings.append(f"it ran on the CPU, since torch {trouble}")
        report.duration_s = time.monotonic() - started
        return Report.model_validate(_with_standings(report).model_dump())  # validation cleans the text

    def handle(self, reference: Source) -> ReferenceHandle:
        return ReferenceHandle(reference, self._workshop)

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
        def while_waiting() -> None:
            for candidate in candidates:
                candidate.runner.pause()
            progress(Progress(stage="waiting for the device"))

        def between_steps(step: Progress) -> None:
            turn.give_way()
            progress(step)

        def enter(source: Source, entry: str | None, report: Report) -> Candidate:
            try:
                source = source.as_submission() if reference.spec.calling.outputs and not entry else source
            except BadFileError as error:
                raise Failed(Finding(kind="bad_file", message=str(error))) from None
            candidates.append(Candidate(reference, suite, source, entry, options, self._tools, report, between_steps))
            return cleanup.enter_context(contextlib.closing(candidates[-1]))

        candidates: list[Candidate] = []
        suite = report.seed % SUITES
        cleanup.callback(reference.close)
        turn = DeviceTurn(self.settings.lock_dir, self.server.machine.hardware.device_id, while_waiting)
        cleanup.callback(turn.close)
        report.notes += reference.spec.notes
        report.peer = reference.spec.peer and reference.spec.peer.model_copy()
        report.warnings += describe_sizes(report.peer)
        report.warnings += screen(reference, suite, between_steps)
        rule = reference.spec.rule
        report.rule = rule.model_copy(update={"equivalence": options.equivalence or rule.equivalence})
        submission = enter(source, options.entry, report)
        submission.check()
        if not (options.benchmark and reference.spec.benchmarks) or submission.tally.interpreted:
            report.notes += [f"not compared with {options.rival.name}: nothing was timed"] if options.rival else []
            return
        benchmarking = Benchmarking(submission, self._tools, progress)
        if options.rival is not None:
            submission.runner.pause()
            benchmarking.admit(enter(options.rival, options.rival_entry, rival_report(report, options.rival)))
        with turn.alone():
            benchmarking.run(compiled=options.compiled_baseline)
        if turn.trouble and report.timings:
            report.warnings.append(f"other jobs may have used the device while it was timed: {turn.trouble}")


def missing_layers(environment: Environment) -> list[str]:
    """A private root keeps files out of reach as Landlock does."""
    in_force = {*environment.isolation, *(["landlock"] if "private-root" in environment.isolation else [])}
    return [layer for layer in BASELINE if layer not in in_force]


def replay_command(reference: Source, submission: str, seed: int, options: Options) -> str:
    paths = [f"./{name}" if name.startswith("-") else name for name in (reference.name, submission)]
    flags = {"--seed": seed, "--entry": options.entry, "--equivalence": options.equivalence}
    flags["--references"] = options.references
    given = [str(part) for flag in flags.items() if flag[1] is not None for part in flag]
    return shlex.join(["kernelgate", "verify", *paths, *given, *reference.sizing.flags])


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
    if so_far.numeric == "holds" and not report.findings:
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
