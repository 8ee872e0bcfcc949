"""A summary as Markdown. Text from a repository or a report appears only inside code, where it is never markup."""

import re
from collections.abc import Iterable

from kernelgate.model.report import Report
from kernelgate.model.text import printable
from kernelgate.render.text import caveat_rows, changes, describe_speedup
from kernelgate_app.gate import wording
from kernelgate_app.gate.results import WORST_FIRST, Result, Summary

# GitHub takes 65,535 bytes in a summary. The rest is for a marker, a remark and the fixed sentences.
_NOTICE_BYTES, _TABLE_BYTES, _DETAIL_BYTES, _PROBLEM_BYTES = 6_000, 24_000, 28_000, 1_500
_ONE_DETAIL_BYTES = 6_000
_MARKS = {"passed": "✅", "failed": "❌", "inconclusive": "⚠️", "error": "⚠️", "pending": "⏳"}
_COLUMNS = "check", "verdict", "equivalence", "speed against the reference", "speed against the base", "not covered"
_HEADER = f"| {' | '.join(_COLUMNS)} |\n" + "| --- " * len(_COLUMNS) + "|"
_MOST_CAVEATS, _CAVEAT_CHARS = 4, 160


def _inert(text: str) -> str:
    """Code mentions nobody, but other bots read a comment's raw text: a word joiner breaks the name for them."""
    return re.sub(r"(?<![A-Za-z0-9])@(?=\w)", "@\u2060", str(printable(text)))


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def code(text: str) -> str:
    text = " ".join(_inert(text).split())
    ticks = _ticks(text, 1)
    return f"`{text}`" if ticks == "`" else f"{ticks} {text} {ticks}"


def block(text: str, most_bytes: int) -> str:
    """No line starts at the margin, where GitLab would take `/merge` for a command, and none can end the block."""
    text = re.sub(r"([`~])(?=\1\1)", "\\1\u2060", _inert(text))
    data = "\n".join(f" {line}" for line in text.splitlines()).encode()
    cut = "\n [cut]" if len(data) > most_bytes else ""
    return f"```text\n{data[:most_bytes].decode(errors='ignore')}{cut}\n```"


def _fitting(parts: Iterable[str], most_bytes: int, between: str, noun: str) -> str:
    parts, kept = list(parts), []
    for part in parts:
        if (most_bytes := most_bytes - len(f"{part}{between}".encode())) < 0:
            break
        kept.append(part)
    left = len(parts) - len(kept)
    return between.join(kept) + (f"\n\nLeft out for lack of room: {left} more {noun}." if left else "")


def render(outcome: Summary, *, headline: str | None = None, remark: str = "") -> str:
    """`headline` and `remark` are Markdown."""
    selection = outcome.selection
    results = sorted(outcome.results, key=lambda result: WORST_FIRST.index(result.state))
    parts = [f"### kernelgate: {headline or outcome.headline}", remark]
    parts += [block(text, _PROBLEM_BYTES) for text in (*selection.problems, outcome.fault) if text]
    if results:
        parts.append(f"{_HEADER}\n" + _fitting(map(_row, results), _TABLE_BYTES, "\n", "checks"))
    if selection.notices:
        lines = (f"- {code(notice.subject)} {notice.text}" for notice in selection.notices)
        parts.append("**This changes the gate itself.** The base branch's checks and references apply until it merges.")
        parts.append(_fitting(lines, _NOTICE_BYTES, "\n", "changes"))
    details = (_detail(outcome, result) for result in results if result.report is not None)
    parts += [_fitting(details, _DETAIL_BYTES, "\n\n", "reports"), _footer(outcome)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _name(result: Result) -> str:
    return code(result.task.check.name) + (" as proposed" if result.task.proposed else "")


def _row(result: Result) -> str:
    report, state = result.report, result.state
    verdict = f"{_MARKS[state]} {state}"
    if report is None:
        return f"| {_name(result)} | {verdict} | | | | |"
    verdict += " (speed)" if report.verdict != state else ""
    verdict += " (on other hardware)" if wording.elsewhere(result) else ""
    cells = _name(result), verdict, _equivalence(report), _against_reference(report), _against_base(result, report)
    return f"| {' | '.join([*cells, _not_covered(report)])} |"


def _against_base(result: Result, report: Report) -> str:
    lines = [line.replace("|", "\N{BROKEN BAR}")[:_CAVEAT_CHARS] for line in changes(report)[:_MOST_CAVEATS]]
    return "<br>".join([wording.against_base(result), *map(code, lines)])


def _not_covered(report: Report) -> str:
    """In the table, since a passed check's details are folded away. A bar would end the cell, even inside code."""
    caveats = [text.replace("|", "\N{BROKEN BAR}") for _, text in caveat_rows(report)] if not report.findings else []
    lines = [code(text[:_CAVEAT_CHARS] + ("…" if text[_CAVEAT_CHARS:] else ".")) for text in caveats[:_MOST_CAVEATS]]
    lines += [f"and {len(caveats) - _MOST_CAVEATS} more"] if caveats[_MOST_CAVEATS:] else []
    for standing in ("differs", "declines"):
        names = [code(use.name) for use in report.uses if use.standing == standing]
        lines += [f"{standing}: {', '.join(names)}"] if names else []
    return "<br>".join(lines)


def _equivalence(report: Report) -> str:
    required = report.rule.equivalence if report.rule else "numeric"
    shown = [(level, standing) for level, standing in report.equivalence if level == required or standing == "holds"]
    return ", ".join(f"{level} {standing.replace('_', ' ')}" for level, standing in shown)


def _against_reference(report: Report) -> str:
    if report.speedup is not None:
        return describe_speedup(report.speedup)
    return "not timed" + (" (interpreted)" if report.environment and report.environment.triton_interpreted else "")


def _detail(outcome: Summary, result: Result) -> str:
    body = block(wording.describe(outcome, result), _ONE_DETAIL_BYTES)
    report = result.report
    # The block may have been cut, and the way to see the rest must not go with it.
    if report and report.replay and body.endswith("[cut]\n```"):
        body += f"\n\nReplay: {code(outcome.replay(result, report.seed))}"
    body += f"\n\n[Full report]({result.link})" if result.link else ""
    if result.state != "passed":
        return f"#### {_name(result)}\n\n{body}"
    return f"<details><summary>What was checked in <code>{result.task.title}</code></summary>\n\n{body}\n\n</details>"


def _footer(outcome: Summary) -> str:
    facts = [f"commit {code(outcome.head[:12])}"] if outcome.head else []
    facts += [f"checks and references from {code(outcome.base[:12])}"] if outcome.base else []
    if outcome.start and any(result.against_base for result in outcome.results):
        facts.append(f"timed head to head with {code(outcome.start[:12])}")
    facts += [f"checks not affected: {count}"] if (count := outcome.selection.unaffected) else []
    return f"<sub>{' · '.join(facts)}</sub>" if facts else ""
