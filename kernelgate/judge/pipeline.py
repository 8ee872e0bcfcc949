"""The judge: it never runs uploaded code, and uploaded code never issues a verdict."""

import contextlib
import functools
import secrets
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Self, get_args

from kernelgate.formats import ranks
from kernelgate.formats.source import Source
from kernelgate.judge import own_sizes
from kernelgate.judge.benchmarking import Benchmarking
from kernelgate.judge.cache import Cache
from kernelgate.judge.candidate import PLANS, Candidate, Tools
from kernelgate.judge.comparer import Comparer
from kernelgate.judge.disk import Disk
from kernelgate.judge.endings import Failed, NotJudged, Undecided
from kernelgate.judge.evidence import save_inputs
from kernelgate.judge.options import Options
from kernelgate.judge.peers import describe_sizes
from kernelgate.judge.ranks import check_each_count
from kernelgate.judge.reference import ReferenceHandle, Workshop
from kernelgate.judge.results import Job, Result, bad_file, build_report, result_of
from kernelgate.judge.screening import described, screen
from kernelgate.judge.stages import check
from kernelgate.judge.structure import capture_warnings
from kernelgate.judge.uses import try_other_uses
from kernelgate.model.errors import BadFileError, SandboxError, UsageError
from kernelgate.model.report import Environment, Finding, Progress, Report, Requirement, Rival, Screening
from kernelgate.model.settings import MIB, JudgeSettings
from kernelgate.protocol.faults import FaultError
from kernelgate.sandbox.keeper import KILLED
from kernelgate.sandbox.policy import missing_layers
from kernelgate.sandbox.process import heartbeat, off_the_device
from kernelgate.timing.device_lock import DeviceLock

OnProgress = Callable[[Progress], None]
TRIES_IF_KILLED = 2  # SIGKILL may come from outside, as when the machine runs out of memory


def _silently(progress: Progress) -> None:
    pass


@contextlib.contextmanager
def _beating(progress: OnProgress) -> Iterator[OnProgress]:
    """The latest progress is told again during a long call, so that whoever listens can end the job."""
    latest = [Progress(stage="starting")]

    def tell(step: Progress) -> None:
        latest[0] = step
        progress(step)

    token = heartbeat.set(lambda: progress(latest[0]))
    try:
        yield tell
    finally:
        heartbeat.reset(token)


def usual_plan(reference: Source) -> int:
    return int(reference.digest[:8], 16) % PLANS


