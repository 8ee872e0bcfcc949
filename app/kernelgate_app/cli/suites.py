"""The commands of suites."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich import progress as bars
from rich.console import Console

from kernelgate.model.errors import UsageError
from kernelgate.model.records import RunRecord, Scorecard
from kernelgate.model.report import Progress
from kernelgate.render.text import counted
from kernelgate.suites import scores
from kernelgate_app.cli import output
from kernelgate_app.cli.remote import Hardware, NoWait, Url, connect

_RESULTS = Path("kernelgate-results.jsonl")
_LOG_EVERY_S = 10.0
_MOST_MISSING = 20

commands = typer.Typer(help="Score a folder of kernels against a folder of problems.", no_args_is_help=True)
Title = Annotated[str, typer.Argument(help="NAME or NAME@VERSION.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Leave out the problems of that name.")]


@commands.command()
def register(
    name: Annotated[str, typer.Argument(help="The suite's name on the server.")],
    folder: Annotated[str, typer.Argument(help="A folder of problems; ours or a peer's.")],
    assignments: output.Assignments = None,
    reduce_sizes: output.ReduceSizes = False,
    exclude: Exclude = None,
    no_wait: NoWait = False,
    as_json: output.AsJson = False,
    url: Url = None,
) -> None:
    """Store the next version of a suite, and wait for its screenings. Exits with 2 if a problem is unusable."""
    from kernelgate.formats.sizing import parse_assignments

    values = parse_assignments(assignments)
    with connect(url) as client, _counting(name) as progress:
        suite = client.register_suite(
            name, folder, set=values, reduce_sizes=reduce_sizes, exclude=exclude or (), progress=progress
        )
        title = f"{suite.name}@{suite.version}"
        for done, problem in enumerate([] if no_wait else suite.problems):
            if problem.screening is None:
                progress(Progress(stage="screening", done=done, total=suite.size))
                problem.screening = client.wait_for_screening(problem.reference).screening
    screened = [(problem.name, problem.screening) for problem in suite.problems if problem.screening]
    unusable = [f"  unusable  {name}: {screening.reason}" for name, screening in screened if not screening.usable]
    warned = [f"  warning   {name}: {line}" for name, screening in screened for line in screening.warnings]
    lines = [f"registered {title} with {counted(suite.size, 'problem')}", *warned, *unusable]
    print(suite.model_dump_json() if as_json else "\n".join(lines))
    raise typer.Exit(output.BAD_USAGE if unusable else output.PASSED)


@commands.command()
def score(
    suite: Annotated[str, typer.Argument(help="NAME or NAME@VERSION; with --local, a folder of problems.")],
    kernels: Annotated[str, typer.Argument(help="A folder of kernels, each named for its problem.")],
    label: Annotated[str | None, typer.Option(help="The run's name; by default the folder's.")] = None,
    samples: Annotated[int | None, typer.Option(metavar="K", help="Only each problem's first K kernels.")] = None,
    entry: output.Entry = None,
    no_bench: output.NoBench = False,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="One kernel's own running time.")] = None,
    retry: Annotated[bool, typer.Option("--retry", help="Also judge again what was inconclusive.")] = False,
    as_json: output.AsJson = False,
    hardware: Hardware = None,
    private: Annotated[bool, typer.Option("--private", help="Keep it off the leaderboards.")] = False,
    no_wait: NoWait = False,
    url: Url = None,
    local: Annotated[bool, typer.Option("--local", help="Judge on this machine. The options below need it.")] = False,
    results: Annotated[Path | None, typer.Option(metavar="FILE", help=f"By default {_RESULTS}.")] = None,
    device: Annotated[Literal["cpu", "cuda"] | None, typer.Option(help="By default, cuda if there is a GPU.")] = None,
    assignments: output.Assignments = None,
    reduce_sizes: output.ReduceSizes = False,
    exclude: Exclude = None,
) -> None:
    """Judge a folder of kernels, and print fast_p and the geometric mean. Run it again to resume.

    Exit status: 0 every problem passed, 1 any failed or has no kernel, 2 bad usage, 3 otherwise.
    """
    from kernelgate.formats.sizing import parse_assignments

    if local:
        from kernelgate.suites.local import score_suite

        _refuse("is for a server, not for --local", hardware=hardware, private=private, no_wait=no_wait, url=url)
        with _counting(kernels) as progress:
            card = score_suite(
                *(suite, kernels),
                results=results or _RESULTS,
                set=parse_assignments(assignments),
                reduce_sizes=reduce_sizes,
                exclude=exclude or (),
                samples=samples,
                label=label,
                entry=entry,
                benchmark=not no_bench,
                timeout=timeout,
                device=device,
                retry=retry,
                progress=progress,
            )
        print(f"the reports are in {results or _RESULTS}", file=sys.stderr)
    else:
        _refuse("needs --local", results=results, device=device)
        _refuse(
            "needs --local, or belongs to `suite register`", set=assignments, reduce_sizes=reduce_sizes, exclude=exclude
        )
        if "/" in suite or suite.startswith("."):
            raise UsageError(f"{suite} is no suite's name; add --local to score against a folder of problems")
        with connect(url) as client, _counting(kernels) as progress:
            card = client.score_suite(
                *(suite, kernels),
                samples=samples,
                wait=not no_wait,
                progress=progress,
                label=label,
                hardware=hardware,
                entry=entry,
                benchmark=not no_bench,
                timeout=timeout,
                private=private,
                retry=retry,
            )
        if no_wait:
            print(card.model_dump_json() if as_json else card.id)
            return
    _show(card, as_json)
    outcomes = card.score.outcomes
    is_failed = outcomes["failed"] or outcomes["missing"] or outcomes["disqualified"]
    raise typer.Exit(
        output.PASSED if outcomes["passed"] == card.score.size else output.FAILED if is_failed else output.OTHERWISE
    )


def _refuse(why: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value]:
        raise UsageError(f"--{given[0].replace('_', '-')} {why}")


@commands.command()
def show(run_id: RunId, as_json: output.AsJson = False, url: Url = None) -> None:
    """Show a run's results so far."""
    with connect(url) as client:
        _show(client.run(run_id), as_json)


