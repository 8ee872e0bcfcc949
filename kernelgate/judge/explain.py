"""Making a failure easy to act on: shrink its case, and find what it depends on by trying neighbours."""

import time
from collections.abc import Iterator

from kernelgate.cases.shrink import at, shrink
from kernelgate.judge.endings import NotJudged, Undecided
from kernelgate.judge.trials import LARGE_BUDGET, ORDINARY_BUDGET, Trial, Trials
from kernelgate.model.codes import FindingKind
from kernelgate.model.errors import SandboxError
from kernelgate.model.regimes import CONTIGUOUS, PLAIN
from kernelgate.model.report import ORDINARY, Case, ErrorMap, Finding, Point, Precision
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.spec import Axis
from kernelgate.render.text import describe_layout, describe_point, describe_use, describe_values

MOST_TRIALS = 400
MOST_SECONDS = 30.0
MOST_SCOUTS = 40
CLEAR_RATIO = 10.0
ROOMY_ELEMENTS, MOST_ROOMIER = 256, 3
LONE_AMONG = 64
_CONFIRMATIONS = 3
QUICK_LOAD_S = 2.0  # a submission that builds an extension is not started again
_LOOSER: dict[Precision, list[Precision]] = {"full": ["tf32", "input"], "tf32": ["input"], "input": []}


def _mapped(trial: Trial) -> ErrorMap | None:
    if trial.wrong is None or trial.wrong.picture is None:
        return None
    return ErrorMap(tensor=trial.wrong.mismatch.tensor, case=trial.case, **trial.wrong.picture.model_dump())


def _is_power_of_two(size: int) -> bool:
    return size > 1 and size & (size - 1) == 0