class Judge:
    """Holds a warm fork server and a cache of reference work. It takes one job at a time."""

    def __init__(self, settings: JudgeSettings, borrowed: Tools | None = None) -> None:
        self.settings, self._owns_tools = settings, borrowed is None
        self._tools = borrowed or Tools(settings)
        self.server = self._tools.server
        self._workshop = Workshop(self.server, Comparer(self.server), Cache(settings.cache_mb * MIB), settings)

    def colleague(self) -> "Judge":
        """For a job at the same time, in another thread. Close it before this one."""
        return Judge(self.settings, self._tools)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._workshop.comparer.close()
        if self._owns_tools:
            self._tools.close()

    def environment(self) -> Environment:
        """This starts an empty sandbox to see which layers hold."""
        with contextlib.closing(self.server.spawn("runner")) as sandbox:
            return self._tools.environment(sandbox.isolation)

    def require_sandbox(self, why: str, other_lacks: Sequence[str] = ()) -> None:
        """Before running code that nobody has read. `why` says what is at stake."""
        lacks = [*(f"this machine cannot apply {layer}" for layer in missing_layers(self.environment())), *other_lacks]
        if lacks and not self.settings.allow_unsandboxed:
            raise UsageError(f"{'; '.join(lacks)}, and {why}. To go on regardless, set KERNELGATE_ALLOW_UNSANDBOXED=1")

    def ceilings(self) -> tuple[float, float]:
        """Operations in float32, and bytes from the device's main memory, in a second. This starts CUDA on a GPU."""
        try:
            ceilings = self._tools.ceilings
            return ceilings.operations_per_s("float32", "full"), ceilings.bytes_per_s(sys.maxsize)
        except FaultError as error:
            raise SandboxError(f"a sandbox cannot use the device: its process {error}") from None

    def screen(self, reference: Source, progress: OnProgress = _silently) -> Screening:
        """Raises `SandboxError` when the fault is ours."""
        with contextlib.closing(self.handle(reference)) as handle:
            try:
                warnings = screen(handle, plan_seed := usual_plan(reference), progress)
                if handle.spec.rule.equivalence == "structural":
                    warnings = [*warnings, *capture_warnings(handle, plan_seed)]
                return described(handle.spec, [*describe_sizes(handle.spec.peer), *warnings])
            except Undecided as limit:  # another worker may have more
                return Screening(usable=True, warnings=[f"it could not be screened here: {limit}"])
            except NotJudged as stop:
                if stop.ending.at_fault == "service" or KILLED in str(stop):
                    raise SandboxError(str(stop)) from None
                return Screening(usable=False, reason=str(stop))

    def verify(
        self, reference: Source, submission: Source, options: Options, progress: OnProgress = _silently
    ) -> Report:
        if not options.cache:
            return self._verify(self.handle(reference), submission, options, progress)
        disk, named = Disk(self.settings), list[str]()
        asked = options.model_dump(exclude={"rival", "resolve"})
        key = reference.digest, submission.digest, options.rival and options.rival.digest, asked
        if kept := disk.get(key):
            report = Report.model_validate_json(kept["report"])
            return report.model_copy(
                update={"reference": reference.name, "submission": submission.name, "reused": True}
            )

        def resolve(title: str) -> Source:
            named.append(title)
            return options.resolve(title)

        handle = ReferenceHandle(reference, self._workshop, disk)
        report = self._verify(handle, submission, options.model_copy(update={"resolve": resolve}), progress)
        if report.verdict == "passed" and not named:  # what a name stands for may change
            disk.put(key, {"report": report.model_dump_json()})
        disk.trim()
        return report

    def _verify(self, handle: ReferenceHandle, submission: Source, options: Options, progress: OnProgress) -> Report:
        started, reference = time.monotonic(), handle.source
        seed = options.seed if options.seed is not None else usual_plan(reference) + PLANS * secrets.randbelow(10**6)
        run = functools.partial(self._run, submission=submission, seed=seed, progress=progress)
        result = own_sizes.judge(handle, submission, options, run)
        job = Job(reference.name, submission.name, seed, _replay_command(reference, submission.name, seed, options))
        return build_report(job, result, time.monotonic() - started)

    def _run(
        self, handle: ReferenceHandle, options: Options, submission: Source, seed: int, progress: OnProgress
    ) -> Result:
        for _ in range(TRIES_IF_KILLED):
            with _beating(progress) as tell, contextlib.closing(_Run(handle, self._tools, options, seed, tell)) as run:
                result = run.judge(submission)
            if not (result.ending and KILLED in f"{result.ending.reason} {result.finding and result.finding.message}"):
                break
        return result

    def handle(self, reference: Source) -> ReferenceHandle:
        return ReferenceHandle(reference, self._workshop)


