"""Speed-ups from paired times. Medians and a sign test assume nothing about the noise, which is never normal."""

import math
import statistics
from collections.abc import Sequence

from kernelgate.report import Speedup

CONFIDENCE = 0.95
FEWEST_PAIRS = 6  # with fewer, not even the extremes make a 95% interval


def paired_speedup(reference_s: Sequence[float], submission_s: Sequence[float]) -> Speedup:
    logs = sorted(math.log(theirs / ours) for theirs, ours in zip(reference_s, submission_s, strict=True))
    if len(logs) < FEWEST_PAIRS:
        raise ValueError(f"an interval needs at least {FEWEST_PAIRS} pairs")
    # The median lies below the (k+1)-th smallest ratio with the chance of at most k heads in n tosses.
    trimmed = 0
    while sum(math.comb(len(logs), heads) for heads in range(trimmed + 2)) / 2 ** len(logs) <= (1 - CONFIDENCE) / 2:
        trimmed += 1
    low, high = logs[trimmed], logs[-1 - trimmed]
    return Speedup(value=math.exp(statistics.median(logs)), low=math.exp(low), high=math.exp(high))


def geometric_mean(speedups: Sequence[Speedup]) -> Speedup:
    """The ends are averaged too, which errs on the wide side."""
    ends = {name: statistics.geometric_mean(getattr(s, name) for s in speedups) for name in ("value", "low", "high")}
    return Speedup(**ends)
