"""One submission in one job: its process, and the instruments that the stages use on it."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from kernelgate.formats.source import Source
from kernelgate.judge.builds import Builds
from kernelgate.judge.compilation import CompileCheck
from kernelgate.judge.counts import count_cases
from kernelgate.judge.endings import Failed, Skipped
from kernelgate.judge.options import Options
from kernelgate.judge.reference import ReferenceHandle
from kernelgate.judge.results import Result
from kernelgate.judge.runner import Runner
from kernelgate.judge.tally import Tally
from kernelgate.judge.trials import LARGE_BUDGET, Trials
from kernelgate.model.codes import Unchecked
from kernelgate.model.kernels import CompiledKernel, heaviest
from kernelgate.model.report import Case, Environment, Gap, Progress, Rule
from kernelgate.model.settings import JudgeSettings
from kernelgate.model.work import Work
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.spec import Loading
from kernelgate.sandbox.forkserver import ForkServer
from kernelgate.sandbox.policy import missing_layers
from kernelgate.timing.roofline import Ceilings

# A seed's remainder picks the plan, whose reference work is cached; the whole seed picks the fresh cases.
PLANS = 1000


class Tools:
    """What a judge keeps from one job to the next. Judges in several threads may share them."""

    def __init__(self, settings: JudgeSettings) -> None:
        self.settings, self.server = settings, ForkServer(settings)
        self.ceilings = Ceilings(self.server)
        self.server.build = Builds(self.server, settings).get
        self._compile_server: ForkServer | None = None
        self._starting = threading.Lock()

    def compile_server(self) -> ForkServer:
        with self._starting:
            self._compile_server = self._compile_server or ForkServer(self.settings, "compile")
            self._compile_server.build = self.server.build
            return self._compile_server

    def close(self) -> None:
        for server in filter(None, (self.server, self._compile_server)):
            server.close()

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
    source: Source
    rule: Rule
    seed: int
    options: Options
    tools: Tools
    progress: Callable[[Progress], None]
    ranks: int = 0

    def __post_init__(self) -> None:
        spec, tools = self.reference.spec, self.tools
        self.plan = self.reference.plan(self.seed % PLANS)
        self.loading = Loading(entry=self.options.entry, calling=spec.calling)
        load = requests.LoadSubmission(loading=self.loading, rule=self.rule, budget=LARGE_BUDGET)
        self.runner = Runner(tools.server, self.source, self.options.timeout, load, tools.compile_server, self.ranks)
        self.trials = Trials(self.reference, self.runner, self.rule, step=False, quick=self.options.quick)
        self.tally = Tally(spec, tools.on_gpu)
        self.compile_check = CompileCheck(self.runner, tools.settings.triton_target)
        self.stand_in: str | None = None
        self.work: Work | None = None

    def load(self) -> Result:
        self.progress(Progress(stage="loading the submission"))
        try:
            entry = self.runner.start()
        except FaultError as error:
            raise Failed(self.trials.finding(error.fault, None)) from None
        self.trials.style = self.trials.style.model_copy(update={"step": entry.step})
        self.tally.owes_a_launch, self.stand_in = entry.has_kernels, entry.stand_in
        path = f"its path without {', '.join(entry.absent[:8])}: it ran as if that were installed, and no call used it"
        gaps = [Gap.of(Unchecked.OTHER_PATH, path)] if entry.absent else []
        if entry.probed:
            path = f"its path with {', '.join(entry.probed[:8])}: it asked for that, which is not installed here"
            gaps.append(Gap.of(Unchecked.OTHER_PATH, path))
        return Result(load_s=self.runner.load_s + self.runner.building_s, gaps=gaps)

    def plain_calls(self, cases: Iterable[Case]) -> Iterator[tuple[Case, Call]]:
        """One at each of the cases' points."""
        for case in {repr(case.point): case for case in cases}.values():
            plain = Case(point=case.point, seed=case.seed, turn=case.turn)
            with contextlib.suppress(Skipped):
                yield plain, self.reference.call(plain, self.trials.style)

    @property
    def can_be_timed(self) -> bool:
        return not (self.tally.interpreted or self.ranks)

    @property
    def kernels(self) -> list[CompiledKernel]:
        return heaviest([*self.compile_check.kernels, *self.tally.kernels])

    def summary(self, so_far: Result) -> Result:
        """What the instruments hold, however the checks ended."""
        tally, spec, compile_check = self.tally, self.reference.spec, self.compile_check
        self.runner.close()
        environment = self.tools.environment(self.runner.isolation)
        environment.triton_interpreted = tally.interpreted or self.runner.has_interpreted
        environment.stand_in = self.stand_in
        environment.hardware = self.options.hardware or environment.hardware
        warnings = list(compile_check.warnings)
        if missing := missing_layers(environment):
            warnings.append(f"uploaded code ran without {', '.join(missing)}, which this machine lacks")
        if trouble := self.tools.server.machine.gpu_trouble:
            warnings.append(f"it ran on the CPU, since torch {trouble}")
        return Result(
            notes=sorted(tally.notes) + (tally.large_points() if so_far.numeric_holds else []),
            warnings=warnings,
            gaps=[*tally.gaps(), *self.plan.all_gaps, *spec.gaps, *compile_check.gaps],
            bits_differ=tally.bits_differ,
            kernels=self.kernels,
            coverage=tally.coverage(count_cases(spec, self.trials.fates.values())),
            environment=environment,
            first_call_s=next(iter(tally.first_call_s.values()), None) if self.can_be_timed else None,
            log=self.runner.log,
        )