class _Run:
    """The processes of one job, and its hold on the device."""

    def __init__(
        self, reference: ReferenceHandle, tools: Tools, options: Options, seed: int, progress: OnProgress
    ) -> None:
        self._reference, self._tools, self._options, self._seed = reference, tools, options, seed
        self._progress = progress
        self._candidates: list[Candidate] = []
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(reference.close)

    def judge(self, source: Source) -> Result:
        """Each stage runs only while nothing has ended the job."""
        so_far = Result()
        screening, checking = (lambda: self._screen(source)), (lambda: self._check(source))
        for stage in (self._read_reference, screening, checking, self._time, self._try_uses):
            so_far = so_far if so_far.ending else so_far.then(result_of(stage))
        return so_far.then(self._candidates[0].summary(so_far)) if self._candidates else so_far

    def close(self) -> None:
        self._cleanup.close()

    def _read_reference(self) -> Result:
        self._progress(Progress(stage="starting"))
        device_id = self._tools.server.machine.hardware.device_id
        self._lock = DeviceLock(self._tools.settings.lock_dir, device_id, self._while_waiting)
        self._cleanup.callback(self._lock.close)
        if self._tools.on_gpu:  # a compiler disturbs a timing on the CPU, and none on a GPU
            self._cleanup.callback(off_the_device.reset, off_the_device.set(self._lock.stepped_out))
        spec = self._reference.spec
        return Result(notes=spec.notes, peer=spec.peer, warnings=describe_sizes(spec.peer))

    def _screen(self, source: Source) -> Result:
        # A wrong guess only costs time.
        is_step = any(b"def forward_backward(" in data for path, data in source.files.items() if path.endswith(".py"))
        warnings = screen(self._reference, self._seed % PLANS, self._between_trials, is_step)
        rule = self._reference.spec.rule
        required = [name for name in get_args(Requirement) if name in (*rule.require, *self._options.require)]
        level = self._options.equivalence or rule.equivalence
        self._rule = rule.model_copy(update={"equivalence": level, "require": required})
        return Result(warnings=warnings, rule=self._rule)

    def _check(self, source: Source, *, is_rival: bool = False) -> Result:
        rule, options = self._rule, self._options
        if is_rival:  # its graphs are not compared: it only has to be right enough to be worth timing
            rule = rule if rule.equivalence == "bitwise" else rule.model_copy(update={"equivalence": "numeric"})
            options = options.model_copy(update={"entry": options.rival_entry})
        try:
            source = source.as_submission() if self._reference.spec.calling.outputs and not options.entry else source
            counts = ranks.declared(source.files, options.entry)
        except BadFileError as error:
            raise bad_file(error) from None
        except FaultError as error:
            raise Failed(Finding(**error.fault.model_dump(exclude={"ended_process"}))) from None

        def on(count: int) -> tuple[Candidate, Result]:
            candidate = Candidate(
                self._reference, source, rule, self._seed, options, self._tools, self._between_trials, count
            )
            self._candidates[is_rival:] = [candidate]
            self._cleanup.callback(candidate.runner.close)
            return candidate, check(candidate)

        return check_each_count(counts, on) if counts else on(0)[1]

    def _time(self) -> Result:
        submission, rival = self._candidates[0], self._options.rival
        if rival is not None and (submission.kernels or submission.ranks):
            checked = result_of(lambda: self._check(rival, is_rival=True))
            kernels = [kernel for candidate in self._candidates[1:] for kernel in candidate.kernels]
            why = f"{'simulated ranks' if submission.ranks else 'kernels that run without a GPU'} are never timed"
            counted = {"kernels": kernels, "communication": checked.communication}
            return Result(rival=Rival(name=rival.name, verdict=checked.verdict, reason=why).model_copy(update=counted))
        if not (self._options.benchmark and self._reference.spec.benchmarks) or not submission.can_be_timed:
            return Result(notes=[f"not compared with {rival.name}: nothing was timed"] if rival else [])
        benchmarking = Benchmarking(submission, self._progress)
        if rival is not None:
            submission.runner.pause()
            checked = result_of(lambda: self._check(rival, is_rival=True))
            benchmarking.admit(rival.name, checked, *self._candidates[1:])
        with self._lock.alone():
            timed = benchmarking.run()
        if self._lock.trouble and timed.timings:
            trouble = f"other jobs may have used the device while it was timed: {self._lock.trouble}"
            return timed.then(Result(warnings=[trouble]))
        return timed.then(save_inputs(submission, timed))

    def _try_uses(self) -> Result:
        is_wanted = self._options.try_uses and not self._options.quick
        return try_other_uses(self._candidates[0]) if is_wanted and not self._candidates[0].ranks else Result()

    def _while_waiting(self) -> None:
        for candidate in self._candidates:
            candidate.runner.pause()
        self._progress(Progress(stage="waiting for the device"))

    def _between_trials(self, progress: Progress) -> None:
        self._lock.give_way()
        self._progress(progress)


def _replay_command(reference: Source, submission: str, seed: int, options: Options) -> str:
    paths = [
        f"./{name}" if name.startswith("-") else name for name in (options.reference_path or reference.name, submission)
    ]
    flags = {"--seed": seed, "--entry": options.entry, "--equivalence": options.equivalence}
    flags["--references"] = options.references
    given = [str(part) for flag in flags.items() if flag[1] is not None for part in flag]
    given += [part for name in options.require for part in ("--require", name)]
    return shlex.join(["kernelgate", "verify", *paths, *given, *reference.sizing.flags])
