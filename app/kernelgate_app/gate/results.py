"""What a report means for its check, and what all the checks mean for the change."""

import shlex
from collections import Counter
from typing import Literal, Self

from pydantic import BaseModel

from kernelgate.model.report import Report, Speedup, Verdict
from kernelgate.model.text import Text
from kernelgate.render.text import MARGIN, describe_reason, describe_speedup
from kernelgate_app.gate.selection import Selection, Task
from kernelgate_app.gate.trees import Change

State = Verdict | Literal["pending"]
WORST_FIRST: tuple[State, ...] = ("failed", "error", "inconclusive", "pending", "passed")
_NO_RIVAL = {
    "unknown": "no base commit was given",
    "absent": "the submission is new",
    "same": "the submission and what it imports are unchanged",
}


class Spot(BaseModel):
    path: Text
    line: int = 1


class Result(BaseModel):
    task: Task
    # The submission where the change started: there is no base, it did not exist, it is the same, or it differs.
    earlier: Literal["unknown", "absent", "same", "different"] = "unknown"
    origins: dict[str, str] = {}  # the repository's path for each file of the submission
    idle_paths: list[str] = []  # the check's `paths` that match no file
    entry_point: Spot | None = None
    submission_id: str | None = None  # on a server
    link: str | None = None
    report: Report | None = None

    @property
    def against_base(self) -> Speedup | None:
        return self.report.rival.speedup if self.report and self.report.rival else None

    @property
    def state(self) -> State:
        if self.report is None:
            return "pending"
        return self._speed(self.report)[0] if self.report.verdict == "passed" else self.report.verdict

    @property
    def speed_remark(self) -> str | None:
        """How `max_slowdown_percent` was applied, where the figures do not say it."""
        return self._speed(self.report)[1] if self.report and self.report.verdict == "passed" else None

    @property
    def cause(self) -> str:
        """Why it did not pass."""
        if self.report is None:
            return "it has not been judged"
        if self.report.findings:
            return f"{self.report.findings[0].kind}: {self.report.findings[0].message}"
        return self.speed_remark or describe_reason(self.report)

    def _speed(self, report: Report) -> tuple[Verdict, str | None]:
        if (percent := self.task.check.max_slowdown_percent) is None:
            return "passed", None
        limit = f"max_slowdown_percent = {percent:g}"
        if self.earlier != "different":
            return "passed", f"{limit} does not apply, because {_NO_RIVAL[self.earlier]}"
        if report.rival and report.rival.verdict in ("failed", "inconclusive"):
            return "passed", f"{limit} does not apply, because the base commit's submission does not pass"
        # Were this a pass, any change could escape the limit by making itself impossible to time.
        if (speedup := self.against_base) is None:
            return "inconclusive", f"its results are right, but {limit} cannot be shown: {_why_untimed(report)}"
        floor = 1 / max(1 + percent / 100, MARGIN)
        if speedup.value >= floor:
            return "passed", None
        measured = f"its speed against the base commit is {describe_speedup(speedup)}"
        if speedup.high < floor:
            return "failed", f"{measured}, and {limit} needs {floor:.2f}x"
        return "inconclusive", f"{measured}: too noisy to tell from the {floor:.2f}x that {limit} needs"


def _why_untimed(report: Report) -> str:
    if report.environment and report.environment.triton_interpreted:
        return "its kernels ran without a GPU, so it is never timed; run the check on a GPU, or drop the limit"
    if report.rival and report.rival.reason:
        return report.rival.reason
    return "nothing was timed; the reference has no BENCHMARKS, or a note below says why"


class Summary(BaseModel):
    selection: Selection
    results: list[Result] = []
    head: str | None = None  # commits
    base: str | None = None
    start: str | None = None
    references: str | None = None  # where the command was told to look for registered ones
    fault: Text | None = None  # why nothing could be run

    @classmethod
    def of(cls, change: Change, selection: Selection, head: str | None) -> Self:
        base, start = (commit.sha if commit else None for commit in (change.base, change.start))
        return cls(selection=selection, head=head, base=base, start=start)

    @property
    def state(self) -> State:
        states = {result.state for result in self.results}
        if "pending" in states:
            return "pending"
        if self.selection.problems:
            return "failed"
        return "error" if self.fault else min(states, key=WORST_FIRST.index, default="passed")

    @property
    def is_worth_a_comment(self) -> bool:
        """A change that has nothing to do with kernels gets none."""
        return bool(self.results or self.fault or self.selection.problems or self.selection.notices)

    @property
    def headline(self) -> str:
        """Holds no text from the repository."""
        if self.fault:
            return "the checks could not be run"
        counts = Counter(result.state for result in self.results)
        parts = ["kernelgate.toml is not valid"] if self.selection.problems else []
        parts += [f"{counts[state]} {state}" for state in WORST_FIRST if counts[state]]
        gate = "; this changes the gate" if self.selection.notices else ""
        return (", ".join(parts) or "no check is affected") + gate

    def replay(self, result: Result, seed: int) -> str:
        """Unlike `verify`, this takes the reference from the same commit as the run did."""
        base = ["--base", self.base[:12]] if self.base else []
        references = ["--references", self.references] if self.references else []
        return shlex.join(["kernelgate", "check", result.task.check.name, *base, *references, "--seed", str(seed)])
