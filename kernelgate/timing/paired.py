"""Timing a submission against its reference: paired rounds in random order, new values in every call."""

import math
import random
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from kernelgate.hosts.messages import Call, Outcome
from kernelgate.judging.runner import Runner
from kernelgate.numeric.compare import widened
from kernelgate.report import Case, Point, Timing
from kernelgate.timing.statistics import FEWEST_PAIRS, paired_speedup

WARM_UP_ROUNDS, USUAL_ROUNDS, MOST_ROUNDS = 3, 20, 50
POINT_BUDGET_S = 4.0  # after USUAL_ROUNDS, stop once this has gone by
SHORTEST_BATCH_S = 0.005  # the round trip to the sandbox must be small beside a batch
LONGEST_BATCH_S = 0.1
MOST_CALLS, MOST_BATCH_BYTES = 256, 128 * 2**20


@dataclass(frozen=True)
class Measurement:
    timing: Timing | None  # None when the submission's time would not last for enough rounds
    suspect: tuple[Case, Outcome] | None  # the timed result furthest from the baseline's, for the judge to check


def timed_seeds(rng: random.Random) -> Iterator[int]:
    """Torch uses only a seed's low 32 bits, in which the thousands of draws of one timing would sometimes collide."""
    used: set[int] = set()
    while True:
        seed = rng.getrandbits(48) & ~3  # a case also uses the next two seeds
        if seed % 2**32 not in used:
            used.add(seed % 2**32)
            yield seed


class PairedTimer:
    def __init__(
        self, baseline: Runner, submission: Runner, prepare: Callable[[list[Case]], list[Call]], rng: random.Random
    ) -> None:
        self._sides, self._prepare, self._rng = (baseline, submission), prepare, rng
        self._suspect: tuple[Case, Outcome] | None = None
        self._suspicion = 0.0
        self._call_bytes = 1
        self._rounds = 0
        self._seeds = timed_seeds(rng)

    def measure(self, point: Point, allowed_s: float) -> Measurement:
        """`allowed_s` is how much of the submission's own time this point may use."""
        submission = self._sides[1]
        self._suspect, self._suspicion = None, 0.0
        spent_before, started = submission.spent_s, time.monotonic()
        pairs: list[tuple[float, float]] = []
        calls, cost_s = 1, submission.longest_call_s
        for index in range(-WARM_UP_ROUNDS, MOST_ROUNDS):
            out_of_time = submission.spent_s - spent_before + 2 * cost_s > allowed_s
            if out_of_time or (index >= USUAL_ROUNDS and time.monotonic() - started > POINT_BUDGET_S):
                break
            spent = submission.spent_s
            pair = self._round(point, calls)
            cost_s = submission.spent_s - spent
            if index >= 0:
                pairs.append(pair)
            elif index > -WARM_UP_ROUNDS:  # the very first call pays for compilation
                calls = self._batch_size(pair)
        if len(pairs) < FEWEST_PAIRS:
            return Measurement(None, self._suspect)
        reference_s, submission_s = zip(*pairs, strict=True)
        timing = Timing(
            point=point,
            reference_median_ms=1000 * statistics.median(reference_s),
            submission_median_ms=1000 * statistics.median(submission_s),
            speedup=paired_speedup(reference_s, submission_s),
            rounds=len(pairs),
            calls_per_round=calls,
        )
        return Measurement(timing, self._suspect)

    def _batch_size(self, pair: tuple[float, float]) -> int:
        """The same for both sides, so that both find the same share of their inputs in the cache."""
        wanted = math.ceil(SHORTEST_BATCH_S / min(pair))
        return max(1, min(wanted, int(LONGEST_BATCH_S / max(pair)), MOST_CALLS, MOST_BATCH_BYTES // self._call_bytes))

    def _round(self, point: Point, count: int) -> tuple[float, float]:
        """Seconds per call of the baseline and of the submission."""
        cases = [Case(point=point, seed=next(self._seeds)) for _ in range(count)]
        calls = self._prepare(cases)
        self._call_bytes = max(1, sum(array.nbytes for array in calls[0].arrays().values()))
        self._rounds += 1
        # Unknown to the submission until the clock has stopped. The last call is the one to leave unfinished.
        checked = self._rng.choice([self._rng.randrange(count), count - 1])
        results = {}
        for side in self._rng.sample([0, 1], 2):
            results[side] = self._sides[side].time_batch(calls, checked, recycle=self._rounds % 2 == 1)
        if (suspicion := _difference(results[0][1], results[1][1])) > self._suspicion:
            self._suspect, self._suspicion = (cases[checked], results[1][1]), suspicion
        return results[0][0] / count, results[1][0] / count


def _difference(baseline: Outcome, submission: Outcome) -> float:
    """Roughly how far apart two results are. The rule itself is too dear to apply in every round."""
    wanted = {label for label in baseline.tensors if not submission.excuses(label)}
    if submission.damage or baseline.constants != submission.constants or not wanted <= submission.tensors.keys():
        return math.inf
    worst = 0.0
    for label in wanted:
        theirs, ours = baseline.tensors[label], submission.tensors[label]
        if (theirs.shape, theirs.dtype) != (ours.shape, ours.dtype):
            return math.inf
        if theirs.itemsize < 4 or theirs.dtype.kind != "f":
            theirs, ours = widened(theirs), widened(ours)
        with np.errstate(all="ignore"):
            finite = np.isfinite(theirs)
            if not np.array_equal(theirs[~finite], ours[~finite], equal_nan=True):
                return math.inf
            error = float(np.abs(ours - theirs).max(initial=0, where=finite))
            scale = float(np.abs(theirs).max(initial=0, where=finite))
        worst = max(worst, math.inf if math.isnan(error) else error / (scale or 1))
    return worst