class Explainer:
    """Nothing here can change the verdict. What cannot be tried is left unsaid."""

    def __init__(self, trials: Trials, first: Trial, planned: list[Case]) -> None:
        assert first.finding is not None
        self._trials, self._first, self._planned = trials, first, planned
        first.outcome = None  # it may be large
        self._kind = first.finding.kind
        self._least_ratio = 0.0
        self._is_stateful = bool(first.case.earlier or first.case.later)  # then each trial needs a new process
        self._spec = trials.reference.spec
        self._tried: dict[tuple[str, Precision | None], Trial | None] = {}
        self._deadline = time.monotonic() + MOST_SECONDS

    def explain(self) -> Finding:
        first = self._first
        assert first.finding is not None
        if self._kind in (FindingKind.TIMEOUT, FindingKind.OVER_LIMIT, FindingKind.OUTPUT_CHANGED):
            return first.finding
        if self._trials.quick:
            return first.finding.model_copy(update={"error_map": _mapped(first)})
        if self._trials.submission.load_s < QUICK_LOAD_S:
            self._trials.submission.close()
            if self._passes(first.case):
                pattern = "right in a new process: it depends on earlier calls, or differs from run to run"
                return first.finding.model_copy(
                    update={"patterns": [*first.finding.patterns, pattern], "error_map": _mapped(first)}
                )
        if 1 < first.ratio < CLEAR_RATIO and first.case == first.case.alone().but(use=ORDINARY):
            self._first = first = self._clearest()
        self._least_ratio = min(first.ratio / 2, CLEAR_RATIO)
        case = shrink(self._spec, first.case, self._fails)
        smallest = first if case == first.case else self._attempt(case)
        assert smallest is not None and smallest.finding is not None
        self._is_stateful = bool(case.earlier or case.later)
        patterns = [
            *smallest.finding.patterns,
            *self._of_elements(smallest),
            *self._of_inputs(case),
            *self._of_sizes(case),
            *self._of_precision(case),
        ]
        update = {"shrunk": True, "patterns": patterns, "error_map": _mapped(self._roomiest(smallest))}
        return smallest.finding.model_copy(update=update)

    def _roomiest(self, smallest: Trial) -> Trial:
        """The same fault in enough elements to show its shape."""
        if smallest.wrong is None or smallest.wrong.how != "value":
            return smallest
        key = smallest.wrong.mismatch.tensor

        def elements(trial: Trial | None) -> int:
            wrong = trial and trial.wrong
            return wrong.mismatch.elements if wrong and wrong.picture and wrong.mismatch.tensor == key else 0

        tried = [trial for (_, precision), trial in self._tried.items() if trial and precision is None]
        best = max([smallest, self._first, *tried], key=elements)
        for case in self._planned[len(self._planned) * 2 // 3 :][:MOST_ROOMIER]:
            if elements(best) < ROOMY_ELEMENTS:
                trial = self._attempt(smallest.case.but(point=smallest.case.point | self._spec.sizes(case.point)))
                best = trial if trial and elements(trial) > elements(best) else best
        return best

    def _attempt(self, case: Case, precision: Precision | None = None) -> Trial | None:
        key = repr(case), precision
        if key not in self._tried:
            self._tried[key] = trial = self._run(case, precision)
            if trial is not None:
                trial.outcome = None
        return self._tried[key]

    def _run(self, case: Case, precision: Precision | None) -> Trial | None:
        submission = self._trials.submission
        if len(self._tried) >= MOST_TRIALS or time.monotonic() > self._deadline:
            return None
        submission.limit_s = min(submission.limit_s, submission.spent_s + self._deadline - time.monotonic())
        try:
            is_quick = submission.load_s < QUICK_LOAD_S
            if is_quick and (self._is_stateful or not submission.alive):
                submission.start()
            if not submission.alive:
                return None
            budget = LARGE_BUDGET if case.point == self._first.case.point else ORDINARY_BUDGET
            return self._trials.attempt(case, budget, precision=precision)
        except (FaultError, Undecided, NotJudged, SandboxError):
            return None

    def _fails(self, case: Case) -> bool:
        trial = self._attempt(case)
        if trial is None or trial.finding is None:
            return False
        return trial.finding.kind == self._kind and trial.ratio >= self._least_ratio

    def _clearest(self) -> Trial:
        """A case that barely fails has neighbours that pass by luck, and they would suggest false patterns."""
        clearest = self._first
        for case in self._planned[:: -1 - len(self._planned) // MOST_SCOUTS]:
            if self._fails(case) and (trial := self._attempt(case)) and trial.ratio > clearest.ratio:
                clearest = trial
            if clearest.ratio >= CLEAR_RATIO:
                break
        return clearest

    def _passes(self, case: Case, precision: Precision | None = None) -> bool:
        trial = self._attempt(case, precision)
        return trial is not None and trial.passed

    def _right_when(self, smallest: Case, moved: Point | None = None, **change: object) -> bool:
        """One small case can pass by luck, so the change must also mend larger ones, with other values."""
        larger = smallest.but(point=self._first.case.point)
        cases = [smallest, *(larger.but(seed=larger.seed + step) for step in range(_CONFIRMATIONS))]
        return all(self._passes(case.but(point=case.point | (moved or {}), **change)) for case in cases)

    def _of_elements(self, smallest: Trial) -> list[str]:
        if smallest.wrong is None or smallest.wrong.how != "value" or self._trials.rule.equivalence == "bitwise":
            return []
        return [
            *(smallest.wrong.shape_patterns or self._of_more_elements(smallest)),
            *smallest.wrong.size_patterns,
        ]

    def _of_more_elements(self, smallest: Trial) -> list[str]:
        """A tail or a factor needs more elements than the smallest case may have."""
        middling = [self._spec.sizes(case.point) for case in self._planned[len(self._planned) // 2 :][:1]]
        for sizes in (self._spec.sizes(self._first.case.point), *middling):
            trial = self._attempt(smallest.case.but(point=smallest.case.point | sizes))
            if trial is not None and trial.wrong is not None and (shape := trial.wrong.shape_patterns):
                return [f"{pattern} (at {describe_point(trial.case.point)})" for pattern in shape]
        return []

    def _of_inputs(self, case: Case) -> Iterator[str]:
        if case.layout != CONTIGUOUS and self._right_when(case, layout=CONTIGUOUS, layout_of=None):
            yield f"only strided: wrong with {describe_layout(case)}, right when contiguous"
        if case.upstream != CONTIGUOUS and self._right_when(case, upstream=CONTIGUOUS):
            yield f"only when the upstream gradient is {case.upstream}; right when it is contiguous"
        if (case.earlier or case.later) and self._right_when(case, earlier=[], later=[], reused=False):
            when = "on a module's first call" if case.reused else "by itself"
            yield f"right {when}: it keeps something from other calls, such as a result, a table or a weight"
        elif case.use != ORDINARY and self._right_when(case, use=ORDINARY, use_of=[], values=PLAIN, values_of=None):
            yield f"only in the use {describe_use(case)}; right in an ordinary call"
        if case.values != PLAIN and self._right_when(case, values=PLAIN, values_of=None):
            yield f"wrong with {describe_values(case)}, right with plain values"
        for axis in self._spec.axes:
            if axis.is_size or len(axis.values) > 8:
                continue
            others = [value for value in axis.values if value != case.point[axis.name]]
            right = [value for value in others if self._right_when(case, {axis.name: value})]
            wrong = [value for value in axis.values if value not in right]
            if right and axis.is_dtype and set(wrong) <= {"float16", "bfloat16"} and "float32" in right:
                yield f"only half precision: right in {' and '.join(map(str, right))}"
            elif right:
                yield f"right when {axis.name} is {' or '.join(map(str, right))}"

    def _of_sizes(self, case: Case) -> Iterator[str]:
        sizes = self._spec.sizes(case.point)
        for axis in self._spec.axes:
            if axis.span is None or axis.name not in sizes:
                continue
            size = sizes[axis.name]
            below = axis.at_most(size - 1)
            is_next = size - below == axis.span[2]  # a benchmark may lie far beyond DOMAIN
            if rule := self._divisibility(axis, size):
                yield f"right whenever {axis.name} is {rule}"
            elif is_next and below >= 8 and _is_power_of_two(below) and self._right_when(case, {axis.name: below}):
                yield f"right at {axis.name}={below}, wrong just past it"

    def _divisibility(self, axis: Axis, smallest: int) -> str | None:
        """Judged from a few sizes above the smallest failing one, with the rest as in the first failure."""
        assert axis.span is not None
        first, values = self._first.case, range(*axis.span)
        failing = self._spec.sizes(first.point)[axis.name]

        def all_pass(sizes: list[int]) -> bool:
            neighbours = [size + values.step for size in sizes if size + values.step in values]
            passing = len(sizes) >= 2 and all(self._passes(at(first, axis, size)) for size in sizes)
            return passing and all(self._fails(at(first, axis, size)) for size in neighbours)

        powers = [2**exponent for exponent in range(1, max(values[-1], 1).bit_length())]
        for power in powers:
            multiples = range(max(power, -(-smallest // power) * power), values[-1] + 1, power)
            sample = [size for size in dict.fromkeys([*multiples[:3], *multiples[-1:]]) if size in values]
            if failing % power and smallest % power and not set(sample) <= set(powers) and all_pass(sample):
                return f"a multiple of {power}"
        above = [power for power in powers if power > smallest and power in values]
        return "a power of two" if not _is_power_of_two(failing) and all_pass(above[:2] + above[2:][-1:]) else None

    def _of_precision(self, case: Case) -> Iterator[str]:
        if self._kind != FindingKind.WRONG_VALUE or self._trials.rule.equivalence == "bitwise":
            return
        first = self._first.finding and self._first.finding.mismatch
        if first and first.wrong_elements == 1 and first.elements >= LONE_AMONG and self._first.ratio >= CLEAR_RATIO:
            return  # low precision does not single out one element
        for precision in _LOOSER[self._trials.rule.precision]:
            if not self._passes(case, precision):
                continue
            for other in [self._first.case, *reversed(self._planned)]:
                if (trial := self._attempt(other, precision)) is None:
                    yield f'this case passes with PRECISION = "{precision}"; not all others were tried'
                    return
                if trial.finding is not None:
                    break
            else:
                yield f'it would pass with PRECISION = "{precision}"'
                return
