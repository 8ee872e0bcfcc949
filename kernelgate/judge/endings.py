"""The ways in which an examination ends before it has seen every case."""

import contextlib
from collections.abc import Iterator
from typing import Literal

from kernelgate.model.errors import SandboxError
from kernelgate.model.report import Finding, Report, printable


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


class OverLimit(Skipped):
    """The worker lacks the memory for this case, which is not the reference's fault."""


@contextlib.contextmanager
def concluding(report: Report) -> Iterator[None]:
    """Gives the report the verdict that the way in which the block ends stands for."""
    try:
        yield
        report.verdict = "passed"
    except Failed as ending:
        report.verdict, report.at_fault, report.findings = "failed", "submission", [ending.finding]
    except Undecided as ending:
        report.verdict, report.reason = "inconclusive", str(printable(str(ending)))
    except NotJudged as ending:
        report.verdict, report.at_fault, report.reason = "error", ending.party, str(printable(str(ending)))
    except SandboxError as error:
        report.verdict, report.at_fault, report.reason = "error", "service", str(error)
