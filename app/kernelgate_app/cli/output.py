"""What commands print, and how they exit. Results go to standard output and progress to standard error."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Annotated

import typer
from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernelgate.model.errors import UsageError
from kernelgate.model.records import Leaderboard
from kernelgate.model.report import Progress, Report
from kernelgate.render.text import render

PASSED, FAILED, BAD_USAGE, OTHERWISE = 0, 1, 2, 3
_COLOURS = {"passed": "green", "failed": "red", "inconclusive": "yellow", "error": "yellow"}

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line, and nothing else.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Replace a size that the reference sets.")
]
ReduceSizes = Annotated[bool, typer.Option("--reduce-sizes", help="Shrink a peer's problem to sizes that fit.")]
NoBench = Annotated[bool, typer.Option("--no-bench", help="Check BENCHMARKS without timing them.")]
Require = Annotated[
    list[str] | None, typer.Option(metavar="USE", help="own_kernel, or an optional use such as autocast. Repeatable.")
]
NoOtherUses = Annotated[bool, typer.Option("--no-other-uses", help="Try only the optional uses that are required.")]
Entry = Annotated[str | None, typer.Option(metavar="MODULE:NAME", help="The entry point of the submission.")]


def require_readable(paths: list[str]) -> None:
    for path in paths:
        if not os.access(path, os.R_OK):
            raise UsageError(f"cannot read {path}: {'permission denied' if os.path.lexists(path) else 'no such file'}")


def show_report(report: Report, as_json: bool, *, footer: str = "") -> None:
    if as_json:
        print(report.model_dump_json(), flush=True)
        return
    text = Text(render(report) + footer + "\n")
    text.stylize(f"bold {_COLOURS[report.verdict]}", 0, len(report.verdict))
    Console(soft_wrap=True).print(text)


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 400)


def show_table(columns: list[str], rows: list[list[str]], if_empty: str) -> None:
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    _console().print(table if rows else if_empty)


def listed(options: list[str] | None) -> list[str]:
    """A repeated option, each of whose values may hold several, with commas between."""
    return [name for option in options or [] for name in option.replace(",", " ").split()]


def show_leaderboard(board: Leaderboard) -> None:
    _console().print(
        f"{board.name}@{board.version}" + (f" on {board.hardware}" if board.hardware else ""), style="bold"
    )
    rows = []
    for entry in board.entries:
        speedup, untimed = entry.speedup, "interpreted" if entry.interpreted else "not timed"
        times = [f"{speedup.value:.2f}x", f"{speedup.low:.2f} to {speedup.high:.2f}"] if speedup else [untimed, ""]
        shown = ", ".join(level for level in ("bitwise", "structural") if getattr(entry, level)) or "numeric"
        rank = f"{entry.rank or '-'}{'=' if entry.tied else ''}"
        rows.append([rank, *times, shown, entry.filename, entry.user, entry.submission_id])
    columns = ["rank", "speed-up", "95% interval", "verified", "file", "user", "submission"]
    show_table(columns, rows, "nothing has passed yet")
    if others := [name for name in board.all_hardware if name != board.hardware]:
        print(f"other hardware: {', '.join(others)}")


@contextlib.contextmanager
def showing_progress(name: str) -> Iterator[Callable[[Progress], None]]:
    """A bar on a terminal, and a line for each stage in a log."""
    console = Console(stderr=True)
    if not console.is_terminal:
        stages = [""]

        def log(progress: Progress) -> None:
            if progress.stage != stages[-1]:
                stages.append(progress.stage)
                print(f"{name}: {progress.stage}", file=sys.stderr, flush=True)

        yield log
        return
    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.TimeElapsedColumn()
    with bars.Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(name, total=None)

        def update(progress: Progress) -> None:
            bar.update(
                task, description=f"{name}: {progress.stage}", completed=progress.done, total=progress.total or 1
            )

        yield update


def exit_status(reports: list[Report]) -> int:
    if any(report.at_fault == "reference" for report in reports):
        return BAD_USAGE
    if any(report.verdict == "failed" for report in reports):
        return FAILED
    return PASSED if all(report.verdict == "passed" for report in reports) else OTHERWISE
