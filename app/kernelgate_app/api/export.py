"""Submissions as JSON Lines and as CSV."""

import csv
import io
from collections.abc import Iterable

from kernelgate.model.records import SubmissionRecord

MEDIA_TYPES = {"jsonl": "application/x-ndjson", "csv": "text/csv"}
_OWN = "id", "status", "verdict", "reference", "user", "filename", "hardware", "created_at", "finished_at", "rejudge_of"
_DERIVED = "speedup", "speedup_low", "speedup_high", "numeric", "bitwise", "structural", "finding", "message"
CSV_HEADER = ",".join([*_OWN, *_DERIVED, "disqualified"]) + "\r\n"
_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # with their full-width forms


def as_json_lines(records: Iterable[SubmissionRecord]) -> str:
    return "".join(record.model_dump_json() + "\n" for record in records)


def as_csv(records: Iterable[SubmissionRecord]) -> str:
    text = io.StringIO()
    # All text is quoted, so that a spreadsheet which splits on semicolons finds no cell of the user's making.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_defused, _cells(record)) for record in records)
    return text.getvalue()


def _cells(record: SubmissionRecord) -> list[object]:
    report, speedup, ruling = record.report, record.speedup, record.disqualification
    finding = report.findings[0] if report and report.findings else None
    own = record.model_dump(mode="json", include=set(_OWN))
    return [
        *(own[name] for name in _OWN),
        *((speedup.value, speedup.low, speedup.high) if speedup else [None] * 3),
        *(report and getattr(report.equivalence, level) for level in ("numeric", "bitwise", "structural")),
        finding and finding.kind,
        finding.message if finding else report and report.reason,
        ruling and ruling.reason,
    ]


def _defused(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    is_formula = isinstance(cell, str) and (cell.lstrip().startswith(_FORMULA_SIGNS) or cell.startswith(("\t", "\r")))
    return f"'{cell}" if is_formula else cell
