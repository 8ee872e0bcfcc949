"""Checking a submission that passed at reduced sizes where one of them stays long.

Only a clear failure counts, since the other sizes are smaller there than any that it was written for.
"""

import contextlib
import dataclasses
from collections.abc import Callable

from kernelgate.judge.candidate import Candidate
from kernelgate.judge.endings import Undecided
from kernelgate.judge.results import Result, result_of
from kernelgate.model.codes import Reason, Unchecked
from kernelgate.model.report import Gap
from kernelgate.protocol.faults import LIMITS
from kernelgate.render.text import counted, describe_point

SLOWEST_RELOAD_S = 10.0

Check = Callable[[Candidate], Result]


def check_long_points(candidate: Candidate, so_far: Result, check: Check) -> Result:
    result = Result()
    for point in candidate.reference.spec.long_points:
        found, where = _check_at(candidate, point.sizes, check), describe_point(dict(point.sizes))
        why = found.ending.reason if found.ending else None
        control = _check_at(candidate, point.control, check) if found.finding and point.control else Result()
        if control.ending:
            why = control.ending.reason or "it is right only where sizes that are equal in the problem stay equal"
        if why is not None:
            result.gaps.append(Gap.of(Unchecked.SPARED_POINTS, f"{where}: {why}"))
        elif found.finding is not None:
            found.finding.patterns.insert(0, f"right at {describe_point(candidate.tally.passed[0].point)}")
            asked = found.peer.model_dump(include={"passed", "cases", "message"}) if found.peer else {}
            peer = so_far.peer and so_far.peer.model_copy(update=asked)
            return result.then(Result(ending=found.ending, patterns=found.patterns, notes=found.notes, peer=peer))
        elif found.coverage is not None:
            result.notes.append(f"also right in {counted(found.coverage.cases_checked, 'case')} at {where}")
    return result


def _check_at(candidate: Candidate, sizes: dict[str, str], check: Check) -> Result:
    """Sizes are globals of the problem, so both sides are loaded again."""
    runner = candidate.runner
    spare_s = (runner.limit_s - runner.spent_s) / 2

    def run() -> Result:
        if runner.load_s > min(SLOWEST_RELOAD_S, spare_s):
            raise Undecided(Reason.NEEDS_TIME, "it takes too long to load again")
        options = candidate.options.model_copy(update={"timeout": spare_s})
        other = dataclasses.replace(candidate, reference=reference, options=options)
        with contextlib.closing(other.runner):
            found = check(other)
        runner.spent_s += other.runner.spent_s
        if found.finding and found.finding.kind in LIMITS:
            raise Undecided(Reason.NEEDS_TIME, found.finding.message)
        candidate.tally.owes_a_launch &= not (found.verdict == "passed" and other.tally.variants)
        return found.then(Result(coverage=other.tally.coverage([])))

    with contextlib.closing(candidate.reference.at_sizes(sizes)) as reference:
        return result_of(run)
