"""One submission against one screened reference: every case, and then what a GPU's tools say."""

import contextlib
import itertools
import random
from collections.abc import Iterator

from kernelgate.cases import followups, sizes
from kernelgate.judge.candidate import Candidate
from kernelgate.judge.endings import Failed, OverLimit, Skipped, Undecided
from kernelgate.judge.explain import Explainer
from kernelgate.judge.results import Result, result_of
from kernelgate.judge.screening import needed_cases
from kernelgate.judge.tally import launch_of
from kernelgate.judge.trials import LARGE_BUDGET, ORDINARY_BUDGET, Trial
from kernelgate.model.codes import Reason
from kernelgate.model.regimes import CONTIGUOUS, PLAIN
from kernelgate.model.report import Case, Point, Progress
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call
from kernelgate.protocol.faults import Fault, FaultError
from kernelgate.render.text import describe_case, describe_point

MOST_COMPILED_CASES, MOST_SPECIALISING_CASES, MOST_EMULATED_CASES = 8, 3, 4
MOST_WORK_PER_ELEMENT = 100  # interpreted operations; even a scalar loop needs far fewer
REPEATS = BRIEF_CASES = 3


def examine(candidate: Candidate, so_far: Result) -> Result:
    examination = _Examination(candidate)
    return result_of(examination.check).then(Result(notes=examination.notes, warnings=examination.warnings))


def examine_briefly(candidate: Candidate, so_far: Result) -> Result:
    return result_of(_Examination(candidate).check_briefly)


def require_a_launch(candidate: Candidate, so_far: Result) -> Result:
    """Otherwise all that was checked may be a fallback."""
    tally, on_gpu = candidate.tally, candidate.tools.on_gpu
    if (
        not tally.owes_a_launch
        or tally.variants
        or tally.variants_in_uses
        or tally.too_large
        or (on_gpu and candidate.runner.has_compiled)
    ):
        return Result()  # what torch.compile launches on a GPU is not seen
    fact = "it defines kernels, and launched none in any case"
    raise Undecided(Reason.NO_LAUNCH, f"{fact}; they may run only on a GPU, or at other sizes")


