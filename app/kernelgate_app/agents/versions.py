"""Judged versions of a submission, and which of two is better."""

from dataclasses import dataclass

from kernelgate.model.report import Report
from kernelgate.render.text import MARGIN, describe_speedup
from kernelgate_app.agents.wording import clip

_WHY_CHARS = 200


@dataclass(frozen=True)
class Version:
    origin: str  # "the scaffold", "round 3" or a file's name
    code: str
    report: Report

    @property
    def passed(self) -> bool:
        return self.report.verdict == "passed"

    @property
    def outcome(self) -> str:
        report = self.report
        if self.passed:
            return f"passed, {describe_speedup(report.speedup) if report.speedup else 'not timed'}"
        why = next((f"{finding.kind}: {finding.message}" for finding in report.findings), str(report.reason))
        return f"{report.verdict}, {clip(' '.join(why.split()), _WHY_CHARS)}"


@dataclass(frozen=True)
class Attempt:
    """One round. `version` is None when the reply held nothing to judge."""

    summary: str
    version: Version | None = None


def why_not_better(new: Report, best: Report) -> str | None:
    """Of two reports that passed. Noise must not pick the winner, so a tie goes to the earlier one."""
    if new.speedup is None:
        return "without a time it cannot be shown to be faster"
    if best.speedup is None:
        return None
    if new.speedup.high < best.speedup.low:
        return "slower than the best so far"
    if new.speedup.low <= best.speedup.high or new.speedup.value <= best.speedup.value * MARGIN:
        return "not measurably faster than the best so far"
    return None
