"""Rounding errors that all lean one way. Each is within its allowance, but over many layers they add up."""

import statistics

from kernelgate.judge.candidate import Candidate
from kernelgate.judge.endings import Failed
from kernelgate.judge.results import Result
from kernelgate.model.codes import FindingKind
from kernelgate.model.report import Finding

LEANING_ULPS = 0.3  # rounding to nearest has 0, and truncation 0.5
FEWEST_CASES, LEANING_SHARE = 6, 0.9
_DIRECTIONS = (
    ("toward zero", "outward", -1),
    ("away from zero", "outward", 1),
    ("downward", "up", -1),
    ("upward", "up", 1),
)


def check_lean(candidate: Candidate, so_far: Result) -> Result:
    rule = candidate.rule
    for (key, dtype), leans in (
        () if rule.precision == "input" or rule.atol or rule.rtol else candidate.tally.leans.items()
    ):
        for words, field, sign in _DIRECTIONS:
            leaning = [(size, case) for lean, case in leans if (size := sign * getattr(lean, field)) > LEANING_ULPS]
            if len(leaning) >= max(FEWEST_CASES, LEANING_SHARE * len(leans)):
                size = f"{statistics.fmean(size for size, _ in leaning):.2f} of the last place"
                message = (
                    f"in {dtype}, the errors of {key} lean {words}, by {size}, in {len(leaning)} of {len(leans)} cases"
                )
                patterns = [
                    "a store that truncates does this; round to nearest, or allow it with PRECISION or TOLERANCE"
                ]
                raise Failed(Finding(kind=FindingKind.BIASED, message=message, case=leaning[0][1], patterns=patterns))
    return Result()
