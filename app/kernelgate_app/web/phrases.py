"""Numbers, times and verdicts as the pages word them."""

from datetime import UTC, datetime

from kernelgate.model.regimes import PLAIN
from kernelgate.model.report import Finding, Report, Speedup
from kernelgate.render import text

TIMES = "\N{MULTIPLICATION SIGN}"
_LONGEST_REASON_CHARS = 240


def times(value: float) -> str:
    return f"{value:.2f}{TIMES}" if value < 100 else f"{value:,.0f}{TIMES}"


def interval(speedup: Speedup) -> str:
    return f"{speedup.low:.2f} to {speedup.high:.2f}"


def si(value: float) -> str:
    for prefix in ("", " k", " M", " G", " T"):
        if value < 999.5:
            return f"{value:.3g}{prefix}"
        value /= 1000
    return f"{value:.3g} P"


def ago(moment: datetime) -> str:
    minutes = int((datetime.now(UTC) - moment).total_seconds() // 60)
    if minutes < 60:
        return f"{minutes} min ago" if minutes > 0 else "just now"
    if minutes < 48 * 60:
        return f"{minutes // 60} h ago"
    return f"{minutes // 1440} days ago" if minutes < 14 * 1440 else f"{moment:%Y-%m-%d}"


def verdict_sentence(report: Report) -> str:
    if report.verdict == "passed":
        return _passed(report)
    if report.findings:
        return _failed(report.findings[0])
    opening = "Not shown either way" if report.verdict == "inconclusive" else "Not judged"
    opening += f", through the {report.at_fault}'s fault" if report.at_fault else ""
    reason = (report.reason or "no reason was recorded").partition("\n")[0].rstrip(".:")
    return f"{opening}: {reason[:_LONGEST_REASON_CHARS]}{'…' if reason[_LONGEST_REASON_CHARS:] else '.'}"


def duel(one: str, other: str, speedup: Speedup) -> str:
    """Which of two is faster, where `speedup` is the first's over the second."""
    if text.pace(speedup) == "slower":
        one, other = other, one[0].lower() + one[1:]
        speedup = Speedup(value=1 / speedup.value, low=1 / speedup.high, high=1 / speedup.low)
    how = (
        "is not measurably faster or slower than"
        if text.pace(speedup) == "even"
        else f"is faster, at {times(speedup.value)} the speed of"
    )
    return f"{one[0].upper()}{one[1:]} {how} {other} (95% interval {interval(speedup)})."


def _passed(report: Report) -> str:
    how = "bit for bit" if report.equivalence.bitwise == "holds" else "within its allowance"
    matches = f"atches the reference {how} in {text.counted(report.coverage.cases_checked, 'case')}"
    opening = "Computes the same function over the reals, m" if report.equivalence.structural == "holds" else "M"
    if (speedup := report.speedup) is None:
        return f"{opening}{matches}, and was not timed."
    if report.rival and report.rival.speedup:
        return f"{opening}{matches}. {duel('It', f'its rival {report.rival.name}', report.rival.speedup)}"
    endings = {
        "faster": f"is {times(speedup.value)} as fast",
        "slower": f"is slower, at {times(speedup.value)} its speed",
        "even": "is not measurably faster or slower",
    }
    return f"{opening}{matches}, and {endings[text.pace(speedup)]}."


def _failed(finding: Finding) -> str:
    name = finding.mismatch.tensor if finding.mismatch else ""
    tensor = name and f" in {'the ' if name.startswith(('output', 'gradient', 'loss')) else ''}{name}"
    line = f" on line {finding.line}" if finding.line else ""
    case = f" at {text.describe_point(finding.case.point)}" if finding.case and finding.case.point else ""
    values = f", with {text.describe_values(finding.case)}" if finding.case and finding.case.values != PLAIN else ""
    return f"It {finding.kind.sentence}{tensor}{line}{case}{values}."
