"""Trying one case: run the submission, and compare what it did with what the reference allows."""

import functools
from dataclasses import dataclass, field

from kernelgate.judge.counts import Fate
from kernelgate.judge.endings import NotJudged, Skipped, Undecided
from kernelgate.judge.reference import ReferenceHandle, as_expected
from kernelgate.judge.runner import Runner
from kernelgate.judge.values import Comparison
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.report import ORDINARY, Case, Finding, Precision, Rule
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call, Style
from kernelgate.protocol.expectations import Lean, Wrong
from kernelgate.protocol.faults import Fault, FaultError
from kernelgate.protocol.handles import name_of_dtype
from kernelgate.protocol.keys import Key
from kernelgate.protocol.replies import Outcome
from kernelgate.protocol.requests import Tensors
from kernelgate.render.text import describe_point

# In interpreted operations, of which a core does about 40,000 a second.
ORDINARY_BUDGET, LARGE_BUDGET = 30_000, 400_000
_BEYOND_COMPILING = (Reason.NOT_EMULATED, Reason.COMPILER_CRASH, Reason.MISSING_PACKAGE)
MASKED_ATTEMPTS = 3  # a kept element that happens to be zero makes a mask read wrongly, but not every time


@dataclass
class Trial:
    """A case passed if it has no finding and was not set aside."""

    case: Case
    finding: Finding | None = None
    skipped: Skipped | None = None  # by the reference
    unrun: Fault | None = None  # too large, declined, or beyond the interpreter
    outcome: Outcome | None = None
    wrong: Wrong | None = None
    informative: bool = False
    ratio: float = 0.0
    other_bits: list[Key] = field(default_factory=list)  # the tensors whose bits differ from the reference's
    is_large: bool = False
    coarse: list[Key] = field(default_factory=list)  # the tensors that only the coarse bound judged
    unjudged: list[Key] = field(default_factory=list)  # the results of which a sample computed nothing
    left_out: list[Key] = field(default_factory=list)  # outputs that its format lets it do without
    power: dict[Key, float] = field(default_factory=dict)
    near: list[Key] = field(default_factory=list)
    leans: list[Lean] = field(default_factory=list)
    random: list[Key] = field(default_factory=list)
    random_floats: list[Key] = field(default_factory=list)  # whose values nothing judged
    has_masks: bool = False
    waits: bool = False  # for its backward pass
    is_declined: bool = False  # in a use that allows it
    others: list["Trial"] = field(default_factory=list)  # of the other calls in its sequence

    @property
    def each_call(self) -> list["Trial"]:
        return [*self.others, self]

    @property
    def passed(self) -> bool:
        return self.finding is None and self.skipped is None and self.unrun is None


