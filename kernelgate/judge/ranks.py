"""Judging a sharded submission: at each number of ranks, with a whole result due on every rank."""

import contextlib
import dataclasses
import math
from collections.abc import Callable

from kernelgate.judge.candidate import Candidate
from kernelgate.judge.results import Result
from kernelgate.model.ranks import Communication
from kernelgate.model.report import Finding
from kernelgate.render.text import counted

FACTOR_TOLERANCE = 0.01


def check_each_count(counts: list[int], check: Callable[[int], tuple[Candidate, Result]]) -> Result:
    """The result is that of the last count that was tried."""
    passed: list[int] = []
    communication: list[Communication] = []
    for count in counts:
        candidate, result = check(count)
        ending, these = result.ending, counted(count, "rank")
        if ending is not None and result.finding is not None:
            where = f"right on {_listed(passed)}, wrong on {count}" if passed else f"on {these}"
            return result.then(Result(patterns=[*_factor(result.finding, count), where]))
        if ending is not None:
            return dataclasses.replace(
                result, ending=dataclasses.replace(ending, reason=f"on {these}: {ending.reason}")
            )
        passed.append(count)
        communication += filter(None, [candidate.tally.communication])
        if count != counts[-1]:
            candidate.runner.close()
    return result.then(
        Result(communication=communication, notes=[f"judged on {_listed(passed)}, which are never timed"])
    )


def _listed(counts: list[int]) -> str:
    return (
        "".join(f"{count}, " for count in counts[:-2])
        + "".join(f"{count} and " for count in counts[-2:-1])
        + counted(counts[-1], "rank")
    )


def _factor(finding: Finding, count: int) -> list[str]:
    if (mismatch := finding.mismatch) and count > 1:
        with contextlib.suppress(ValueError, ZeroDivisionError):
            ratio = float(mismatch.actual) / float(mismatch.expected)
            factors = {"large": count, "small": 1 / count}
            return [
                f"too {word} by the number of ranks"
                for word, factor in factors.items()
                if math.isclose(ratio, factor, rel_tol=FACTOR_TOLERANCE)
            ]
    return []
