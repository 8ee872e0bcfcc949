"""The ways in which a stage ends early. Inside it each is an exception, and between stages a value."""

from dataclasses import dataclass

from kernelgate.model.codes import Reason
from kernelgate.model.report import Finding, Party, Verdict


@dataclass(frozen=True)
class Ending:
    verdict: Verdict
    at_fault: Party | None = None
    finding: Finding | None = None
    code: Reason | None = None
    reason: str | None = None


class Ended(Exception):
    ending: Ending


class Failed(Ended):
    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding, self.ending = finding, Ending("failed", "submission", finding)


class Undecided(Ended):
    def __init__(self, code: Reason, reason: str) -> None:
        super().__init__(reason)
        self.ending = Ending("inconclusive", code=code, reason=reason)


class NotJudged(Ended):
    """The fault is the reference's, or ours."""

    def __init__(self, code: Reason, reason: str) -> None:
        super().__init__(reason)
        self.ending = Ending("error", "service" if code == Reason.SERVICE_FAULT else "reference", None, code, reason)


class Skipped(Exception):
    """Only this case ends: the reference cannot judge it."""


class OverLimit(Skipped):
    """The worker lacks the memory or the time for this case, which is not the reference's fault."""
