"""A result as plain text, and as notes on lines of source."""

import itertools
from collections.abc import Iterator
from typing import Literal, NamedTuple

from kernelgate.render.text import describe_speedup, finding_rows, render
from kernelgate_app.gate.config import CONFIG_FILE
from kernelgate_app.gate.results import Result, Spot, Summary

MAX_ANNOTATION_CHARS = 4_000
MAX_LINE = 10**6


class Annotation(NamedTuple):
    spot: Spot
    level: Literal["failure", "warning"]
    title: str
    message: str


def against_base(result: Result) -> str:
    if (speedup := result.against_base) is not None:
        return describe_speedup(speedup)
    rival = result.report and result.report.rival
    if rival and rival.verdict != "passed":
        return f"not timed (base: {rival.verdict})"
    return {"unknown": "no base", "absent": "new", "same": "unchanged", "different": "not timed"}[result.earlier]


def describe(summary: Summary, result: Result) -> str:
    lines = [f"{result.state.upper()}  {result.task.title}"]
    if (report := result.report) is None:
        return lines[0]
    shown = report.model_copy(update={"replay": report.replay and summary.replay(result, report.seed)})
    shown.findings = [
        finding.model_copy(update={"file": result.origins.get(finding.file or "", finding.file)})
        for finding in report.findings
    ]
    lines[0] += f": {result.task.check.submission} against {_reference(result)}"
    lines += filter(None, [result.speed_remark, elsewhere(result)])
    lines += [f"in its paths, {pattern} matches no file" for pattern in result.idle_paths]
    lines += render(shown).split("\n")[1:]
    if report.verdict == "passed" and result.state != "passed":
        lines.append(f"  {'replay':<23}{summary.replay(result, report.seed)}")
    return "\n".join(lines)


def _reference(result: Result) -> str:
    """A registered one is shown with the version that was used."""
    check = result.task.check
    return check.reference if check.reference_path or result.report is None else result.report.reference


def elsewhere(result: Result) -> str | None:
    """A run without a server has no choice of hardware."""
    wanted, environment = result.task.check.hardware, result.report and result.report.environment
    if wanted and environment and environment.hardware != wanted:
        return f"it ran on {environment.hardware}, not on the {wanted} that the check names"
    return None


def annotations(summary: Summary) -> list[Annotation]:
    found = [Annotation(Spot(path=CONFIG_FILE), "failure", CONFIG_FILE, text) for text in summary.selection.problems]
    # Actions keeps only ten of each level, so every check's first comes before any check's second.
    found += [each for row in itertools.zip_longest(*map(_annotations, summary.results)) for each in row if each]
    return [annotation._replace(message=annotation.message[:MAX_ANNOTATION_CHARS]) for annotation in found]


def _annotations(result: Result) -> Iterator[Annotation]:
    if (report := result.report) is None or result.state == "passed":
        return
    title, usual = result.task.title, result.entry_point or Spot(path=CONFIG_FILE)

    def spot(file: str | None, line: int | None) -> Spot | None:
        """Uploaded code reports these, so they may point only into the submission."""
        path = result.origins.get(file or "")
        return Spot(path=path, line=line) if path and line and 0 < line <= MAX_LINE else None

    divergence = report.structure and report.structure.divergence
    parting = next((spot(place.file, place.line) for place in divergence.submission), None) if divergence else None
    for finding in report.findings:
        rows = [f"{label}: {text}" for label, text in finding_rows(finding) if label != "at"]
        where = spot(finding.file, finding.line) or parting or usual
        yield Annotation(where, "failure", f"{title}: {finding.kind}"[:255], "\n".join([finding.message, *rows]))
    if not report.findings:
        level: Literal["failure", "warning"] = "failure" if result.state == "failed" else "warning"
        yield Annotation(parting or usual, level, f"{title}: {result.state}", result.cause)
