"""One submission in one job: its process, its checks, and what they leave in its report."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kernelgate.formats.source import Source
from kernelgate.judge import peers, resized, sanitizing
from kernelgate.judge.compilation import CompileCheck
from kernelgate.judge.counts import count_cases
from kernelgate.judge.endings import Failed, Undecided
from kernelgate.judge.evidence import save_inputs
from kernelgate.judge.examination import Examination
from kernelgate.judge.long_points import check_long_point
from kernelgate.judge.options import Options
from kernelgate.judge.reference import ReferenceHandle
from kernelgate.judge.runner import Runner
from kernelgate.judge.structure import StructureCheck
from kernelgate.judge.tally import Tally
from kernelgate.judge.trials import LARGE_BUDGET, Trials, finding_for
from kernelgate.model.report import Environment, Progress, Report
from kernelgate.model.settings import JudgeSettings
from kernelgate.protocol import requests
from kernelgate.protocol.faults import ProblemError
from kernelgate.protocol.replies import Entry
from kernelgate.protocol.spec import Loading
from kernelgate.render.text import NAMED_CUDA
from kernelgate.sandbox.forkserver import ForkServer
from kernelgate.timing.roofline import Ceilings


@dataclass(frozen=True)
class Tools:
    """What a judge keeps from one job to the next."""

    settings: JudgeSettings
    server: ForkServer
    compile_server: Callable[[], ForkServer]
    ceilings: Ceilings

    @property
    def on_gpu(self) -> bool:
        return self.server.on_gpu

    def environment(self, isolation: list[str]) -> Environment:
        machine = self.server.machine
        return Environment(
            device=machine.hardware.device,
            hardware=slug(machine.hardware.model),
            threads=self.settings.threads,
            versions=machine.versions,
            isolation=isolation,
        )


def slug(model: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)|@.*", "", model.lower())))[:64].strip("-")


@dataclass
class Candidate:
    reference: ReferenceHandle
    suite: int
    source: Source
    entry: str | None
    options: Options
    tools: Tools
    report: Report  # with its rule and seed
    progress: Callable[[Progress], None]

    def __post_init__(self) -> None:
        spec, settings, rule = self.reference.spec, self.tools.settings, self.report.rule
        assert rule is not None
        self.plan = self.reference.plan(self.suite)
        self._loading = Loading(entry=self.entry, calling=spec.calling)
        load = requests.LoadSubmission(loading=self._loading, rule=rule, budget=LARGE_BUDGET)
        self.runner = Runner(self.tools.server, self.source, self.options.timeout, load)
        self.trials = Trials(self.reference, self.runner, rule, step=False)
        self.tally = Tally(spec, self.tools.on_gpu)
        self._compile_check = CompileCheck(
            self.tools.compile_server, self.source, self._loading, settings.triton_target
        )

    def check(self) -> None:
        """Raises one of `endings`."""
        trials, report, tools = self.trials, self.report, self.tools
        self.progress(Progress(stage="loading the submission"))
        entry = self._start()
        with self._examining() as examination:
            if trials.rule.equivalence == "structural":
                where = self.source, tools.server, tools.settings, self._loading
                StructureCheck(trials, *where, self.options.resolve, report, self.progress).examine(
                    examination, self.suite
                )
            else:
                examination.check()
            self._sanitize(examination)
        launched = [check_long_point(self, point) for point in self.reference.spec.long_points]
        if entry.defines_triton_kernels and not any(launched):
            self._require_a_launch()
        report.equivalence.numeric = "holds"

    def _start(self) -> Entry:
        try:
            entry = self.runner.start()
        except ProblemError as error:
            raise Failed(finding_for(error.problem, None, self.runner)) from None
        self.trials.variant = self.trials.variant.model_copy(update={"step": entry.step})
        self.report.load_s = self.runner.load_s
        self.report.notes += [f"it {NAMED_CUDA}"] if entry.named_cuda else []
        self.tally.add_gaps(entry.gaps)
        return entry

    @contextlib.contextmanager
    def _examining(self) -> Iterator[Examination]:
        trials, report = self.trials, self.report
        with (
            self.saving_evidence(),
            peers.accounted(trials, self.tally, report),
            resized.doubted(trials, self.source, self.plan.cases, report),
        ):
            yield Examination(trials, self.plan, self.tally, self._compile_check, report, self.progress)

    def check_briefly(self) -> None:
        self._start()
        with self._examining() as examination:
            examination.check_briefly()

    def _require_a_launch(self) -> None:
        """A peer's kernel is written for a GPU and the problem's sizes, so elsewhere it may only have fallen back."""
        if self.tally.variants or self.tally.too_large or (self.tools.on_gpu and self.runner.has_compiled):
            return  # what torch.compile launches on a GPU is not seen
        fact, peer = "it defines Triton kernels, and launched none in any case", self.report.peer
        if peer is not None and (peer.sizes or not self.tools.on_gpu):
            raise Undecided(f"{fact}; they may run only on a GPU, or at other sizes")
        self.report.warnings.append(fact)

    def _sanitize(self, examination: Examination) -> None:
        if program := sanitizing.find_sanitizer(self.tools.settings, self.tools.on_gpu):
            self.progress(Progress(stage="running compute-sanitizer"))
            calls = examination.sample(sanitizing.MOST_CASES)
            sanitizing.sanitize(program, self.tools.server, self.source, calls, self.report, self._loading)
        elif self.tools.on_gpu:
            self.report.coverage.not_checked.append("accesses beside tensors, which need compute-sanitizer")

    @contextlib.contextmanager
    def saving_evidence(self) -> Iterator[None]:
        try:
            yield
        except Failed as ending:
            if (folder := self.options.save_inputs) is not None and (case := ending.finding.case) is not None:
                call = self.reference.comparer.lend(self.reference.call(case, self.trials.variant), to_host=True)
                self.report.notes.append(save_inputs(call, case, folder, Path(self.source.name).stem))
            raise

    def close(self) -> None:
        """Ends the process and completes the report, however the check ended."""
        report, tally, plan, compile_check = self.report, self.tally, self.plan, self._compile_check
        self.runner.close()
        report.log, report.kernels = self.runner.log, compile_check.kernels
        report.first_call_s = None if tally.interpreted else next(iter(tally.first_call_s.values()), None)
        gaps, report.coverage = report.coverage.not_checked, tally.coverage()
        report.coverage.not_checked += [*gaps, *plan.not_checked, *plan.unaffordable_benchmarks]
        report.coverage.not_checked += self.reference.spec.not_checked
        report.coverage.not_checked += [compile_check.gap] if compile_check.gap else []
        report.coverage.counts = count_cases(self.reference.spec, self.trials.endings.values())
        report.notes += sorted(tally.notes)
        report.notes += tally.large_points() if report.equivalence.numeric == "holds" else []
        report.warnings += compile_check.warnings
        report.equivalence.bitwise = "differs" if tally.bits_differ else "not_checked"
        report.environment = self.tools.environment(self.runner.isolation)
        report.environment.triton_interpreted = tally.interpreted or self.runner.has_interpreted