class Trials:
    def __init__(
        self, reference: ReferenceHandle, submission: Runner, rule: Rule, step: bool, quick: bool = False
    ) -> None:
        self.reference, self.submission, self.rule, self.quick = reference, submission, rule, quick
        self.style = Style(step=step)
        self.unmatched: list[str] = []  # the weights for whose sake none are moved
        self.all_compiled = False  # since the interpreter cannot run it
        self.fates: dict[str, tuple[Case, Fate]] = {}  # under the rule itself, those of shrinking too

    def attempt(
        self, case: Case, budget: int = ORDINARY_BUDGET, *, precision: Precision | None = None, poison: bool = True
    ) -> Trial:
        for _ in range(MASKED_ATTEMPTS):
            with self.submission.compiled(case.compiled or self.all_compiled):
                trial = self._attempt(case, budget, precision or self.rule.precision, poison)
            if not (trial.has_masks and trial.wrong):
                break
        if precision is None and self.fates.get(key := repr(case), (case, None))[1] != "failed":
            self.fates[key] = case, "passed" if trial.passed else "failed" if trial.finding else "skipped"
        return trial

    def _attempt(self, case: Case, budget: int, precision: Precision, poison: bool) -> Trial:
        """Each call of its sequence is judged. The trial is the first that fails, or else the case's own."""
        sequence, waiting = case.sequence, list[tuple[int, Outcome]]()
        trials: dict[int, Trial] = {}
        for at in range(len(sequence)):
            one = case if len(sequence) == 1 else Case.within(sequence, at)
            trials[at] = trial = self._call(one, budget, precision, poison, is_last=at == len(sequence) - 1)
            if trial.waits and trial.outcome is not None:
                waiting.append((at, trial.outcome))
            while waiting and trial.finding is None and (not trial.waits or at == len(sequence) - 1):
                late, outcome = waiting.pop()
                one = Case.within(sequence[: at + 1], late, waits=True)
                trials[late] = trial = self._late_backward(one, outcome, budget, precision)
            if trial.finding is not None:
                return trial
        own = trials.pop(len(case.earlier))
        own.others = list(trials.values())
        return own

    def _call(self, case: Case, budget: int, precision: Precision, poison: bool, *, is_last: bool) -> Trial:
        try:
            call = self.reference.call(case, self.style)
            is_judged = is_last or not call.is_large
            if call.is_large and is_judged:  # first, so that the two sides never work at once on one device
                self.reference.native(case, self.style, precision, is_large=True)
            try:
                outcome = self.submission.run(
                    call, case.turn, budget, poison=poison, continues=bool(case.earlier), may_sample=_may_sample(case)
                )
            except FaultError as error:
                return self._faulted(case, call, error.fault, precision)
            if outcome.state.must_stay and self.style.vary_state:
                # Its own parameters come from the seed, and match ours only while those stay as built.
                self.unmatched, self.style = (
                    outcome.state.unmatched,
                    self.style.model_copy(update={"vary_state": False}),
                )
                return self._call(case, budget, precision, poison, is_last=is_last)
            if call.waits or not is_judged:
                return Trial(case, _damage(outcome, case), outcome=outcome if call.waits else None, waits=call.waits)
            call = call.without_values()  # on a GPU they are a copy, which need not be held any longer
            return self._assess_ranks(case, outcome, precision, call)
        except Skipped as reason:
            return Trial(case, skipped=type(reason)(*reason.args))  # without the traceback, which holds tensors

    def _late_backward(self, case: Case, outcome: Outcome, budget: int, precision: Precision) -> Trial:
        try:
            call = self.reference.call(case, self.style)
            try:
                late = self.submission.ask(requests.RunLateBackward(budget=budget))
            except FaultError as error:
                return self._faulted(case, call, error.fault, precision)
            for early, gradients in zip([outcome, *outcome.others], [late, *late.others], strict=True):
                early.tensors |= gradients.tensors
            outcome.rounds_to_half |= late.rounds_to_half
            return self._assess_ranks(case, outcome, precision, call)
        except Skipped as reason:
            return Trial(case, skipped=type(reason)(*reason.args))

    def _faulted(self, case: Case, call: Call, fault: Fault, precision: Precision) -> Trial:
        is_declined = fault.kind == FindingKind.RAISED and (call.rearranged or call.may_decline)
        if self.submission.is_compiled and fault.kind == FindingKind.CRASHED and fault.ended_process:
            fault = Fault(kind=Reason.NOT_EMULATED, message=f"the process that compiles and emulates it {fault}")
        cannot_run = self.submission.is_compiled and fault.kind in _BEYOND_COMPILING
        if is_declined or cannot_run or fault.kind in (Reason.TOO_LARGE, Reason.NOT_INTERPRETABLE):
            return Trial(case, unrun=fault, is_declined=is_declined and call.may_decline)
        finding = self.finding(fault, case, is_large=call.is_large)
        if not fault.ended_process:  # a kernel may refuse values on which the reference is not finite either
            self.reference.native(case, self.style, precision, is_large=call.is_large)
        return Trial(case, finding)

    def _assess_ranks(self, case: Case, outcome: Outcome, precision: Precision, call: Call) -> Trial:
        """Ranks whose results have the first rank's bits need no judging of their own."""
        precision = "input" if outcome.rounds_to_half else precision
        firsts = dict(outcome.tensors)
        trial = self.assess(case, outcome, precision, call)
        for rank, other in enumerate(outcome.others, 1):
            differing = self.reference.comparer.distance(other.tensors, firsts).other_bits
            wrong_rank = 0
            if trial.passed and (differing or other.damage or other.constants != outcome.constants):
                theirs = self.assess(case, other, precision, call)
                trial, wrong_rank = (trial, 0) if theirs.passed else (theirs, rank)
                trial.other_bits += differing
            if trial.finding and trial.wrong and trial.wrong.key in differing:
                message = f"ranks 0 and {rank} differ; on rank {wrong_rank}, {trial.finding.message}"
                trial.finding = trial.finding.model_copy(
                    update={"kind": FindingKind.REPLICAS_DISAGREE, "message": message}
                )
                break
            if trial.finding and wrong_rank:
                trial.finding.message += f", on rank {rank}"
                break
        return trial

    def assess(self, case: Case, outcome: Outcome, precision: Precision, call: Call) -> Trial:
        is_large, random, has_masks = call.is_large, call.random, call.has_masks
        trial = Trial(case, outcome=outcome, is_large=is_large)
        native = self.reference.native(case, self.style, precision, is_large=is_large)
        optional = (Key("output", path) for path in self.reference.spec.calling.optional)
        trial.left_out = [key for key in optional if key not in outcome.tensors and key not in outcome.constants]
        due = {
            key: each for key, each in native.tensors.items() if not outcome.excuses(key) and key not in trial.left_out
        }
        if outcome.unsampled and _may_sample(case):
            judged = self.reference.comparer.complete(outcome, due)
            whole = {key: values for key, values in outcome.tensors.items() if key not in outcome.known}
            if not (judged or whole) or random or self.reference.spec.has_check:
                why = "it is too large to run whole, and a sample of its programs leaves no result to judge"
                return Trial(case, unrun=Fault(kind=Reason.TOO_LARGE, message=why))
            trial.unjudged = [key for key in due if key not in judged and key not in whole]
            outcome.tensors = due | whole | judged
        if fault := wrong_attributes(outcome, due, native.constants):
            trial.finding = Finding(kind=fault[0], message=fault[1], case=case)
            return trial
        if outcome.damage:
            return Trial(case, _damage(outcome, case), outcome=outcome)
        rule = self.rule.model_copy(update={"precision": precision})
        style, sampled = self.style, [] if has_masks else random
        if has_masks:  # the reference is then run with the submission's own
            actual = {key: outcome.tensors.get(key, values) for key, values in native.tensors.items()}
            masks = self.reference.ask(requests.ReadMasks(case=as_expected(case), style=style, actual=actual))
            style = style.model_copy(update={"masks": masks})
            native = self.reference.native(case, style, precision, is_large=is_large)
            due = {key: native.tensors[key] for key in due}
        compare = functools.partial(Comparison, self.reference, case, style, rule, outcome.tensors, due)
        is_shared = bool(call.laws) and outcome.laws == call.laws
        found = compare([] if is_shared else sampled).assess(is_large=is_large)
        if is_shared and found.wrong and found.wrong.key in random and rule.equivalence == "numeric":
            found = compare(sampled).assess(is_large=is_large)  # it may rightly put the same draws to other uses
        elif is_shared:
            random = sampled = []
        trial.random, trial.has_masks, trial.leans = random, has_masks, found.leans
        trial.random_floats = [key for key in sampled if key in due and due[key].dtype.kind not in "biu"]
        trial.other_bits, trial.ratio, trial.informative = found.other_bits, found.ratio, found.informative
        trial.wrong, trial.coarse, trial.power, trial.near = found.wrong, found.coarse, found.power, found.near
        if found.wrong is not None:
            trial.finding = _finding_of(found.wrong, case, found.patterns)
        elif self.reference.spec.has_check:
            asked = requests.Check(case=as_expected(case), style=self.style, outputs=outcome.outputs)
            if complaint := self.reference.ask(asked):
                message = f"the reference's {complaint}"
                trial.finding = Finding(kind=FindingKind.CHECK_FAILED, message=message, case=case)
        return trial

    def finding(self, fault: Fault, case: Case | None, *, is_large: bool = False) -> Finding:
        """Raises when the fault is not the submission's."""
        if fault.kind == Reason.SERVICE_FAULT:
            raise NotJudged(Reason.SERVICE_FAULT, f"the submission's process {fault}")
        if isinstance(fault.kind, Reason):
            raise Undecided(fault.kind, str(fault))
        is_timeout, after = fault.kind == FindingKind.TIMEOUT, f"after {self.submission.limit_s:g} s"
        if is_large and case is not None and fault.is_a_limit:  # which leaves a right kernel little room
            limit = "the timeout" if is_timeout else "this worker's memory (KERNELGATE_MEMORY_MB)"
            code = Reason.NEEDS_TIME if is_timeout else Reason.NEEDS_MEMORY
            raise Undecided(code, f"at {describe_point(case.point)}, it needs more than {limit}: {fault}")
        if is_timeout and (activity := self.submission.activity):
            worker = "the interpreter or the emulator" if activity == "interpreting" else "a compiler"
            raise Undecided(Reason.NEEDS_TIME, f"{worker} was still at work {after}; raise the timeout")
        subject = "its process " if fault.ended_process else ""
        message = f"it was still running {after}" if is_timeout else subject + fault.message
        return Finding(kind=fault.kind, message=message, case=case, file=fault.file, line=fault.line)


