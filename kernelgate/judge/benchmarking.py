"""Timing a submission that has passed, at every benchmark, and deciding how far to believe the times."""

import contextlib
import functools
import random
import statistics
from collections.abc import Callable

from kernelgate.judge.candidate import Candidate
from kernelgate.judge.endings import Failed, Skipped
from kernelgate.judge.paired import Measurement, PairedTimer, Round
from kernelgate.judge.results import Result, result_of
from kernelgate.judge.runner import Baseline, Runner
from kernelgate.model.codes import FindingKind
from kernelgate.model.report import (
    Case,
    Cost,
    Finding,
    Point,
    Progress,
    Rival,
    Roofline,
    Rule,
    Side,
    Speedup,
    Timing,
)
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call, Style
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.replies import Outcome, Workload
from kernelgate.render.text import describe_point, describe_time, pace
from kernelgate.timing import roofline
from kernelgate.timing.clocks import Reading, cross_checked
from kernelgate.timing.statistics import FEWEST_PAIRS, paired_speedup

AUDIT_ROUNDS = 15
WRONG_WHILE_TIMED = "right when checked, wrong while it was timed"


class _Untimed(Exception):
    """The submission passes without a speed-up, for this reason."""


class Benchmarking:
    def __init__(self, submission: Candidate, progress: Callable[[Progress], None]) -> None:
        self._submission, self._progress = submission, progress
        self._tools, self._reference = submission.tools, submission.reference
        self._candidates: dict[Side, Candidate] = {"submission": submission}
        self._rival: Rival | None = None
        self._notes: list[str] = []
        self._warnings: list[str] = []

    def admit(self, name: str, checked: Result, rival: Candidate | None = None) -> None:
        self._rival = Rival(name=name, verdict="passed")
        self._candidates |= {"rival": rival} if rival else {}
        if rival is None or checked.ending or not rival.can_be_timed:
            self._dismiss_rival(
                checked, "it ran on simulated ranks, or its kernels without a GPU, so it is never timed"
            )

    def run(self) -> Result:
        """Only what the submission does can end the job."""
        style = self._submission.trials.style
        timed, self._submission.trials.style = result_of(self._time_all), style
        return timed.then(Result(rival=self._rival, notes=self._notes, warnings=self._warnings))

    def _time_all(self) -> Result:
        points = self._reference.spec.benchmarks
        with contextlib.ExitStack() as cleanup:
            try:
                self._timer = self._start_timer(cleanup, self._submission.options.compiled_baseline)
                timings = [self._time(point, done, len(points)) for done, point in enumerate(points)]
            except (_Untimed, Skipped) as reason:
                return Result(notes=[f"not timed: {reason}"])
        for timing in timings:
            timing.costs = {side: cost for side, cost in timing.costs.items() if side in self._timer.sides}
        return Result(timings=timings)

    def _start_timer(self, cleanup: contextlib.ExitStack, compiled: bool) -> PairedTimer:
        # All sides get the same calls, so these must suit the most demanding.
        styles = [candidate.trials.style for candidate in self._candidates.values()]
        self._style = Style(step=any(v.step for v in styles), vary_state=all(v.vary_state for v in styles))
        sides: dict[Side, Runner] = {}
        for side, candidate in self._candidates.items():
            candidate.trials.style, sides[side] = self._style, candidate.runner
            candidate.runner.pause()
        baselines: dict[Side, type[Runner]] = {"reference": Baseline, "compiled": Runner}
        server, limit_s = self._tools.server, self._tools.settings.reference_timeout
        for side, kind in list(baselines.items())[: 1 + compiled]:
            runner = kind(server, self._reference.source, limit_s, requests.LoadBaseline(compiled=side == "compiled"))
            cleanup.callback(runner.close)
            try:
                runner.start()
                sides[side] = runner
            except FaultError as error:
                self._note_dropout(side, error)
        # A module that was right when it was called again is built once, as production builds it.
        self._keeps_module = all(each.tally.is_reusable for each in self._candidates.values())
        self._rng = random.Random(f"timing {self._submission.seed}")
        return PairedTimer(sides, self._batch, self._reference.comparer, self._rng, keep_module=self._keeps_module)

    def _batch(self, cases: list[Case]) -> list[Call]:
        return self._reference.ask(requests.PrepareBatch(cases=cases, style=self._submission.trials.style))

    def _time(self, point: Point, done: int, total: int) -> Timing:
        runner, self._is_large = self._submission.runner, point in self._submission.plan.in_slabs
        module_seed = 1 + self._rng.getrandbits(31) if self._keeps_module else None
        for candidate in self._candidates.values():
            candidate.trials.style = self._style.model_copy(update={"module_seed": module_seed})
        # Half of what is left stays in reserve: being slow is not being wrong.
        allowed_s = (runner.limit_s - runner.spent_s) / 2 / (total - done)
        step = Progress(stage="timing", done=done, total=total)
        try:
            measurement = self._timer.measure(
                point, allowed_s, self._tools.settings.timing_seconds, lambda: self._progress(step)
            )
            self._check_timed()
            if len(measurement.rounds) < FEWEST_PAIRS:
                raise _Untimed(f"{describe_point(point)} takes too long for the timeout")
            timing = self._timing(point, measurement)
            for side, peak in self._timer.peak_bytes(point).items():
                timing.costs[side].peak_bytes = peak
            self._check_timed()
            if self._is_the_reference(timing):
                timing.speedup = timing.costs["reference"].speedup = Speedup(value=1, low=1, high=1)
                self._notes.append("where it runs the reference's own operators, its speed-up is 1")
            timing.roofline = self._roofline(timing)
        except FaultError as error:
            if self._is_large and error.fault.is_a_limit:
                raise _Untimed(f"at {describe_point(point)}, it {error.fault.message}") from None
            raise Failed(self._submission.trials.finding(error.fault, Case(point=point, seed=0))) from None
        except Skipped as reason:
            raise _Untimed(f"at {describe_point(point)}, {reason}") from None
        return timing

    def _is_the_reference(self, timing: Timing) -> bool:
        """Then any gain is noise. A loss that stands out is real."""
        work, runner = self._submission.work, self._submission.runner
        is_plain = work is not None and {part.language for part in work.parts} == {"pytorch"}
        if not is_plain or runner.has_compiled or pace(timing.speedup) == "slower":
            return False
        return self._timer.runs_the_references_operators(timing.point)

    def _check_timed(self) -> None:
        while self._timer.dropped:
            self._note_dropout(*self._timer.dropped.popitem())
        for side, suspect in self._timer.take_suspects().items():
            if side == "submission":
                self._assess(self._submission, *suspect)
            elif (found := result_of(functools.partial(self._assess, self._candidates[side], *suspect))).ending:
                del self._timer.sides[side]
                self._dismiss_rival(found)

    def _assess(self, candidate: Candidate, case: Case, outcome: Outcome) -> None:
        trial = candidate.trials.assess(case, outcome, candidate.rule.precision, self._timer.last_call)
        candidate.tally.add(trial)
        if trial.finding is not None:
            raise Failed(trial.finding.model_copy(update={"patterns": [WRONG_WHILE_TIMED]}))

    def _note_dropout(self, side: Side, error: FaultError) -> None:
        if side == "compiled":
            self._warnings.append(f"torch.compile of the reference was not timed: {error.fault.sentence}")
        elif error.fault.kind == FindingKind.TIMEOUT:
            self._dismiss_rival(Result(), "it takes too long for the timeout")
        else:
            trials = self._candidates["rival"].trials
            self._dismiss_rival(result_of(lambda: Result(ending=Failed(trials.finding(error.fault, None)).ending)))

    def _dismiss_rival(self, found: Result, otherwise: str = "") -> None:
        assert self._rival is not None
        if rival := self._candidates.pop("rival", None):
            rival.runner.close()
        why = found.finding.message if found.finding else found.ending and found.ending.reason
        reason = (why or otherwise).replace("--entry MODULE", "--against-entry MODULE")
        self._rival = Rival(name=self._rival.name, verdict=found.verdict, reason=reason)

    def _timing(self, point: Point, measurement: Measurement) -> Timing:
        self._are_believed = True
        seconds = {side: self._seconds(side, measurement.rounds, point) for side in self._timer.sides}
        costs = {side: self._cost(side, point, measurement, seconds[side]) for side in seconds}
        speedups = {side: paired_speedup(seconds[side], seconds["submission"]) for side in seconds}
        for side in costs.keys() - {"submission"}:
            costs[side].speedup = speedups[side]
        return Timing(
            point=point,
            reference_median_ms=costs["reference"].median_ms,
            submission_median_ms=costs["submission"].median_ms,
            speedup=speedups["reference"],
            rounds=len(measurement.rounds),
            calls_per_round=measurement.calls,
            costs=costs,
            clock=measurement.rounds[-1]["submission"].clock if self._are_believed else "judge",
        )

    def _seconds(self, side: Side, rounds: list[Round], point: Point) -> list[float]:
        def readings(side: Side) -> list[Reading]:
            return [Reading(batches[side].judged_s, batches[side].claimed_s) for batches in rounds]

        if not self._tools.on_gpu:
            return [reading.judged for reading in readings(side)]
        seconds, is_believed = cross_checked(readings(side), readings("reference"), rounds[-1][side].clock)
        if not is_believed:
            self._are_believed &= side != "submission"
            self._warnings.append(
                f"at {describe_point(point)}, the {side}'s own clock shows less time than the judge's clock, "
                "so the clock's coarser times stand"
            )
        return seconds

    def _cost(self, side: Side, point: Point, measurement: Measurement, seconds: list[float]) -> Cost:
        cost = Cost(median_ms=1000 * statistics.median(seconds), rounds_ms=[float(f"{1000 * s:.4g}") for s in seconds])
        batches = [batches[side] for batches in measurement.rounds]
        if all(batch.backward_s for batch in batches):
            share = statistics.median(batch.backward_s / batch.claimed_s for batch in batches)
            cost.forward_ms, cost.backward_ms = (1 - share) * cost.median_ms, share * cost.median_ms
        # A candidate met the point when it was checked, but is tuned for it only now.
        checked_s = self._candidates[side].tally.first_call_s.get(repr(point), 0) if side in self._candidates else 0
        cost.first_call_ms = 1000 * max(checked_s, measurement.first[side].judged_s)
        return cost

    def _roofline(self, timing: Timing) -> Roofline | None:
        case = Case(point=timing.point, seed=0)
        if (work := self._reference.cached(requests.CountWork(case=case, style=self._style))) is None:
            return None
        if self._tools.on_gpu and work.in_float32:
            self._notes.append(_describe_tf32(work, self._submission.rule))
        try:
            found = self._tools.ceilings.roofline(work, self._submission.rule.precision, timing.submission_median_ms)
        except FaultError as error:
            self._warnings.append(f"the device's ceilings could not be measured: {error}")
            return None
        if found.share > roofline.SUSPECT_SHARE:
            self._audit(timing, found)
        return found

    def _audit(self, timing: Timing, found: Roofline) -> None:
        """A time far below the floor comes from a better algorithm, or from work outside the timed span."""
        rounds = [self._timer.round(timing.point, 1) for _ in range(AUDIT_ROUNDS)]
        self._check_timed()
        handling_s = [batches["reference"].whole_s - batches["reference"].judged_s for batches in rounds]
        whole_s = [batches["submission"].whole_s for batches in rounds]
        result = roofline.audit(found.floor_ms / 1000, timing.reference_median_ms / 1000, handling_s, whole_s)
        fact = (
            f"at {describe_point(timing.point)} it took {describe_time(timing.submission_median_ms)}, and the "
            f"reference's work takes this device at least {describe_time(found.floor_ms)}"
        )
        if result == "hidden" and not self._reference.spec.is_module:  # a module may be slow to build
            extra_ms = 1000 * (statistics.median(whole_s) - statistics.median(handling_s))
            message = f"{fact}; it spends {describe_time(extra_ms)} for each call outside the timed span"
            raise Failed(Finding(kind=FindingKind.BELOW_FLOOR, message=message, case=Case(point=timing.point, seed=0)))
        if result == "shortcut":
            self._notes.append(f"{fact}; timed from inputs to results, it does do less work")
        elif result == "hidden" or roofline.is_below_memory_floor(found):
            raise _Untimed(f"{fact}; that is too short to read its inputs and write its results")
        else:
            self._warnings.append(f"{fact}; the time stands only if it needs fewer operations")


def _describe_tf32(work: Workload, rule: Rule) -> str:
    def setting(kind: str) -> str:
        is_on = rule.precision != "full" or (rule.tf32_convolutions and kind == "convolutions")
        return f"float32 {kind} with TF32 {'on' if is_on else 'off'}"

    return f"the baseline ran {', and '.join(map(setting, work.in_float32))}"
