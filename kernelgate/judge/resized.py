"""A peer's kernel may be written for the problem's own sizes alone, and then a verdict at others says little.

A copy in which those numbers follow the sizes shows whether it is. That can only make a verdict `inconclusive`, which
own_sizes.py may then settle.
"""

import contextlib
import math
import re
from collections.abc import Callable, Iterator

from kernelgate.formats.source import Source
from kernelgate.judge.candidate import Candidate
from kernelgate.judge.endings import Undecided
from kernelgate.judge.literals import Literals, numbers_in
from kernelgate.judge.own_sizes import restored
from kernelgate.judge.results import Result
from kernelgate.judge.trials import LARGE_BUDGET, Trials
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.report import Case, Finding, Peer
from kernelgate.protocol.faults import Fault, FaultError

COPYS_CASES = 4
SMALLEST_BLOCK, SMALLEST_BOUND = 8, 256
_OF_A_WRONG_SIZE = (
    *(FindingKind.RAISED, FindingKind.CRASHED, FindingKind.WRONG_SHAPE),
    *(FindingKind.OUT_OF_BOUNDS, FindingKind.BAD_LAUNCH, FindingKind.RACE),
)
_COMPILERS_SIZE_RULES = re.compile(r"power of 2|>= ?(8|16|32)\b")  # of tl.arange and tl.dot
_DOUBT = "it may be written for the problem's own sizes alone"


def doubt_sizes(candidate: Candidate, so_far: Result) -> Result:
    if (peer := candidate.reference.spec.peer) is None or not peer.sizes:
        return Result()
    copies = _Copies(candidate.trials, candidate.source, peer)
    if so_far.finding is None:
        return Result(warnings=list(copies.doubt_pass(candidate.plan.cases[:COPYS_CASES])))
    may_restore = not candidate.options.copy_first
    copies.doubt_failure(so_far.finding, lambda: may_restore and bool(restored(candidate.reference, candidate.source)))
    return Result()


class _Copies:
    def __init__(self, trials: Trials, source: Source, peer: Peer) -> None:
        self._trials, self._literals = trials, Literals(source, peer.sizes)
        pairs = [zip(numbers_in(size.original), numbers_in(size.used), strict=False) for size in peer.sizes.values()]
        self._sizes = {old: new for each in pairs for old, new in each if old != new and old > 1}
        self._derived = trials.reference.spec.derived_sizes | self._sizes

    def doubt_failure(self, finding: Finding, will_restore: Callable[[], bool]) -> None:
        if finding.kind == FindingKind.COMPILE_ERROR and _COMPILERS_SIZE_RULES.search(finding.message):
            raise Undecided(Reason.OTHER_SIZES, f"{_DOUBT}: {finding.message}")
        if finding.case is None or not finding.shrunk:  # only a shrunk case is known to fail by itself
            return
        blocks = {number: fitting for number in self._literals.all if (fitting := self._fitting_block(number))}
        choices = [self._in_code(numbers) for numbers in (self._sizes, self._derived, blocks | self._sizes)]
        if any(choices) and will_restore():  # which most often confirms the failure, with nothing to compile
            raise Undecided(Reason.OTHER_SIZES, f"{_DOUBT}: {finding.message}")
        if finding.kind == FindingKind.COMPILE_ERROR and self._literals.builds_extensions:
            return  # C++ seldom compiles for one number and not for another, and each copy takes a minute
        for numbers in (each for at, each in enumerate(choices) if each and each not in choices[:at]):
            other = self._first_finding(self._literals.copy(numbers), [finding.case])
            if other is None:
                message = f"{_DOUBT}: {finding.message}, but that case passes with {_described(numbers)}"
                raise Undecided(Reason.OTHER_SIZES, message)
            if finding.kind in _OF_A_WRONG_SIZE and _gist(other) != _gist(finding):
                message = f"{_DOUBT}: {finding.message}; with {_described(numbers)}, {other.message}"
                raise Undecided(Reason.OTHER_SIZES, message)

    def doubt_pass(self, cases: list[Case]) -> Iterator[str]:
        """Warnings."""
        literals, derived = self._literals, self._derived
        if compared := literals.compared & derived.keys():
            numbers = self._in_code(self._sizes) | {number: derived[number] for number in compared}
            doubt = f"its code tests for {min(compared)}, and may take another path at the problem's own sizes"
            if (finding := self._first_finding(literals.copy(numbers), cases)) is not None:
                raise Undecided(Reason.OTHER_SIZES, f"{doubt}; with {_described(numbers)}, {finding.message}")
            yield f"{doubt}; it also passes with {_described(numbers)}"
        bounds = (bound for bound in literals.bounds if bound >= SMALLEST_BOUND)
        if crossed := [bound for bound in bounds if any(new <= bound <= old for old, new in derived.items())]:
            doubt = f"its code may take another path above {min(crossed)}, which the problem's own sizes reach"
            finding = self._first_finding(literals.copy(dict.fromkeys(crossed, 1), only_bounds=True), cases)
            if finding is not None and finding.kind != FindingKind.RAISED:  # raising may be a limit on some other size
                raise Undecided(Reason.OTHER_SIZES, f"{doubt}; on that path, {finding.message}")
            yield f"{doubt}; on that path, {finding.message if finding else 'it also passes'}"

    def _in_code(self, numbers: dict[int, int]) -> dict[int, int]:
        return {old: new for old, new in numbers.items() if old in self._literals.all}

    def _fitting_block(self, number: int) -> int | None:
        """A number that divides the problem's sizes needs no mask there. This is one that divides those used."""
        if number < SMALLEST_BLOCK:
            return None
        undivided = [new for old, new in self._sizes.items() if old % number == 0 and new % number]
        return math.gcd(number, *undivided) if undivided else None

    def _first_finding(self, source: Source, cases: list[Case]) -> Finding | Fault | None:
        runner = self._trials.submission.with_source(source)
        copy = Trials(self._trials.reference, runner, self._trials.rule, step=False)
        copy.style = self._trials.style
        with contextlib.closing(runner):
            try:
                runner.start()
            except FaultError as error:
                return copy.finding(error.fault, None)
            for trial in (copy.attempt(case, LARGE_BUDGET) for case in cases):
                if trial.unrun is not None:
                    return trial.unrun
                if trial.finding is not None:
                    return trial.finding
        return None


def _gist(finding: Finding | Fault) -> object:
    """An exception that stays word for word the same has nothing to do with the numbers."""
    return finding.kind, finding.line, finding.kind == FindingKind.RAISED and finding.message


def _described(numbers: dict[int, int]) -> str:
    return ", ".join(f"{new} for {old}" for old, new in sorted(numbers.items())[:6]) + " in its code"
