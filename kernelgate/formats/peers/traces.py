"""A report as FlashInfer-Bench's trace records."""

import contextlib
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kernelgate.formats.peers import documents
from kernelgate.formats.source import Source
from kernelgate.model.codes import FindingKind
from kernelgate.model.errors import BadFileError, UsageError
from kernelgate.model.report import Point, Report

_STATUSES = {
    FindingKind.WRONG_SHAPE: "INCORRECT_SHAPE",
    FindingKind.WRONG_DTYPE: "INCORRECT_DTYPE",
    FindingKind.COMPILE_ERROR: "COMPILE_ERROR",
    FindingKind.SYNTAX_ERROR: "COMPILE_ERROR",
    FindingKind.TIMEOUT: "TIMEOUT",
}


def workloads_of(problem: Source) -> list[dict[str, Any]]:
    """Each is a trace that has no evaluation yet."""
    data = problem.files.get(documents.WORKLOAD_FILE)
    if data is None or not documents.read_workloads(data)[0].is_flashinfer:
        raise UsageError(f"trace records need a FlashInfer-Bench definition, and {problem.name} is none")
    return [json.loads(line) for line in data.splitlines() if line.strip()]


def lines_of(workloads: list[dict[str, Any]], submission: Path, report: Report) -> list[str]:
    """One for each workload that was timed, or that failed. The format has no way to say anything else."""
    if report.environment is None or (report.peer and report.peer.sizes):
        return []
    environment = {"hardware": report.environment.hardware, "libs": report.environment.versions}
    common = {"environment": environment, "timestamp": datetime.now(UTC).isoformat()}
    # Errors are known only as shares of their allowances, and the format takes NaN for these two.
    errors = {"max_relative_error": "NaN", "max_absolute_error": "NaN"}
    found: list[tuple[Point, dict[str, Any]]] = []
    for timing in report.timings if report.verdict == "passed" else []:
        performance = {
            "latency_ms": timing.submission_median_ms,
            "reference_latency_ms": timing.reference_median_ms,
            "speedup_factor": timing.speedup.value,
        }
        correctness = errors | {"extra": {"share_of_allowance": report.coverage.worst_ratio}}
        found.append((timing.point, {"status": "PASSED", "correctness": correctness, "performance": performance}))
    for finding in report.findings:
        status = _STATUSES.get(finding.kind, "INCORRECT_NUMERICAL" if finding.kind.breaks_numeric else "RUNTIME_ERROR")
        known: dict[str, Any] = {"correctness": errors} if status == "INCORRECT_NUMERICAL" else {}
        found.append((finding.case.point if finding.case else {}, {"status": status, "log": finding.message} | known))
    return [
        json.dumps(line | {"solution": _name_of(submission), "evaluation": common | evaluation}) + "\n"
        for point, evaluation in found
        for number, line in enumerate(workloads, 1)
        if point.items() <= (line["workload"]["axes"] | {"workload": str(number)}).items()
    ]


def _name_of(submission: Path) -> str:
    found = None
    with contextlib.suppress(BadFileError):
        found = documents.read_json(submission.read_bytes(), "it") if submission.suffix == ".json" else None
    return str(found.get("name") or submission.stem) if isinstance(found, dict) else submission.stem
