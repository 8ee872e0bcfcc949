"""A peer's kernel may be written for the problem's own sizes alone, and then a verdict at others says little.

A copy in which those numbers follow the sizes shows whether it is. That can only make a verdict `inconclusive`.
"""

import contextlib
import math
import re
from collections.abc import Iterator

from kernelgate.formats.source import Source
from kernelgate.hosts.messages import ProblemError
from kernelgate.judging.endings import Failed, Undecided
from kernelgate.judging.trials import LARGE_BUDGET, Trials
from kernelgate.report import Case, Finding, Peer, Report

COPYS_CASES = 4
SMALLEST_BLOCK = 8
_CODE = (".py", ".cu", ".cuh", ".cpp", ".cc", ".cxx", ".c", ".h", ".hpp", ".json")
_NUMBER = re.compile(r"(?<![\w.])\d{1,18}(?=(\.0*)?f?(?![\w.]))")
_COMPARISON = re.compile(r"(?m)^(?!\s*assert\b).*([=!]=| in [(\[{]).*$")
_OF_A_WRONG_SIZE = ("raised", "crashed", "wrong_shape", "out_of_bounds", "bad_launch", "race")
_COMPILERS_SIZE_RULES = re.compile(r"power of 2|>= ?(8|16|32)\b")  # of tl.arange and tl.dot
_DOUBT = "it may be written for the problem's own sizes alone"


@contextlib.contextmanager
def doubted(trials: Trials, source: Source, cases: list[Case], report: Report) -> Iterator[None]:
    """Around the examination."""
    if (peer := report.peer) is None or not peer.sizes:
        yield
        return
    code, changes = _code(source, peer), _changes(peer)
    sizes = {number: changes[number][1] for number in _numbers(code) if number in changes}
    try:
        yield
    except Failed as ending:
        if ending.finding.kind == "compile_error" and _COMPILERS_SIZE_RULES.search(ending.finding.message):
            raise Undecided(f"{_DOUBT}: {ending.finding.message}") from None
        blocks = {number: fitting for number in _numbers(code) if (fitting := _fitting_block(number, changes))}
        for numbers in (sizes, *([blocks | sizes] if blocks.keys() - sizes.keys() else [])):
            _doubt_failure(trials, source, numbers, ending.finding)
        raise
    if compared := _numbers("\n".join(line.group() for line in _COMPARISON.finditer(code))) & sizes.keys():
        number = min(compared)
        doubt = f"its code tests for {number}, the problem's {changes[number][0]}, and may take another path there"
        if (finding := _try_copy(trials, source, sizes, cases[:COPYS_CASES])) is not None:
            raise Undecided(f"{doubt}; with {_described(sizes)}, {finding.message}")
        report.warnings.append(f"{doubt}; it also passes with {_described(sizes)}")


def _doubt_failure(trials: Trials, source: Source, numbers: dict[int, int], finding: Finding) -> None:
    if not numbers or finding.case is None or not finding.shrunk:  # only a shrunk case is known to fail by itself
        return
    other = _try_copy(trials, source, numbers, [finding.case])
    if other is None:
        raise Undecided(f"{_DOUBT}: {finding.message}, but that case passes with {_described(numbers)}")
    if finding.kind in _OF_A_WRONG_SIZE and (other.kind, other.line) != (finding.kind, finding.line):
        raise Undecided(f"{_DOUBT}: {finding.message}; with {_described(numbers)}, {other.message}")


def _try_copy(trials: Trials, source: Source, numbers: dict[int, int], cases: list[Case]) -> Finding | None:
    """The first finding against the copy."""

    def replaced(data: bytes) -> bytes:
        text = data.decode("latin-1")  # which keeps every byte
        return _NUMBER.sub(lambda found: str(numbers.get(int(found.group()), found.group())), text).encode("latin-1")

    files = {path: replaced(data) if path.endswith(_CODE) else data for path, data in source.files.items()}
    runner = trials.submission.with_source(Source(source.name, files))
    copy = Trials(trials.reference, runner, trials.rule, step=False)
    copy.variant = trials.variant
    with contextlib.closing(runner):
        try:
            runner.start()
        except ProblemError as error:
            return copy.finding(error.problem, None)
        for trial in (copy.attempt(case, LARGE_BUDGET) for case in cases):
            if trial.unrun is not None:
                return Finding(kind=trial.unrun.kind, message=trial.unrun.message)
            if trial.finding is not None:
                return trial.finding
    return None


def _code(source: Source, peer: Peer) -> str:
    """Without comments, and without its own copies of the sizes, which were replaced already."""
    code = "\n".join(data.decode("latin-1") for path, data in source.files.items() if path.endswith(_CODE))
    names = "|".join(map(re.escape, peer.sizes))
    return re.sub(rf"(?m)#(?!define).*|^({names})\b[\w, =]*=.*$", "", code)


def _numbers(code: str) -> set[int]:
    return {int(found.group()) for found in _NUMBER.finditer(code)}


def _changes(peer: Peer) -> dict[int, tuple[str, int]]:
    """For each number that was changed, its size's name and the number used."""
    changes: dict[int, tuple[str, int]] = {}
    for name, size in peer.sizes.items():
        before, after = (
            [int(found.group()) for found in _NUMBER.finditer(text)] for text in (size.original, size.used)
        )
        changes |= {old: (name, new) for old, new in zip(before, after, strict=False) if old != new and old > 1}
    return changes


def _fitting_block(number: int, changes: dict[int, tuple[str, int]]) -> int | None:
    """A number that divides the problem's sizes needs no mask there. This is one that divides those used."""
    undivided = [
        new for old, (_, new) in changes.items() if number >= SMALLEST_BLOCK and old % number == 0 and new % number
    ]
    return math.gcd(number, *undivided) if undivided else None


def _described(numbers: dict[int, int]) -> str:
    return ", ".join(f"{new} for {old}" for old, new in sorted(numbers.items())[:6]) + " in its code"
