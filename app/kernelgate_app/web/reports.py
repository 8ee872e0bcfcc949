"""A report, arranged for its template. The submission's page and the standalone file both show this."""

from collections import defaultdict
from dataclasses import dataclass

from kernelgate.formats.source import Source
from kernelgate.model.report import CaseCount, Finding, Place, Report
from kernelgate.render import text
from kernelgate_app.web.charts.heatmap import HeatMap, heat_map
from kernelgate_app.web.charts.timings import Distribution, distribution
from kernelgate_app.web.listings import Listings, listings


@dataclass(frozen=True)
class ReportView:
    report: Report
    anchor: str  # begins every id, since a standalone file may hold several reports
    source: Listings | None  # None where the reader may not see it
    reference: Listings | None
    findings: list[tuple[Finding, HeatMap | None]]
    distributions: list[Distribution]
    claims: list[text.Row]
    counts: dict[str, list[CaseCount]]
    remarks: dict[str, dict[int, list[str]]]  # on the submission's lines, by file


def view(report: Report, source: Source | None, reference: Source | None, anchor: str = "") -> ReportView:
    divergence = report.structure.divergence if report.structure else None
    remarks = [
        (Place(file=finding.file, line=finding.line), f"{finding.kind}: {finding.message}")
        for finding in report.findings
        if finding.file and finding.line
    ]
    reference_files = None
    if divergence is not None:
        remarks += [(place, f"the graphs part here: {divergence.message}") for place in divergence.submission[:1]]
    if divergence is not None and reference is not None:
        reference_files = listings(reference, f"{anchor}R", [place.file for place in divergence.reference])
    files = listings(source, f"{anchor}L", [place.file for place, _ in remarks]) if source else None
    by_line: dict[str, dict[int, list[str]]] = defaultdict(dict)
    for place, remark in remarks:
        if files and (listing := files.find(place.file)):
            by_line[listing.path].setdefault(place.line, []).append(remark)
    counts = defaultdict(list)
    for count in report.coverage.counts:
        counts[count.aspect].append(count)
    return ReportView(
        report=report,
        anchor=anchor,
        source=files,
        reference=reference_files,
        findings=[(finding, heat_map(finding.error_map)) for finding in report.findings],
        distributions=[distribution(timing) for timing in report.timings],
        claims=text.claim_rows(report.structure) if report.structure else [],
        counts=dict(counts),
        remarks=dict(by_line),
    )