@commands.command()
def cancel(run_id: RunId, url: Url = None) -> None:
    """Cancel a run's unfinished kernels. Scoring the folder again resumes it."""
    with connect(url) as client:
        run = client.cancel_run(run_id)
    cancelled = sum(kernel.outcome == "cancelled" for problem in run.problems for kernel in problem.kernels)
    print(f"{run.id} has {counted(cancelled, 'cancelled kernel')}")


@commands.command("list")
def list_suites(as_json: output.AsJson = False, url: Url = None) -> None:
    """List the latest version of each suite."""
    with connect(url) as client:
        suites = client.suites()
    if as_json:
        print("".join(f"{suite.model_dump_json()}\n" for suite in suites), end="")
    else:
        rows = [[f"{each.name}@{each.version}", str(each.size), f"{each.created_at:%Y-%m-%d}"] for each in suites]
        output.show_table(["suite", "problems", "registered"], rows, "no suite is registered")


@commands.command()
def leaderboard(
    suite: Title,
    hardware: Hardware = None,
    limit: Annotated[int | None, typer.Option(help="The most runs to show; 100 by default.")] = None,
    every: Annotated[bool, typer.Option("--every", help="Every run, not each user's best.")] = False,
    as_json: output.AsJson = False,
    url: Url = None,
) -> None:
    """Show each user's best run, by fast_1."""
    with connect(url) as client:
        board = client.suite_leaderboard(suite, hardware=hardware, limit=limit, every=every)
    if as_json:
        print(board.model_dump_json())
        return
    print(f"{board.name}@{board.version}" + (f" on {board.hardware}" if board.hardware else ""))
    if board.entries and (first := board.entries[0]).adjusted:
        print(scores.describe_adjusted(first.adjusted, first.score.size))
    rows = [
        [
            *(str(run.rank or "-"), *map(scores.percent, run.score.fast_p.values()), f"{run.score.geomean:.3f}x"),
            scores.percent(run.score.own_fast_p.get("1", 0)),
            *(str(run.score.samples), run.label, run.user, run.id),
        ]
        for run in board.entries
    ]
    columns = ["rank", *(f"fast_{p:g}" for p in scores.THRESHOLDS), "geomean", "own fast_1"]
    columns += ["best of", "label", "user", "run"]
    output.show_table(columns, rows, "nothing has been scored yet")
    if others := [name for name in board.all_hardware if name != board.hardware]:
        print(f"other hardware: {', '.join(others)}")