class _Examination:
    def __init__(self, candidate: Candidate) -> None:
        self.trials, self.plan, self.tally = candidate.trials, candidate.plan, candidate.tally
        self._tools = candidate.tools
        self.compile_check, self.progress = candidate.compile_check, candidate.progress
        self._calls = candidate.plain_calls
        self._reference, self._spec = candidate.reference, candidate.reference.spec
        self._rng = random.Random(f"examination {candidate.seed}")  # the bare seed would repeat the planner's draws
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self._done = self._total = 0
        self._last_skip: Skipped | None = None
        self._compiled_points: list[Point] = []
        self._unrun: dict[str, Fault] = {}  # the points that the emulator could not run either, and why

    def check(self) -> None:
        plan, tally = self.plan, self.tally
        fresh = self._reference.ask(requests.PlanFreshCases(seed=self._rng.getrandbits(48)))
        later = [case for case in (*plan.large, *plan.benchmarks) if case not in plan.cases]
        self._total = len(plan.cases) + len(fresh) + len(later)
        for case in (*plan.cases, *fresh):
            budget = self._large_budget() if self._spec.listed else ORDINARY_BUDGET  # it has no small points
            # A large case is not repeated, so a fresh one runs as production would run it.
            self._check(case, budget, poison=not (case in fresh and case.point in plan.in_slabs))
        largest = list({repr(case): case for case in tally.variants.values()}.values())
        further = followups.around_blocks(self._spec, tally.passed, tally.block_sizes, self._rng)
        further += followups.for_every_config(largest, tally.configs)
        self._total += len(further)
        for case in further:
            self._check(case, self._large_budget() if self._spec.listed else 2 * ORDINARY_BUDGET)
        self._repeat()
        for case in later:
            if case in plan.benchmarks[::2]:
                self._forget_compiled(case)
            self._check(case, self._large_budget(), is_due=True)
        if tally.interpreted:
            self._require_termination()
        if tally.in_triton:
            self._compile()
            self._emulate()
        self._require_enough()

    def check_briefly(self) -> None:
        cases = self.plan.cases[:BRIEF_CASES]
        self._total = len(cases)
        for case in cases:
            self._check(case, LARGE_BUDGET)
        if not self.tally.informative:
            why = "it is too large to run without a GPU" if self.tally.too_large else "no case could be checked"
            raise Undecided(Reason.TOO_FEW_CASES, why)

    def _large_budget(self) -> int:
        """Many large points must not make the interpreter run out of time."""
        submission = self.trials.submission
        is_late = self.tally.interpreted and submission.spent_s > submission.limit_s / 2
        return ORDINARY_BUDGET if is_late else LARGE_BUDGET

    def _check(self, case: Case, budget: int, *, poison: bool = True, is_due: bool = False) -> None:
        """A case that `is_due` is worth compiling for. Others are made smaller."""
        self.progress(Progress(stage="checking", done=self._done, total=self._total))
        self._done += 1
        point, tally, is_due = case.point, self.tally, is_due or bool(self._spec.listed)
        if repr(point) in self._unrun:
            return
        if is_due and tally.interpreted and point in (*self.plan.beyond_interpreting, *self._compiled_points):
            case = case.but(compiled=True)
        while (fault := (trial := self._attempt(case, budget, poison=poison)).unrun) is not None:
            if fault.kind == Reason.TOO_LARGE and is_due and not case.compiled and case.point == point:
                self._compiled_points.append(point)
                case = case.but(compiled=True)
            elif fault.kind == Reason.TOO_LARGE or (case.compiled and isinstance(fault.kind, Reason)):
                tally.too_large.setdefault(repr(case.point), case)
                self._unrun |= {repr(case.point): fault} if case.compiled else {}
                smaller = sizes.halve(self._spec, case.point, case.turn // 2)
                if smaller is None or case.but(compiled=False) in self.plan.benchmarks:
                    return
                case = case.but(point=smaller, compiled=False)
            elif fault.kind == Reason.NOT_INTERPRETABLE and not self.trials.all_compiled:
                self.compile_check.run(self._calls([case]))  # a kernel that does not compile is at fault itself
                self.notes.append(f"its cases were compiled and emulated, since {fault}")
                self.trials.all_compiled = True
            elif (case.layout, case.upstream) == (CONTIGUOUS, CONTIGUOUS):
                code = fault.kind if isinstance(fault.kind, Reason) else Reason.UNUSABLE_CASE
                raise Undecided(code, f"{fault}, with {describe_case(case)}")
            else:
                tally.declined.append(trial)
                case = case.but(layout=CONTIGUOUS, layout_of=None, upstream=CONTIGUOUS)  # its values still count
        if case.compiled and trial.passed:
            tally.too_large.pop(repr(case.point), None)

    def _attempt(self, case: Case, budget: int, *, poison: bool = True) -> Trial:
        trial = self.trials.attempt(case, budget, poison=poison)
        self.tally.add(trial)
        self._last_skip = trial.skipped or self._last_skip
        if trial.finding is not None:
            self.progress(Progress(stage="shrinking the failure"))
            raise Failed(Explainer(self.trials, trial, self.plan.cases).explain())
        if self.tally.in_triton and self.compile_check.has_target:
            self._tools.compile_server()  # warms up while the cases run
        return trial

    def _forget_compiled(self, case: Case) -> None:
        try:
            self.trials.submission.forget_compiled()
        except FaultError as error:
            raise Failed(self.trials.finding(error.fault, case)) from None

    def _require_termination(self) -> None:
        """A loop that never ends also spends the interpreter's budget, and must not pass as a large point."""
        spec, tally = self._spec, self.tally
        stopped = [case for case in tally.too_large.values() if case.point not in self.plan.beyond_interpreting]
        if not stopped:
            return
        case = min(stopped, key=lambda case: sizes.volume(spec, case.point))
        larger = [other for other in tally.passed if sizes.contains(spec, other.point, case.point)]
        elements = sum(values.size for values in self._reference.call(case, self.trials.style).tensors().values())
        if not larger and elements * MOST_WORK_PER_ELEMENT > LARGE_BUDGET:
            return
        # With the autotune config under which the larger case finished.
        trial = self._attempt(case.but(turn=larger[0].turn) if larger else case, LARGE_BUDGET)
        if trial.unrun is not None and trial.unrun.kind == Reason.TOO_LARGE:
            why = f"a kernel may never finish: it was still running with {describe_case(case)}"
            raise Undecided(Reason.MAY_NOT_FINISH, why)
        if trial.passed:
            del tally.too_large[repr(case.point)]

    def _repeat(self) -> None:
        """The same inputs several times, and outside deterministic mode, as production runs them."""
        if self.tally.largest is None or self.tally.largest.point in self.plan.in_slabs or self.tally.random:
            return
        case = self.tally.largest.but(values=PLAIN, values_of=None, turn=1)
        outcomes = [self._attempt(case, 2 * ORDINARY_BUDGET, poison=False).outcome for _ in range(REPEATS)]
        first, *others = [outcome.tensors if outcome else {} for outcome in outcomes]
        differing = [self._reference.comparer.distance(other, first).other_bits for other in others if other]
        for key in (key for key in first if any(key in keys for keys in differing)):
            where = describe_point(case.point)
            self.notes.append(f"{key} differs from run to run, within its allowance, at {where}")

    def _telling_cases(self) -> list[Case]:
        """The smallest case matters too: the compiler turns an argument that equals 1 into a constant."""
        return [case for case in (*self.tally.passed[:1], *self.tally.variants.values()) if not case.compiled]

    def _emulate(self) -> None:
        """What happens between the warps of a program shows only in its compiled code."""
        if not self.compile_check.has_target or self.trials.all_compiled:
            return
        self.progress(Progress(stage="emulating the compiled kernels"))
        for case in list({repr(case.point): case for case in self._telling_cases()}.values())[:MOST_EMULATED_CASES]:
            plain = Case(point=case.point, seed=case.seed, turn=case.turn, compiled=True)
            self.tally.not_emulated = self._attempt(plain, ORDINARY_BUDGET).unrun or self.tally.not_emulated

    def _compile(self) -> None:
        self.progress(Progress(stage=f"compiling for {self.compile_check.target}"))
        cases = self._telling_cases()
        cases += [case for case in self.plan.benchmarks if case.point not in self.plan.beyond_interpreting]
        calls = list(itertools.islice(self._calls(cases), MOST_COMPILED_CASES))
        self.compile_check.run(itertools.chain(calls, self._specialising([case for case, _ in calls])))
        wrapping = [
            place for place, share in self.tally.narrow_offsets.items() if share * self.plan.largest_tensor >= 2**31
        ]
        if wrapping:
            self.warnings.append(
                f"32-bit offsets at {', '.join(sorted(wrapping)[:8])} could wrap at sizes that were not run: "
                f"the reference reaches {self.plan.largest_tensor} elements in one tensor; "
                "convert the program id with .to(tl.int64)"
            )

    def _specialising(self, compiled: list[Case]) -> Iterator[tuple[Case, Call]]:
        """A few more calls, so that each argument is compiled as 1, as a multiple of 16 and as neither, if it was."""
        launched = self.tally.specialised
        left = set().union(*launched.values()) - set().union(*(launched.get(launch_of(case), ()) for case in compiled))
        passed = {launch_of(case): case for case in self.tally.passed if case.point not in self.plan.in_slabs}
        for _ in range(MOST_SPECIALISING_CASES):
            best = max(
                passed,
                key=lambda name: sum(4 if "=1" in each else 1 for each in launched.get(name, set()) & left),
                default="",
            )
            if not launched.get(best, set()) & left:
                return
            left -= launched[best]
            case = passed[best].but(values=PLAIN, values_of=None)
            with contextlib.suppress(Skipped):
                yield case, self._reference.call(case, self.trials.style)

    def _require_enough(self) -> None:
        if self.tally.informative < (needed := needed_cases(self.plan)):
            drowned = len(self.tally.passed) - self.tally.informative
            why = f"; in {drowned} more, the results are no larger than their rounding errors" if drowned else ""
            few = f"only {self.tally.informative} cases could be checked, and a pass needs {needed}"
            raise Undecided(Reason.TOO_FEW_CASES, few + why)
        if self.plan.unaffordable_benchmarks:
            raise Undecided(Reason.NEEDS_MEMORY, f"a benchmark is too large: {self.plan.unaffordable_benchmarks[0]}")
        for point in self._spec.benchmarks:
            if all(case.point != point for case in self.tally.passed):
                if (fault := self._unrun.get(repr(point))) and isinstance(fault.kind, Reason):
                    raise Undecided(fault.kind, f"the benchmark {describe_point(point)} did not run: {fault}")
                code = Reason.NEEDS_MEMORY if isinstance(self._last_skip, OverLimit) else Reason.UNUSABLE_CASE
                raise Undecided(code, f"the benchmark {describe_point(point)} cannot be judged: {self._last_skip}")
