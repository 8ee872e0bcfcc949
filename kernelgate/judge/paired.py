"""Timing several sides at one point: rounds in random order, with new values in every call."""

import math
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from kernelgate.judge.comparer import Comparer
from kernelgate.judge.runner import Batch, Runner
from kernelgate.model.report import Case, Point, Side
from kernelgate.protocol.calls import Call
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.replies import Outcome
from kernelgate.protocol.requests import DigestOperators, MeasureMemory, Stage
from kernelgate.timing.statistics import paired_speedup

WARM_UP_ROUNDS, FEWEST_ROUNDS, USUAL_ROUNDS, MOST_ROUNDS = 3, 20, 50, 200
FEWEST_SLOW_ROUNDS, SLOW_S = 8, 20.0  # rounds that have taken this long are long enough to be steady
USUAL_S = 3.0  # for the rounds between the fewest and the usual; more follow only while an interval is too wide
WANTED_WIDTH = 1.07
SHORTEST_BATCH_S = 0.005  # the round trip to the sandbox must be small beside a batch
LONGEST_BATCH_S = 0.1
MOST_CALLS, MOST_BATCH_BYTES = 256, 128 * 2**20
JUDGED: tuple[Side, ...] = ("submission", "rival")

Round = dict[Side, Batch]
Answer = TypeVar("Answer")


@dataclass
class Measurement:
    rounds: list[Round] = field(default_factory=list)  # too few when the submission's time would not last
    first: Round = field(default_factory=dict)  # of one call, which pays for compiling
    calls: int = 1


def timed_seeds(rng: random.Random) -> Iterator[int]:
    """Torch uses only a seed's low 32 bits, in which the thousands of draws of one timing would sometimes collide."""
    used: set[int] = set()
    while True:
        seed = rng.getrandbits(48) & ~3  # a case also uses the next two seeds
        if seed % 2**32 not in used:
            used.add(seed % 2**32)
            yield seed


