"""The ways in which an examination ends before it has seen every case."""

from typing import Literal

from kernelgate.report import Finding


class Failed(Exception):
    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


class Undecided(Exception):
    """The verdict is `inconclusive`, for this reason."""


class NotJudged(Exception):
    """The verdict is `error`: the fault is not the submission's."""

    def __init__(self, party: Literal["reference", "service"], reason: str) -> None:
        super().__init__(reason)
        self.party = party


class Skipped(Exception):
    """Only this case ends: the reference cannot judge it."""
