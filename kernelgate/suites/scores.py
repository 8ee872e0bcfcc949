"""From kernels' outcomes to a suite's score."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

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
    passed = [[kernel for kernel in problem.kernels if kernel.outcome == "passed"] for problem in problems]
    # Where a kernel is wrong, absent or slower, one would run the reference. So leaving a kernel out gains nothing.
    gains = [problem.speedup.value if problem.speedup and problem.speedup.low > 1 else 1.0 for problem in problems]
    return Score(
        size=len(problems),
        samples=max(len(problem.kernels) for problem in problems),
        outcomes={outcome: counts[outcome] for outcome in OUTCOMES},
        timed=len(speedups),
        fast_p=_fast(passed, "low"),
        own_fast_p=_fast([[kernel for kernel in kernels if kernel.own_kernel] for kernels in passed], "low"),
        plain_fast_p=_fast(passed, "value"),
        geomean=statistics.geometric_mean(gains),
        geomean_of_timed=statistics.geometric_mean(speedups) if speedups else None,
    )


def _fast(passed: list[list[KernelResult]], figure: Literal["low", "value"]) -> dict[str, float]:
    best = [max(getattr(each.speedup, figure, 0) for each in kernels) for kernels in passed if kernels]
    return {f"{p:g}": sum(speedup > p or not p for speedup in best) / len(passed) for p in THRESHOLDS}


def variants(score: Score) -> list[tuple[str, str]]:
    """The figures that are shown beside the one that ranks."""
    kinds = {
        "with own_kernel required": score.own_fast_p,
        "ignoring intervals, as published figures do": score.plain_fast_p,
    }
    return [(title, describe_shares(shares)) for title, shares in kinds.items()]


def describe_shares(shares: dict[str, float]) -> str:
    return ", ".join(f"fast_{p} {percent(share)}" for p, share in shares.items())


def merit(score: Score) -> tuple[float, float, float]:
    """What a leaderboard is ordered by."""
    return score.fast_p["1"], score.geomean, score.fast_p["0"]


def percent(share: float) -> str:
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def describe_adjusted(adjusted: int, size: int) -> str:
    return f"reduced or changed sizes or settings in {adjusted} of {counted(size, 'problem')}"


def describe_outcomes(score: Score) -> str:
    return ", ".join(f"{count} {outcome}" for outcome, count in score.outcomes.items() if count)
