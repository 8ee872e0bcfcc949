"""Checking a submission that passed at reduced sizes where one of them stays long.

Only a clear failure counts, since the other sizes are smaller there than any that it was written for.
"""

import contextlib
import dataclasses
from typing import TYPE_CHECKING

from kernelgate.judge import peers
from kernelgate.judge.endings import Failed, NotJudged, Undecided
from kernelgate.model.report import Coverage, Report
from kernelgate.protocol.spec import LongPoint
from kernelgate.render.text import counted, describe_point

if TYPE_CHECKING:
    from kernelgate.judge.candidate import Candidate

SLOWEST_RELOAD_S = 10.0


def check_long_point(candidate: "Candidate", point: LongPoint) -> bool:
    """Whether it launched a Triton kernel there."""
    report, own = candidate.report, _blank(candidate.report)
    where = describe_point(dict(point.sizes))
    try:
        try:
            tally = _check_at(candidate, point.sizes, own).tally
        except Failed as ending:
            _require_control_passes(candidate, point)
            peers.replace_own_verdict(report, own)
            ending.finding.patterns.insert(0, f"right at {describe_point(candidate.tally.passed[0].point)}")
            raise
    except (Undecided, NotJudged) as ending:
        report.coverage.not_checked.append(f"{where}: {ending}")
        return False
    report.notes.append(f"also right in {counted(len(tally.passed), 'case')} at {where}")
    return bool(tally.variants)


def _require_control_passes(candidate: "Candidate", point: LongPoint) -> None:
    try:
        if point.control is not None:
            _check_at(candidate, point.control, _blank(candidate.report))
    except Failed:
        raise Undecided("it is right only where sizes that are equal in the problem stay equal") from None


def _blank(report: Report) -> Report:
    return report.model_copy(update={"notes": [], "warnings": [], "coverage": Coverage()})


def _check_at(candidate: "Candidate", sizes: dict[str, str], report: Report) -> "Candidate":
    """Sizes are globals of the problem, so both sides are loaded again."""
    runner = candidate.runner
    spare_s = (runner.limit_s - runner.spent_s) / 2
    if runner.load_s > min(SLOWEST_RELOAD_S, spare_s):
        raise Undecided("it takes too long to load again")
    options = candidate.options.model_copy(update={"timeout": spare_s})
    with contextlib.closing(candidate.reference.at_sizes(sizes)) as reference:
        report.peer = reference.spec.peer and reference.spec.peer.model_copy()
        other = dataclasses.replace(candidate, reference=reference, options=options, report=report)
        try:
            other.check_briefly()
        except Failed as ending:
            if ending.finding.kind in ("timeout", "over_limit"):
                raise Undecided(ending.finding.message) from None
            raise
        finally:
            other.runner.close()
            runner.spent_s += other.runner.spent_s
    return other