class PairedTimer:
    """Raises `ProblemError` for the submission. A rival or a compiled baseline that meets one drops out."""

    def __init__(
        self,
        sides: dict[Side, Runner],
        prepare: Callable[[list[Case]], list[Call]],
        comparer: Comparer,
        rng: random.Random,
        *,
        keep_module: bool,
    ) -> None:
        self.sides, self._prepare, self._comparer, self._rng = sides, prepare, comparer, rng
        self._keep_module = keep_module
        self.dropped: dict[Side, FaultError] = {}
        self._suspects: dict[Side, tuple[float, Case, Outcome]] = {}
        self._call_bytes = 1
        self._rounds = 0
        self._seeds = timed_seeds(rng)

    def measure(self, point: Point, allowed_s: float, budget_s: float, on_round: Callable[[], None]) -> Measurement:
        """`allowed_s` bounds the submission's own time at this point, and `budget_s` the optional rounds."""
        submission, measurement = self.sides["submission"], Measurement()
        spent_before, cost_s = submission.spent_s, submission.longest_call_s
        started = time.monotonic()
        for index in range(-WARM_UP_ROUNDS, MOST_ROUNDS):
            out_of_time = submission.spent_s - spent_before + 2 * cost_s > allowed_s
            if out_of_time or _is_enough(measurement.rounds, time.monotonic() - started, budget_s):
                break
            on_round()
            spent = submission.spent_s
            batches = self.round(point, measurement.calls, is_first=index == -WARM_UP_ROUNDS)
            cost_s = submission.spent_s - spent
            if index >= 0:
                measurement.rounds.append(batches)
            elif index > -WARM_UP_ROUNDS:
                measurement.calls = self._batch_size([batch.judged_s for batch in batches.values()])
            else:
                measurement.first, cost_s, started = batches, 0.0, time.monotonic()
        return measurement

    def take_suspects(self) -> dict[Side, tuple[Case, Outcome]]:
        """Each side's timed result that was furthest from the reference's, for the judge to check."""
        suspects, self._suspects = self._suspects, {}
        return {side: (case, outcome) for side, (_, case, outcome) in suspects.items() if side in self.sides}

    def peak_bytes(self, point: Point) -> dict[Side, int | None]:
        (call,) = self._prepare([Case(point=point, seed=next(self._seeds))])
        return self._on_each_side(
            lambda runner: runner.peak_bytes(
                MeasureMemory(call=self._comparer.lend(call), keep_module=self._keep_module)
            )
        )

    def runs_the_references_operators(self, point: Point) -> bool:
        (call,) = self._prepare([Case(point=point, seed=next(self._seeds))])
        digests = set()
        for runner in (self.sides["submission"], self.sides["reference"]):
            digests.add(runner.ask(DigestOperators(call=self._comparer.lend(call), keep_module=self._keep_module)))
            runner.pause()
        return len(digests) == 1 and all(digests)

    def _on_each_side(self, act: Callable[[Runner], Answer]) -> dict[Side, Answer]:
        answers = {}
        for side in self._rng.sample(list(self.sides), len(self.sides)):
            try:
                answers[side] = act(self.sides[side])
            except FaultError as error:
                if side == "submission":
                    raise
                self.dropped[side] = error
                self.sides.pop(side).close()
        return answers

    def round(self, point: Point, count: int, *, is_first: bool = False) -> Round:
        cases = [Case(point=point, seed=next(self._seeds)) for _ in range(count)]
        calls = self._prepare(cases)
        self._call_bytes = max(1, sum(values.nbytes for values in calls[0].tensors().values()))
        self._rounds, self.last_call = self._rounds + 1, calls[0].without_values()
        # Unknown to the submission until the clock has stopped. The last call is the one to leave unfinished.
        checked = self._rng.choice([self._rng.randrange(count), count - 1])
        recycle = self._rounds % 2 == 1

        def time_batch(runner: Runner) -> tuple[Batch, Outcome]:
            if is_first:
                runner.forget_compiled()
            lent = [self._comparer.lend(call) for call in calls]
            return runner.time_batch(Stage(calls=lent, recycle=recycle, keep_module=self._keep_module), checked)

        results = self._on_each_side(time_batch)
        outcomes = {side: outcome for side, (_, outcome) in results.items()}
        for side in JUDGED:
            suspicion = _difference(self._comparer, outcomes["reference"], outcomes[side]) if side in outcomes else 0.0
            if suspicion > self._suspects.get(side, (0.0,))[0]:
                self._suspects[side] = suspicion, cases[checked], outcomes[side]
        return {side: batch for side, (batch, _) in results.items()}

    def _batch_size(self, call_s: list[float]) -> int:
        """The same for all sides, so that all find the same share of their inputs in the cache."""
        wanted = math.ceil(SHORTEST_BATCH_S / min(call_s))
        return max(1, min(wanted, int(LONGEST_BATCH_S / max(call_s)), MOST_CALLS, MOST_BATCH_BYTES // self._call_bytes))


def _is_enough(rounds: list[Round], elapsed_s: float, budget_s: float) -> bool:
    if len(rounds) >= FEWEST_SLOW_ROUNDS and elapsed_s > max(SLOW_S, budget_s):
        return True
    if len(rounds) < FEWEST_ROUNDS or (len(rounds) < USUAL_ROUNDS and elapsed_s < min(USUAL_S, budget_s)):
        return False
    ours = [batches["submission"].judged_s for batches in rounds]
    others = [[batches[side].judged_s for batches in rounds] for side in rounds[-1] if side != "submission"]
    intervals = [paired_speedup(theirs, ours) for theirs in others]
    return elapsed_s > budget_s or all(interval.high / interval.low < WANTED_WIDTH for interval in intervals)


def _difference(comparer: Comparer, baseline: Outcome, submission: Outcome) -> float:
    """Roughly how far apart two results are. The rule itself is too dear to apply in every round."""
    if submission.damage or baseline.constants != submission.constants:
        return math.inf
    wanted = {key: values for key, values in baseline.tensors.items() if not submission.excuses(key)}
    return comparer.distance(submission.tensors, wanted, how_far=True).worst
