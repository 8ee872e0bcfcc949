"""Trying one case: run the submission, and compare what it did with what the reference allows."""

from dataclasses import dataclass, field

from kernelgate.judging.counts import Ending
from kernelgate.judging.endings import NotJudged, Skipped, Undecided
from kernelgate.judging.reference import ReferenceHandle
from kernelgate.judging.runner import Runner
from kernelgate.numeric.compare import (
    Comparison,
    compare,
    differing_bits,
    first_differing_element,
    unbalanced_tie,
    worst_element,
)
from kernelgate.protocol.calls import Variant
from kernelgate.protocol.expectations import Expectation
from kernelgate.protocol.faults import Problem, ProblemError
from kernelgate.protocol.labels import is_output
from kernelgate.protocol.replies import Outcome
from kernelgate.report import Case, Finding, Mismatch, Precision, Rule

# In interpreted operations, of which a core does about 40,000 a second.
ORDINARY_BUDGET, LARGE_BUDGET = 30_000, 400_000
CLOSE_RATIO = 0.5
NUMERIC_FINDINGS = ("wrong_value", "wrong_shape", "wrong_dtype", "check_failed")


@dataclass
class Trial:
    """A case passed if it has no finding and was not set aside."""

    case: Case
    finding: Finding | None = None
    skipped: str | None = None  # by the reference
    unrun: Problem | None = None  # too large, declined, or beyond the interpreter
    outcome: Outcome | None = None
    comparison: Comparison | None = None
    informative: bool = False
    ratio: float = 0.0
    other_bits: list[str] = field(default_factory=list)  # the tensors whose bits differ from the reference's

    @property
    def passed(self) -> bool:
        return self.finding is None and self.skipped is None and self.unrun is None


class Trials:
    def __init__(self, reference: ReferenceHandle, submission: Runner, rule: Rule, step: bool) -> None:
        self.reference, self.submission, self.rule = reference, submission, rule
        self.variant = Variant(step=step)
        self.endings: dict[str, tuple[Case, Ending]] = {}  # under the rule itself, those of shrinking too

    def attempt(
        self, case: Case, budget: int = ORDINARY_BUDGET, *, precision: Precision | None = None, poison: bool = True
    ) -> Trial:
        trial = self._attempt(case, budget, precision or self.rule.precision, poison)
        if precision is None and self.endings.get(key := repr(case), (case, None))[1] != "failed":
            self.endings[key] = case, "passed" if trial.passed else "failed" if trial.finding else "skipped"
        return trial

    def _attempt(self, case: Case, budget: int, precision: Precision, poison: bool) -> Trial:
        try:
            call = self.reference.call(case, self.variant)
            try:
                outcome = self.submission.run(call, case.turn, budget, poison=poison)
            except ProblemError as error:
                refused = call.rearranged and error.problem.kind in ("raised", "interpreter_gap")
                if refused or error.problem.kind in ("too_large", "interpreter_gap"):
                    return Trial(case, unrun=error.problem)
                finding = self.finding(error.problem, case)
                if not error.problem.ended_process:
                    # A kernel may refuse values on which the reference is not finite either.
                    self.reference.expectation(case, self.variant, precision, thorough=False)
                return Trial(case, finding)
            if outcome.state_differs and self.variant.vary_state:
                # Its own parameters come from the seed, and match ours only while those stay as built.
                self.variant = self.variant.model_copy(update={"vary_state": False})
                return self._attempt(case, budget, precision, poison)
            return self.assess(case, outcome, precision)
        except Skipped as reason:
            return Trial(case, skipped=str(reason))

    def assess(self, case: Case, outcome: Outcome, precision: Precision) -> Trial:
        """The quick allowance is never the larger, so only what comes close to it needs the thorough one."""
        trial = self._compare(case, outcome, self.reference.expectation(case, self.variant, precision, thorough=False))
        if trial.ratio > CLOSE_RATIO:
            trial = self._compare(
                case, outcome, self.reference.expectation(case, self.variant, precision, thorough=True)
            )
        if trial.finding is None and self.reference.spec.has_check:
            outputs = {label: array for label, array in outcome.tensors.items() if is_output(label)}
            if complaint := self.reference.check(case, self.variant, outputs):
                trial.finding = Finding(kind="check_failed", message=f"the reference's {complaint}", case=case)
        return trial

    def finding(self, problem: Problem, case: Case | None) -> Finding:
        return finding_for(problem, case, self.submission)

    def _compare(self, case: Case, outcome: Outcome, expectation: Expectation) -> Trial:
        trial = Trial(case, outcome=outcome, informative=expectation.informative)
        due = {label: e for label, e in expectation.tensors.items() if not outcome.excuses(label)}
        expectation = expectation.model_copy(update={"tensors": due})
        if fault := _wrong_attributes(outcome, expectation):
            trial.finding = Finding(kind=fault[0], message=fault[1], case=case)
            return trial
        if outcome.damage:
            trial.finding = Finding(kind=outcome.damage[0].kind, message=outcome.damage[0].message, case=case)
            return trial

        trial.other_bits = [label for label, e in due.items() if differing_bits(outcome.tensors[label], e.native).any()]
        judged = [label for label in trial.other_bits if not (self.reference.spec.has_check and is_output(label))]
        for label in judged:
            comparison = compare(label, outcome.tensors[label], due[label])
            trial.ratio = max(trial.ratio, comparison.worst)
            if comparison.worst > 1:
                mismatch = worst_element(comparison)
                allowed = "" if mismatch.allowed == "0" else f" (allowed ±{mismatch.allowed})"
                trial.finding, trial.comparison = _mismatch("wrong_value", mismatch, allowed, case), comparison
                return trial
            if tie := unbalanced_tie(comparison):
                about = f", summed with the {tie.wrong_elements - 1} that it ties with,"
                trial.finding = _mismatch("wrong_value", tie, f" (allowed ±{tie.allowed})", case, about)
                return trial
        if judged and self.rule.equivalence == "bitwise":
            mismatch = first_differing_element(judged[0], outcome.tensors[judged[0]], due[judged[0]].native)
            trial.finding = _mismatch("wrong_bits", mismatch, " bit for bit", case)
        return trial


