"""Trying one case: run the submission, and compare what it did with what the reference allows."""

from dataclasses import dataclass, field

from kernelgate.judge.counts import Ending
from kernelgate.judge.endings import NotJudged, Skipped, Undecided
from kernelgate.judge.reference import ReferenceHandle
from kernelgate.judge.runner import Runner
from kernelgate.judge.values import Results
from kernelgate.model.report import Case, Finding, Precision, Rule
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Variant
from kernelgate.protocol.expectations import Wrong
from kernelgate.protocol.faults import Problem, ProblemError
from kernelgate.protocol.labels import is_output
from kernelgate.protocol.replies import Outcome
from kernelgate.protocol.requests import Tensors
from kernelgate.render.text import describe_point

# In interpreted operations, of which a core does about 40,000 a second.
ORDINARY_BUDGET, LARGE_BUDGET = 30_000, 400_000
NUMERIC_FINDINGS = ("wrong_value", "wrong_shape", "wrong_dtype", "check_failed")


@dataclass
class Trial:
    """A case passed if it has no finding and was not set aside."""

    case: Case
    finding: Finding | None = None
    skipped: str | None = None  # by the reference
    unrun: Problem | None = None  # too large, declined, or beyond the interpreter
    outcome: Outcome | None = None
    wrong: Wrong | None = None
    informative: bool = False
    ratio: float = 0.0
    other_bits: list[str] = field(default_factory=list)  # the tensors whose bits differ from the reference's
    is_large: bool = False
    coarse: list[str] = field(default_factory=list)  # the tensors that only the coarse bound judged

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
            if call.is_large:  # first, so that the two sides never work at once on a device that they share
                self.reference.native(case, self.variant, precision, is_large=True)
            try:
                outcome = self.submission.run(call, case.turn, budget, poison=poison)
            except ProblemError as error:
                refused = call.rearranged and error.problem.kind in ("raised", "interpreter_gap")
                if refused or error.problem.kind in ("too_large", "interpreter_gap"):
                    return Trial(case, unrun=error.problem)
                finding = self.finding(error.problem, case, is_large=call.is_large)
                if not error.problem.ended_process:
                    # A kernel may refuse values on which the reference is not finite either.
                    self.reference.native(case, self.variant, precision, is_large=call.is_large)
                return Trial(case, finding)
            if outcome.state_differs and self.variant.vary_state:
                # Its own parameters come from the seed, and match ours only while those stay as built.
                self.variant = self.variant.model_copy(update={"vary_state": False})
                return self._attempt(case, budget, precision, poison)
            is_large = call.is_large
            del call  # on a GPU it is a copy, which need not be held while the results are judged
            return self.assess(case, outcome, precision, is_large=is_large)
        except Skipped as reason:
            return Trial(case, skipped=str(reason))

    def assess(self, case: Case, outcome: Outcome, precision: Precision, *, is_large: bool) -> Trial:
        trial = Trial(case, outcome=outcome, is_large=is_large)
        native = self.reference.native(case, self.variant, precision, is_large=is_large)
        due = {label: values for label, values in native.tensors.items() if not outcome.excuses(label)}
        if fault := wrong_attributes(outcome, due, native.constants):
            trial.finding = Finding(kind=fault[0], message=fault[1], case=case)
            return trial
        if outcome.damage:
            trial.finding = Finding(kind=outcome.damage[0].kind, message=outcome.damage[0].message, case=case)
            return trial
        rule = self.rule.model_copy(update={"precision": precision})
        found = Results(self.reference, case, self.variant, rule, outcome.tensors, due).assess(is_large=is_large)
        trial.other_bits, trial.ratio, trial.informative = found.other_bits, found.ratio, found.informative
        trial.wrong, trial.coarse = found.wrong, found.coarse
        if found.wrong is not None:
            trial.finding = _finding_of(found.wrong, case, found.patterns)
        elif self.reference.spec.has_check:
            asked = requests.Check(case=case.but(turn=0), variant=self.variant, outputs=outcome.outputs)
            if complaint := self.reference.ask(asked):
                trial.finding = Finding(kind="check_failed", message=f"the reference's {complaint}", case=case)
        return trial

    def finding(self, problem: Problem, case: Case | None, *, is_large: bool = False) -> Finding:
        """A large case leaves a right kernel little room, so running out of it shows no fault."""
        if is_large and case is not None and problem.kind in ("timeout", "over_limit"):
            limit = "the timeout" if problem.kind == "timeout" else "this worker's memory (KERNELGATE_MEMORY_MB)"
            raise Undecided(f"at {describe_point(case.point)}, it needs more than {limit}: {problem}")
        return finding_for(problem, case, self.submission)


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


def _finding_of(wrong: Wrong, case: Case, patterns: list[str]) -> Finding:
    mismatch = wrong.mismatch
    index = f"[{', '.join(map(str, mismatch.index))}]" if mismatch.index else ""
    about = f", summed with the {mismatch.wrong_elements - 1} that it ties with," if wrong.how == "tie" else ""
    allowed = "" if mismatch.allowed == "0" else f" (allowed ±{mismatch.allowed})"
    kind, suffix = ("wrong_bits", " bit for bit") if wrong.how == "bits" else ("wrong_value", allowed)
    message = f"{mismatch.tensor}{index}{about} is {mismatch.actual}, expected {mismatch.expected}{suffix}"
    return Finding(kind=kind, message=message, case=case, mismatch=mismatch, patterns=patterns)


def wrong_attributes(outcome: Outcome, tensors: Tensors, constants: dict[str, str]) -> tuple[str, str] | None:
    """Attributes come before values."""

    def outline(tensors: list[str], constants: dict[str, str]) -> str:
        parts = [f"a tensor as {label}" for label in tensors if is_output(label)]
        parts += [f"{value[:40]} as {label}" for label, value in constants.items()]
        return ", ".join(parts[:8]) + (", ..." if len(parts) > 8 else "") or "an empty nesting"

    if set(outcome.outputs) != set(filter(is_output, tensors)) or outcome.constants.keys() != constants.keys():
        ours, theirs = outline(list(outcome.tensors), outcome.constants), outline(list(tensors), constants)
        return "bad_output", f"it returns {ours}; the reference returns {theirs}"
    for label, value in constants.items():
        if outcome.constants[label] != value:
            return "wrong_value", f"{label} is {outcome.constants[label][:200]}, expected {value[:200]}"
    for label, expected in tensors.items():
        if (actual := outcome.tensors.get(label)) is None:
            return "bad_output", f"{label} is missing"
        if actual.shape != expected.shape:
            return "wrong_shape", f"{label} has shape {list(actual.shape)}, expected {list(expected.shape)}"
        if actual.dtype != expected.dtype:
            return "wrong_dtype", f"{label} has dtype {actual.dtype.name}, expected {expected.dtype.name}"
    return None
