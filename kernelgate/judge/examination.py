"""One submission against one screened reference: every case, and then what a GPU's tools say."""

import contextlib
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kernelgate.cases import followups, sizes
from kernelgate.judge.compilation import CompileCheck
from kernelgate.judge.endings import Failed, Skipped, Undecided
from kernelgate.judge.explain import Explainer
from kernelgate.judge.screening import needed_cases
from kernelgate.judge.tally import Tally
from kernelgate.judge.trials import LARGE_BUDGET, ORDINARY_BUDGET, Trial, Trials
from kernelgate.model.regimes import CONTIGUOUS, PLAIN
from kernelgate.model.report import Case, Progress, Report
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call
from kernelgate.protocol.faults import ProblemError
from kernelgate.protocol.replies import Plan
from kernelgate.render.text import describe_case, describe_point

MOST_COMPILED_CASES = 8
MOST_WORK_PER_ELEMENT = 100  # interpreted operations; even a scalar loop needs far fewer
REPEATS = BRIEF_CASES = 3


@dataclass
class Examination:
    """Its methods fill in the report, and raise one of `endings` to stop."""

    trials: Trials
    plan: Plan
    tally: Tally
    compile_check: CompileCheck
    report: Report
    progress: Callable[[Progress], None]

    def __post_init__(self) -> None:
        self._reference = self.trials.reference
        self._spec = self._reference.spec
        self._rng = random.Random(f"examination {self.report.seed}")  # the bare seed would repeat the planner's draws
        self._done = self._total = 0
        self._last_skip: str | None = None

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
        further += followups.on_a_used_module(self._spec, tally.passed, plan.in_slabs)
        self._total += len(further)
        for case in further:
            self._check(case, self._large_budget() if self._spec.listed else 2 * ORDINARY_BUDGET)
        self._repeat()
        for case in later:
            if tally.interpreted and case.point in plan.beyond_interpreting:
                tally.too_large.setdefault(repr(case.point), case)
                continue
            if case in plan.benchmarks[::2]:
                self._forget_compiled(case)
            self._check(case, self._large_budget())
        if tally.interpreted:
            self._require_termination()
            self._compile()
        self._require_enough()

    def check_briefly(self) -> None:
        cases = self.plan.cases[:BRIEF_CASES]
        self._total = len(cases)
        for case in cases:
            self._check(case, LARGE_BUDGET)
        if not self.tally.informative:
            raise Undecided(
                "it is too large for Triton's interpreter" if self.tally.too_large else "no case could be checked"
            )

    def _large_budget(self) -> int:
        """Many large points must not make the interpreter run out of time."""
        submission = self.trials.submission
        is_late = self.tally.interpreted and submission.spent_s > submission.limit_s / 2
        return ORDINARY_BUDGET if is_late else LARGE_BUDGET

    def _check(self, case: Case, budget: int, *, poison: bool = True) -> None:
        self.progress(Progress(stage="checking", done=self._done, total=self._total))
        self._done += 1
        if case.point in self.plan.in_slabs and repr(case.point) in self.tally.too_large:
            return
        while (problem := (trial := self._attempt(case, budget, poison=poison)).unrun) is not None:
            if problem.kind == "too_large":
                self.tally.too_large.setdefault(repr(case.point), case)
                smaller = sizes.halve(self._spec, case.point, case.turn // 2)
                if smaller is None or case in self.plan.benchmarks:
                    return
                case = case.but(point=smaller)
            elif (case.layout, case.upstream) != (CONTIGUOUS, CONTIGUOUS):
                self.tally.declined.append(trial)
                case = case.but(layout=CONTIGUOUS, layout_of=None, upstream=CONTIGUOUS)  # its values still count
            else:
                self.compile_check.run(self._calls([case]))  # a kernel that does not compile is at fault itself
                raise Undecided(f"{problem}, with {describe_case(case)}")

    def _attempt(self, case: Case, budget: int, *, poison: bool = True) -> Trial:
        trial = self.trials.attempt(case, budget, poison=poison)
        self.tally.add(trial)
        self._last_skip = trial.skipped or self._last_skip
        if trial.finding is not None:
            self.progress(Progress(stage="shrinking the failure"))
            raise Failed(Explainer(self.trials, trial, self.plan.cases).explain())
        if self.tally.interpreted and self.compile_check.target != "none":
            self.compile_check.server()  # warms up while the cases run
        return trial

    def _forget_compiled(self, case: Case) -> None:
        try:
            self.trials.submission.forget_compiled()
        except ProblemError as error:
            raise Failed(self.trials.finding(error.problem, case)) from None

    def _require_termination(self) -> None:
        """A loop that never ends also spends the interpreter's budget, and must not pass as a large point."""
        spec, tally = self._spec, self.tally
        stopped = [case for case in tally.too_large.values() if case.point not in self.plan.beyond_interpreting]
        if not stopped:
            return
        case = min(stopped, key=lambda case: sizes.volume(spec, case.point))
        larger = [other for other in tally.passed if sizes.contains(spec, other.point, case.point)]
        elements = sum(values.size for values in self._reference.call(case, self.trials.variant).tensors().values())
        if not larger and elements * MOST_WORK_PER_ELEMENT > LARGE_BUDGET:
            return
        # With the autotune config under which the larger case finished.
        trial = self._attempt(case.but(turn=larger[0].turn) if larger else case, LARGE_BUDGET)
        if trial.unrun is not None and trial.unrun.kind == "too_large":
            raise Undecided(f"a Triton kernel may never finish: it was still running with {describe_case(case)}")
        if trial.passed:
            del tally.too_large[repr(case.point)]

    def _repeat(self) -> None:
        """The same inputs several times, and outside deterministic mode, as production runs them."""
        if self.tally.largest is None or self.tally.largest.point in self.plan.in_slabs:
            return
        case = self.tally.largest.but(values=PLAIN, values_of=None, turn=1)
        outcomes = [self._attempt(case, 2 * ORDINARY_BUDGET, poison=False).outcome for _ in range(REPEATS)]
        first, *others = [outcome.tensors if outcome else {} for outcome in outcomes]
        differing = [self._reference.comparer.distance(other, first).other_bits for other in others if other]
        for label in (label for label in first if any(label in labels for labels in differing)):
            where = describe_point(case.point)
            self.report.notes.append(f"{label} differs from run to run, within its allowance, at {where}")

    def _calls(self, cases: list[Case]) -> Iterator[tuple[Case, Call]]:
        for case in cases:
            plain = case.but(values=PLAIN, values_of=None, layout=CONTIGUOUS, layout_of=None, upstream=CONTIGUOUS)
            plain = plain.but(reused=False)
            with contextlib.suppress(Skipped):
                yield plain, self._reference.call(plain, self.trials.variant)

    def sample(self, count: int) -> list[tuple[Case, Call]]:
        """Plain calls at points that passed: the largest of each Triton variant, and others from small to large."""
        ordinary = [case for case in self.tally.passed if case not in (*self.plan.large, *self.plan.benchmarks)]
        ordinary = ordinary or self.tally.passed[:1]
        cases = [case for case in self.tally.variants.values() if case in ordinary][: count // 2]
        cases += ordinary[:: 1 + len(ordinary) // (count - len(cases))]
        return list(self._calls(list({repr(case.point): case for case in cases}.values())))

    def _compile(self) -> None:
        self.progress(Progress(stage=f"compiling for {self.compile_check.target}"))
        # The smallest case matters too: the compiler turns an argument that equals 1 into a constant.
        cases = [*self.tally.passed[:1], *self.tally.variants.values()]
        cases += [case for case in self.plan.benchmarks if case.point not in self.plan.beyond_interpreting]
        self.compile_check.run(
            self._calls(list({repr(case.point): case for case in cases}.values())[:MOST_COMPILED_CASES])
        )
        wrapping = [
            place for place, share in self.tally.narrow_offsets.items() if share * self.plan.largest_tensor >= 2**31
        ]
        if wrapping:
            self.report.warnings.append(
                f"32-bit offsets at {', '.join(sorted(wrapping)[:8])} could wrap at sizes that were not run: "
                f"the reference reaches {self.plan.largest_tensor} elements in one tensor; "
                "convert the program id with .to(tl.int64)"
            )

    def _require_enough(self) -> None:
        if self.tally.lacks_parameters:
            absent = ", ".join(sorted(self.tally.unshared))
            raise Undecided(f"the module lacks {absent}, so it can equal the reference only at their initial values")
        if not self.trials.variant.vary_state:
            self.report.warnings.append(
                f"the module's state has other {'tensors' if self._spec.peer else 'names'} than the reference's, "
                "so all state kept its initial values, "
                "and a forgotten weight of ones or bias of zeros would not show"
            )
        if self.tally.informative < (needed := needed_cases(self.plan)):
            drowned = len(self.tally.passed) - self.tally.informative
            why = f"; in {drowned} more, the results are no larger than their rounding errors" if drowned else ""
            raise Undecided(f"only {self.tally.informative} cases could be checked, and a pass needs {needed}{why}")
        if self.tally.interpreted:
            return
        if self.plan.unaffordable_benchmarks:
            raise Undecided(f"a benchmark is too large: {self.plan.unaffordable_benchmarks[0]}")
        for point in self._spec.benchmarks:
            if all(case.point != point for case in self.tally.passed):
                raise Undecided(f"the benchmark {describe_point(point)} cannot be judged: {self._last_skip}")