def finding_for(problem: Problem, case: Case | None, submission: Runner) -> Finding:
    """Raises when the problem is not the submission's fault."""
    if problem.kind == "internal":
        raise NotJudged("service", f"the submission's process {problem}")
    if problem.kind in ("missing_package", "needs_gpu", "interpreter_gap", "compiler_crash", "too_large", "skipped"):
        raise Undecided(str(problem))
    message = f"its process {problem.message}" if problem.ended_process else problem.message
    if problem.kind == "timeout":
        if activity := submission.activity:
            worker = "Triton's interpreter" if activity == "interpreting" else "a compiler"
            raise Undecided(f"{worker} was still at work after {submission.limit_s:g} s; raise the timeout")
        message = f"it was still running after {submission.limit_s:g} s"
    return Finding(kind=problem.kind, message=message, case=case, file=problem.file, line=problem.line)


def _mismatch(kind: str, mismatch: Mismatch, suffix: str, case: Case, about: str = "") -> Finding:
    index = f"[{', '.join(map(str, mismatch.index))}]" if mismatch.index else ""
    message = f"{mismatch.tensor}{index}{about} is {mismatch.actual}, expected {mismatch.expected}{suffix}"
    return Finding(kind=kind, message=message, case=case, mismatch=mismatch)


def _wrong_attributes(outcome: Outcome, expectation: Expectation) -> tuple[str, str] | None:
    """Attributes come before values."""

    def outline(tensors: list[str], constants: dict[str, str]) -> str:
        parts = [f"a tensor as {label}" for label in tensors if is_output(label)]
        parts += [f"{value[:40]} as {label}" for label, value in constants.items()]
        return ", ".join(parts[:8]) + (", ..." if len(parts) > 8 else "") or "an empty nesting"

    given, due = (set(filter(is_output, side.tensors)) for side in (outcome, expectation))
    if given != due or outcome.constants.keys() != expectation.constants.keys():
        ours, theirs = (outline(list(side.tensors), side.constants) for side in (outcome, expectation))
        return "bad_output", f"it returns {ours}; the reference returns {theirs}"
    for label, value in expectation.constants.items():
        if outcome.constants[label] != value:
            return "wrong_value", f"{label} is {outcome.constants[label][:200]}, expected {value[:200]}"
    for label, expected in expectation.tensors.items():
        if (actual := outcome.tensors.get(label)) is None:
            return "bad_output", f"{label} is missing"
        if actual.shape != expected.native.shape:
            return "wrong_shape", f"{label} has shape {list(actual.shape)}, expected {list(expected.native.shape)}"
        if actual.dtype != expected.native.dtype:
            return "wrong_dtype", f"{label} has dtype {actual.dtype.name}, expected {expected.native.dtype.name}"
    return None
