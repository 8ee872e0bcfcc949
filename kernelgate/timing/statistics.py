"""Speed-ups from paired times. Medians and a sign test assume nothing about the noise, which is never normal."""

import math
import statistics
from collections.abc import Sequence

from kernelgate.model.report import Speedup

CONFIDENCE = 0.95
FEWEST_PAIRS = 6  # with fewer, not even the extremes make a 95% interval
# Two processes that run the same code differ by about this much in all their rounds, which no pairing can show.
PROCESS_SPREAD = 0.02


def median_interval(samples: Sequence[float]) -> tuple[float, float, float]:
    """The low end, the median and the high end."""
    ordered, count = sorted(samples), len(samples)
    if count < FEWEST_PAIRS:
        raise ValueError(f"an interval needs at least {FEWEST_PAIRS} pairs")
    # The median lies below the (k+1)-th smallest sample with the chance of at most k heads in n tosses.
    trimmed = 0
    while sum(math.comb(count, heads) for heads in range(trimmed + 2)) / 2**count <= (1 - CONFIDENCE) / 2:
        trimmed += 1
    return ordered[trimmed], statistics.median(ordered), ordered[-1 - trimmed]


def paired_speedup(reference_s: Sequence[float], submission_s: Sequence[float]) -> Speedup:
    logs = [math.log(theirs / ours) for theirs, ours in zip(reference_s, submission_s, strict=True)]
    low, middle, high = median_interval(logs)
    below, above = math.hypot(middle - low, PROCESS_SPREAD), math.hypot(high - middle, PROCESS_SPREAD)
    return Speedup(value=math.exp(middle), low=math.exp(middle - below), high=math.exp(middle + above))


def geometric_mean(speedups: Sequence[Speedup]) -> Speedup:
    """The ends are averaged too, which errs on the wide side."""
    ends = {name: statistics.geometric_mean(getattr(s, name) for s in speedups) for name in ("value", "low", "high")}
    return Speedup(**ends)
