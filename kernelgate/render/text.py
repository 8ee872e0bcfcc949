"""Reports in words. The terminal and the pages use the same phrases."""

import textwrap
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from kernelgate.model.regimes import CONTIGUOUS, LAYOUTS, PLAIN, VALUES
from kernelgate.model.report import (
    ORDINARY,
    Case,
    Finding,
    Fusion,
    Peer,
    Point,
    Report,
    Roofline,
    Rule,
    Speedup,
    Structure,
    Timing,
    TriedUse,
)
from kernelgate.render import kernels, ranks, work
from kernelgate.render.kernels import describe_bytes

MARGIN = 1.05  # two runs of the same code differ by less
_DTYPE_PREFIXES = ("float", "bfloat", "int", "uint", "complex")
_LABEL_WIDTH = 23

Row = tuple[str, str]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def describe_point(point: Point) -> str:
    def is_dtype(name: str, value: object) -> bool:
        return name == "dtype" and str(value).startswith(_DTYPE_PREFIXES)

    words = [str(value) if is_dtype(name, value) else f"{name}={value}" for name, value in point.items()]
    return " ".join(words) or "the only point"


def describe_values(case: Case) -> str:
    values = VALUES.get(case.values, case.values)
    return f"{values} in {case.values_of}" if case.values_of and case.values != PLAIN else values


def describe_layout(case: Case) -> str:
    layout = LAYOUTS.get(case.layout, case.layout)
    return layout if case.layout == CONTIGUOUS else f"{case.layout_of or 'inputs'} {layout}"


def describe_use(case: Case) -> str:
    return case.use + (f" ({' '.join(case.use_of)})" if case.use_of else "")


def describe_case(case: Case) -> str:
    upstream = "" if case.upstream == CONTIGUOUS else f", upstream gradient {case.upstream}"
    use = "" if case.use == ORDINARY else f", use {describe_use(case)}"
    use += ", after other calls of the same module" if case.reused else ", after other calls" if case.earlier else ""
    use += ", compiled" if case.compiled else ""
    return f"{describe_point(case.point)}, {describe_values(case)}, {describe_layout(case)}{upstream}{use}"


def pace(speedup: Speedup) -> str:
    return "faster" if speedup.low > MARGIN else "slower" if speedup.high < 1 / MARGIN else "even"


def describe_speedup(speedup: Speedup) -> str:
    word = pace(speedup).replace("even", "no measurable difference")
    return f"{speedup.value:.2f}x ({speedup.low:.2f} to {speedup.high:.2f}), {word}"


