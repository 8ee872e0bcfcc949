"""Holding a process's own clock on a GPU to the judge's own clock."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from kernelgate.model.report import Clock
from kernelgate.timing.statistics import median_interval

# Of the time itself, and of the flushes and messages around it, which the judge's clock includes.
TIME_SLACK, OVERHEAD_SLACK = 0.1, 0.25
LAUNCH_SLACK_S = 50e-6  # CUPTI's span leaves out the host's time before the first kernel, which differs between sides
_SHORTEST_S = 1e-7


class Reading(NamedTuple):
    """Seconds for one call in one round."""

    judged: float
    claimed: float


def cross_checked(side: Sequence[Reading], reference: Sequence[Reading], clock: Clock) -> tuple[list[float], bool]:
    """The times to use, and whether they are the side's own. The reference's process shows what overhead to expect."""
    overhead = max(0.0, statistics.median(reading.judged - reading.claimed for reading in reference))
    implied = [reading.judged - overhead for reading in side]
    slack = TIME_SLACK * abs(statistics.median(implied)) + OVERHEAD_SLACK * overhead
    slack += LAUNCH_SLACK_S if clock == "cupti" else 0
    unclaimed = median_interval([due - reading.claimed for due, reading in zip(implied, side, strict=True)])
    if unclaimed[0] <= slack and all(reading.claimed >= _SHORTEST_S for reading in side):
        return [min(reading) for reading in side], True
    return [max(due, slack, _SHORTEST_S) for due in implied], False