def _show(card: Scorecard, as_json: bool) -> None:
    if as_json:
        print(card.model_dump_json())
        return
    rows = []
    for problem in card.problems:
        for best in problem.kernels[:1]:
            result = f"{problem.speedup.value:.2f}x" if problem.speedup else "untimed" * (best.outcome == "passed")
            among = f" (of {len(problem.kernels)})" if problem.kernels[1:] else ""
            rows.append([problem.name, best.outcome, best.finding or result, best.filename + among])
            rows[-1] += [best.submission_id or ""] if isinstance(card, RunRecord) else []
    output.show_table(["problem", "outcome", "", "kernel", "submission"][: len(rows[0])], rows, "")
    total = card.score
    best_of = f", best of up to {total.samples} kernels a problem" if total.samples > 1 else ""
    print(f"\n{card.label} against {card.suite} on {card.hardware}{best_of}")
    print(f"  {counted(total.size, 'problem')}: {scores.describe_outcomes(total)}")
    if missing := [problem.name for problem in card.problems if not problem.kernels]:
        more = f" and {len(missing) - _MOST_MISSING} more" if missing[_MOST_MISSING:] else ""
        print(f"  no kernel for {', '.join(missing[:_MOST_MISSING])}{more}")
    if card.adjusted:
        print(f"  {scores.describe_adjusted(card.adjusted, total.size)}")
    print(f"  {scores.describe_shares(total.fast_p)}  (ranked)")
    for title, shares in scores.variants(total):
        print(f"  {shares}  ({title})")
    print(f"  geometric mean {total.geomean:.3f}x over all problems, each counted as at least 1x")
    if total.geomean_of_timed is not None:
        print(f"  geometric mean {total.geomean_of_timed:.3f}x over the {total.timed} passed and timed")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)  # a bar replaces sys.stderr while it is shown


@contextlib.contextmanager
def _counting(name: str) -> Iterator[Callable[[Progress], None]]:
    """A bar on a terminal, and in a log a line for each stage and then every few seconds."""
    log, notes, console = logging.getLogger("kernelgate.suites"), _Notes(), Console(stderr=True)
    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.TimeElapsedColumn()
    bar = bars.Progress(*columns, console=console, transient=True, refresh_per_second=2)
    task, last = bar.add_task(name, total=None), ("", "", 0.0)

    def update(progress: Progress) -> None:
        nonlocal last
        text = f"{name}: {progress.stage}" + (f", {progress.done} of {progress.total} done" if progress.total else "")
        bar.update(task, description=text, completed=progress.done, total=progress.total or 1)
        stage, logged, due = last
        if not console.is_terminal and (progress.stage != stage or (text != logged and time.monotonic() > due)):
            print(text, file=sys.stderr, flush=True)
            last = progress.stage, text, time.monotonic() + _LOG_EVERY_S

    log.setLevel(logging.INFO)
    log.addHandler(notes)
    try:
        with bar if console.is_terminal else contextlib.nullcontext():
            yield update
    finally:
        log.removeHandler(notes)