def describe_time(ms: float) -> str:
    value, unit = (ms / 1000, "s") if ms >= 999.5 else (ms, "ms") if ms >= 0.1 else (1000 * ms, "µs")
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def describe_roofline(roofline: Roofline) -> str:
    if roofline.bound == "compute":
        power = min(4, (len(str(roofline.operations)) - 1) // 3)
        count = f"{roofline.operations / 1000**power:.3g} {('', 'k', 'M', 'G', 'T')[power]}FLOP"
        work = f"{count} at {roofline.operations_per_s / 1e9:.0f} GFLOP/s"
    else:
        work = f"{describe_bytes(roofline.bytes)} at {roofline.bytes_per_s / 1e9:.0f} GB/s"
    return f"{roofline.share:.0%} of the {roofline.bound} limit ({work})"


def describe_rule(rule: Rule) -> str:
    tolerance = f", TOLERANCE atol={rule.atol:g} rtol={rule.rtol:g}" if rule.atol or rule.rtol else ""
    required = f", REQUIRE {' '.join(rule.require)}" if rule.require else ""
    return f"{rule.equivalence}, PRECISION {rule.precision}{tolerance}{required}"


def use_rows(uses: list[TriedUse]) -> list[Row]:
    """The names of the optional uses by how they ended, and what went wrong in each that differs."""
    by_standing: dict[str, list[str]] = defaultdict(list)
    for use in uses:
        by_standing[use.standing].append(use.name + (" (required)" if use.required else ""))
    standings = [standing for standing in ("differs", "declines", "holds", "not_tried") if standing in by_standing]
    lines = [f"{standing.replace('_', ' '):<10}{', '.join(by_standing[standing])}" for standing in standings]
    details = [(f"  {use.name}", str(use.message).partition("\n")[0]) for use in uses if use.standing == "differs"]
    return [("optional uses", "\n".join(lines)), *details] if lines else []


def caveat_rows(report: Report) -> list[Row]:
    """What a verdict does not cover."""
    gaps = [] if report.findings else report.coverage.not_checked
    return [*(("warning", warning) for warning in report.warnings), *(("not checked", gap) for gap in gaps)]


def describe_own_rule(peer: Peer) -> str:
    rule = f"{peer.format}'s own rule ({peer.rule})"
    return f"{rule} passes it in {counted(peer.cases, 'case')}" if peer.passed else f"{rule} fails it: {peer.message}"


def finding_rows(finding: Finding) -> list[Row]:
    rows = []
    if finding.file:
        rows.append(("at", f"{finding.file}:{finding.line}"))
    if finding.case:
        rows.append(("smallest failing case" if finding.shrunk else "failing case", describe_case(finding.case)))
    if (case := finding.case) and (case.earlier or case.later):
        rows.append(("sequence", ", then ".join(map(describe_use, case.sequence))))
    if finding.mismatch and finding.mismatch.elements > 1:
        rows.append(("wrong elements", f"{finding.mismatch.wrong_elements} of {finding.mismatch.elements}"))
    return rows + [("pattern", pattern) for pattern in finding.patterns]


def summary_rows(report: Report) -> list[Row]:
    """All but the findings, as labelled lines."""
    rows = _divergence_rows(report.structure) if report.structure else []
    rows += [("replay", report.replay)] if report.replay and report.verdict != "passed" else []
    rows += caveat_rows(report)
    coverage, environment = report.coverage, report.environment
    if report.verdict in ("passed", "inconclusive") and coverage.cases_checked:
        standings = [f"{level} {standing.replace('_', ' ')}" for level, standing in report.equivalence]
        rows.append(("equivalence", ", ".join(standings)))
        largest = f", up to {describe_point(coverage.largest_point)}" if coverage.largest_point else ""
        rows.append(("cases", f"{coverage.cases_checked} with seed {report.seed}{largest}"))
        rows.append(("worst error", f"at most {coverage.worst_ratio:.0%} of its allowance"))
    if report.rule and report.rule != Rule():
        rows.append(("rule", describe_rule(report.rule)))
    rows += use_rows(report.uses)
    rows += claim_rows(report.structure) if report.structure else []
    rows += work_rows(report)
    rows += _timing_rows(report)
    rows += _kernel_rows(report)
    rows += rank_rows(report)
    rows += [("changed", f"from {report.rival.name}, {line}") for line in changes(report)] if report.rival else []
    rows += [("note", note) for note in report.notes]
    rows += [("not run again", "it passed earlier, and nothing that it depends on has changed")] * report.reused
    if environment and coverage.cases_checked and not report.findings:
        how = ", interpreted or emulated (never timed)" if environment.triton_interpreted else ""
        seen = f", standing in for an {environment.stand_in}" if environment.stand_in else ""
        rows.append(("ran on", f"{environment.hardware}{seen}{how}"))
        rows.append(("isolation", ", ".join(environment.isolation) or "none"))
    return rows


def _timing_rows(report: Report) -> list[Row]:
    rows = [("speed-up", describe_speedup(report.speedup))] if report.speedup else []
    if report.speedup_over_compiled:
        rows.append(("over torch.compile", describe_speedup(report.speedup_over_compiled)))
    if (rival := report.rival) and rival.speedup:
        rows.append(("head to head", f"against {rival.name}: {describe_speedup(rival.speedup)}"))
    elif rival and rival.reason:
        rows.append(("head to head", f"{rival.name} ({rival.verdict}) was not timed: {rival.reason}"))
    for timing in report.timings:
        times = f"{describe_time(timing.submission_median_ms)} against {describe_time(timing.reference_median_ms)}"
        rows.append(("benchmark", "\n".join([f"{describe_point(timing.point)}: {times}", *_benchmark_lines(timing)])))
    if report.timings and report.load_s is not None and report.first_call_s is not None:
        loading, first = (describe_time(1000 * seconds) for seconds in (report.load_s, report.first_call_s))
        rows.append(("start-up", f"import {loading}, first call {first}"))
    return rows


def _benchmark_lines(timing: Timing) -> list[str]:
    ours, theirs = timing.costs.get("submission"), timing.costs.get("reference")
    parts = [
        f"{name} {describe(mine)} against {describe(other)}"
        for name, field, describe in _COMPARED_COSTS
        if (mine := getattr(ours, field, None)) is not None and (other := getattr(theirs, field, None)) is not None
    ]
    parts += [
        f"{name} {describe_time(cost.median_ms)}"
        for side, cost in timing.costs.items()
        if (name := {"compiled": "torch.compile", "rival": "the other submission"}.get(side))
    ]
    return parts + ([describe_roofline(timing.roofline)] if timing.roofline else [])


_COMPARED_COSTS: list[tuple[str, str, Callable[[Any], str]]] = [
    ("forward", "forward_ms", describe_time),
    ("backward", "backward_ms", describe_time),
    ("first call", "first_call_ms", describe_time),
    ("peak memory", "peak_bytes", describe_bytes),
]


def _divergence_rows(structure: Structure) -> list[Row]:
    if (divergence := structure.divergence) is None:
        return []
    where = f", at {describe_point(divergence.case.point)}" if divergence.case else ""
    rows = [("graphs differ", divergence.message + where)]
    if others := divergence.tensors[1:]:
        rows.append(("also differing", ", ".join(others[:6]) + (f" and {len(others) - 6} more" if others[6:] else "")))
    for side, places in (("submission", divergence.submission), ("reference", divergence.reference)):
        rows += [(f"in the {side}", ", then ".join(map(str, places)))] if places else []
    return rows


def _fusion_standing(fusion: Fusion) -> str:
    title, count = f"{fusion.name} ({fusion.place})", fusion.cases_checked
    if fusion.proved:
        return f"{title} is proved equal to {fusion.reference} at {counted(count, 'call')}"
    why = f"; it is not proved, since {fusion.why_not_proved}" if fusion.why_not_proved else ""
    return f"{title} matched {fusion.reference} in {count} cases{why}"


def claim_rows(structure: Structure) -> list[Row]:
    unknown = f"{', '.join(structure.unknown_ops)}: each equals only the same call on the same values"
    rows = [("unknown operators", unknown)] if structure.unknown_ops else []
    if structure.claim is None:
        return rows
    points = list(dict.fromkeys(describe_point(case.point) for case in structure.cases))
    others = f" and {counted(len(points) - 1, 'more point')}" if len(points) > 1 else ""
    rows[:0] = [("claim", structure.claim), ("shapes", points[0] + others)]
    rows += [("fusion", _fusion_standing(fusion)) for fusion in structure.fusions]
    casts = defaultdict(list)
    for cast in structure.casts:
        casts[cast.side, cast.dtype].append(f"{cast.place.file}:{cast.place.line}")
    for (side, dtype), lines in casts.items():
        rows.append(("casts that differ", f"only the {side} rounds to {dtype} at {', '.join(dict.fromkeys(lines))}"))
    return rows + [("assumes", assumption) for assumption in structure.assumptions]


def _kernel_rows(report: Report) -> list[Row]:
    return [(f"compiled for {report.kernels[0].target}", line) for line in kernels.described(report.kernels)]


def work_rows(report: Report) -> list[Row]:
    return work.rows(report.work) if report.work else []


def rank_rows(report: Report) -> list[Row]:
    return [(f"on {counted(each.ranks, 'rank')}", ranks.described(each)) for each in report.communication]


def changes(report: Report) -> list[str]:
    """From the rival, in what is counted where nothing can be timed."""
    if (rival := report.rival) is None or not (rival.kernels or rival.communication):
        return []
    lines = kernels.changes(report.kernels, rival.kernels) + ranks.changes(report.communication, rival.communication)
    return lines or ["nothing that is counted"]


def describe_reason(report: Report) -> str:
    reason = f"the {report.at_fault}'s fault: {report.reason}" if report.at_fault else str(report.reason)
    return f"{report.reason_code}  {reason}" if report.reason_code else reason


def render(report: Report) -> str:
    def indented(rows: list[Row]) -> list[str]:
        margin = "\n" + " " * (2 + _LABEL_WIDTH)
        return [f"  {label:<{_LABEL_WIDTH}}{margin.join(text.splitlines())}" for label, text in rows]

    lines = [f"{report.verdict.upper()}  {report.reference}  {report.submission}"]
    if report.reason:
        lines.append(describe_reason(report).replace("\n", "\n    "))
    for finding in report.findings:
        lines += [f"{finding.kind}  {finding.message}".replace("\n", "\n    "), *indented(finding_rows(finding))]
    scripts = ["\n" + textwrap.indent(finding.script.rstrip(), "    ") for finding in report.findings if finding.script]
    return "\n".join([*lines, *indented(summary_rows(report)), *(f"  script{script}" for script in scripts)])
