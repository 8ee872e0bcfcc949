"""From kernels' outcomes to a suite's score."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from kernelgate.model.records import KernelResult, Outcome, ProblemResult, Score
from kernelgate.render.text import counted

THRESHOLDS = (0, 0.5, 0.8, 1, 1.5, 2)
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


def problem_result(name: str, kernels: Iterable[KernelResult], reference: str | None = None) -> ProblemResult:
    """A problem is as good as its best kernel."""
    ranked = sorted(kernels, key=lambda one: (OUTCOMES.index(one.outcome), -one.speedup.value if one.speedup else 0))
    outcome = ranked[0].outcome if ranked else "missing"
    speedup = ranked[0].speedup if outcome == "passed" else None
    return ProblemResult(name=name, reference=reference, outcome=outcome, speedup=speedup, kernels=ranked)


def score_of(problems: Sequence[ProblemResult]) -> Score:
    counts = Counter(problem.outcome for problem in problems)
    speedups = [problem.speedup.value for problem in problems if problem.speedup]
    above = {p: sum(speedup > p for speedup in speedups) if p else counts["passed"] for p in THRESHOLDS}
    # Where a kernel is wrong, absent or slower, one would run the reference. So leaving a kernel out gains nothing.
    gains = [max(1.0, problem.speedup.value) if problem.speedup else 1.0 for problem in problems]
    return Score(
        size=len(problems),
        samples=max(len(problem.kernels) for problem in problems),
        outcomes={outcome: counts[outcome] for outcome in OUTCOMES},
        timed=len(speedups),
        fast_p={f"{p:g}": count / len(problems) for p, count in above.items()},
        geomean=statistics.geometric_mean(gains),
        geomean_of_timed=statistics.geometric_mean(speedups) if speedups else None,
    )


def merit(score: Score) -> tuple[float, float, float]:
    """What a leaderboard is ordered by."""
    return score.fast_p["1"], score.geomean, score.fast_p["0"]


def percent(share: float) -> str:
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def describe_adjusted(adjusted: int, size: int) -> str:
    return f"reduced or changed sizes or settings in {adjusted} of {counted(size, 'problem')}"


def describe_outcomes(score: Score) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in score.outcomes.items() if count)