def _may_sample(case: Case) -> bool:
    return case.compiled and case.use == ORDINARY and not (case.earlier or case.later)


def _damage(outcome: Outcome, case: Case) -> Finding | None:
    return next((Finding(kind=each.kind, message=each.message, case=case) for each in outcome.damage), None)


def _finding_of(wrong: Wrong, case: Case, patterns: list[str]) -> Finding:
    mismatch = wrong.mismatch
    index = f"[{', '.join(map(str, mismatch.index))}]" if mismatch.index else ""
    about = f", summed with the {mismatch.wrong_elements - 1} that it ties with," if wrong.how == "tie" else ""
    allowed = "" if mismatch.allowed == "0" else f" (allowed ±{mismatch.allowed})"
    kind = FindingKind.WRONG_BITS if wrong.how == "bits" else FindingKind.WRONG_VALUE
    suffix = " bit for bit" if wrong.how == "bits" else allowed
    message = f"{mismatch.tensor}{index}{about} is {mismatch.actual}, expected {mismatch.expected}{suffix}"
    return Finding(kind=kind, message=message, case=case, mismatch=mismatch, patterns=patterns)


def wrong_attributes(outcome: Outcome, tensors: Tensors, constants: dict[Key, str]) -> tuple[FindingKind, str] | None:
    """Attributes come before values."""

    def outline(tensors: list[Key], constants: dict[Key, str]) -> str:
        parts = [f"a tensor as {key}" for key in tensors if key.role == "output"]
        parts += [f"{value[:40]} as {key}" for key, value in constants.items()]
        return ", ".join(parts[:8]) + (", ..." if len(parts) > 8 else "") or "an empty nesting"

    if (
        set(outcome.outputs) != {key for key in tensors if key.role == "output"}
        or outcome.constants.keys() != constants.keys()
    ):
        ours, theirs = outline(list(outcome.tensors), outcome.constants), outline(list(tensors), constants)
        return FindingKind.BAD_OUTPUT, f"it returns {ours}; the reference returns {theirs}"
    for key, value in constants.items():
        if outcome.constants[key] != value:
            return FindingKind.WRONG_VALUE, f"{key} is {outcome.constants[key][:200]}, expected {value[:200]}"
    for key, expected in tensors.items():
        if (actual := outcome.tensors.get(key)) is None:
            return FindingKind.BAD_OUTPUT, f"{key} is missing"
        if actual.shape != expected.shape:
            return FindingKind.WRONG_SHAPE, f"{key} has shape {list(actual.shape)}, expected {list(expected.shape)}"
        if actual.dtype != expected.dtype:
            return (
                FindingKind.WRONG_DTYPE,
                f"{key} has dtype {name_of_dtype(actual.dtype)}, expected {name_of_dtype(expected.dtype)}",
            )
    return None
