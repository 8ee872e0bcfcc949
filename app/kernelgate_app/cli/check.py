"""`kernelgate check`. What it needs is imported inside it, so that `--help` stays quick."""

import contextlib
import re
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kernelgate.model.errors import UsageError
from kernelgate_app.cli import output

if TYPE_CHECKING:
    from kernelgate_app.gate.results import Summary
    from kernelgate_app.gate.selection import Selection
    from kernelgate_app.gate.trees import Change

File = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the results to this file too.")]


def check(
    names: Annotated[list[str] | None, typer.Argument(help="Run only these checks, affected or not.")] = None,
    base: Annotated[
        str | None, typer.Option(metavar="COMMIT", help="Judge the change from this branch, by that branch's rules.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="With a base, also run checks not affected.")] = False,
    ci: Annotated[bool, typer.Option("--ci", help="Take the base from GitHub Actions or GitLab CI, and post.")] = False,
    label: Annotated[str | None, typer.Option(help="With --ci, keeps one job's comment apart from another's.")] = None,
    url: Annotated[str | None, typer.Option(help="Judge on this server, with KERNELGATE_TOKEN.")] = None,
    junit: File = None,
    markdown: File = None,
    as_json: output.AsJson = False,
    no_bench: output.NoBench = False,
    seed: Annotated[int | None, typer.Option(help="Replay the cases of an earlier report.")] = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="One submission's own running time.")] = None,
    device: Annotated[Literal["cpu", "cuda"] | None, typer.Option(help="By default, cuda if there is a GPU.")] = None,
    references: Annotated[
        str | None, typer.Option(metavar="DIR|URL", help="Where to find registered references.")
    ] = None,
    jobs: Annotated[int | None, typer.Option(min=1, max=256, help="Checks at once; by default, one a core.")] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Use nothing that earlier runs kept.")] = False,
) -> None:
    """Run the checks in ./kernelgate.toml.

    Exit status: 0 all passed, 1 any failed, 2 bad usage, a bad kernelgate.toml or an unusable reference, 3 otherwise.
    """
    from kernelgate.judge.options import Options
    from kernelgate.judge.shared import shared_judge
    from kernelgate.model.settings import JudgeSettings, validated
    from kernelgate_app.config import NAME_PATTERN, NAME_RULE
    from kernelgate_app.gate import loading, running
    from kernelgate_app.gate.ci import current_job
    from kernelgate_app.gate.git import Repository
    from kernelgate_app.gate.results import Summary
    from kernelgate_app.gate.trees import Change, Commit, Folder

    if url and (seed, timeout, device, references) != (None,) * 4:
        raise UsageError("--seed, --timeout, --device and --references are for this machine, and --url for a server")
    if label and not re.fullmatch(NAME_PATTERN, label):
        raise UsageError(f"--label must be {NAME_RULE}")
    settings, repository = validated(JudgeSettings, device=device), Repository(Path.cwd())
    for path in (junit, markdown):
        _write(path, "")  # a bad path shows now, and no earlier run's results outlive a crash
    job = current_job(repository, label) if ci else None
    base = base or (job.fetch_base() if job else None)
    change = repository.change(base, committed=ci) if base else Change(Folder(repository.folder))
    resolve = running.resolver(references, change, repository.folder)
    options = validated(Options, seed=seed, timeout=timeout, resolve=resolve, cache=not no_cache)
    if base and not change.paths and not (names or everything):
        print(f"kernelgate: nothing differs from {base}; --all runs every check regardless", file=sys.stderr)

    inside = running.references_inside(references, repository.folder)
    head = (job and job.head) or (change.head.sha if isinstance(change.head, Commit) else None)
    summary = Summary.of(change, _select(change, names or [], everything, no_bench, inside), head)
    summary.references = references
    prepared = [loading.prepare(task, change) for task in summary.selection.tasks]
    if url:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled job then cancels what it queued
        results = running.on_server(prepared, url, output.showing_progress)
    else:
        if ci and prepared:
            with shared_judge(settings) as judge:
                judge.require_sandbox("a change's code could read the job's tokens unless --url names a server")
        results = running.here(prepared, settings, options, output.showing_progress, jobs)
    with job.printing_reports() if job else contextlib.nullcontext():
        for result in results:
            summary.results.append(result)
            _show_latest(summary, as_json)
        _sum_up(summary, as_json)
    _write_files(summary, junit, markdown)
    if job:
        job.publish(summary)
    raise typer.Exit(_exit_status(summary, change))


def _select(change: "Change", names: list[str], everything: bool, no_bench: bool, inside: str | None) -> "Selection":
    from kernelgate_app.gate.selection import select

    selection = select(change, everything=everything or bool(names), references=inside)
    if not selection.is_configured:
        above = next((folder for folder in Path.cwd().parents if (folder / "kernelgate.toml").is_file()), None)
        hint = f"run this in {above}, which has one" if above else "`kernelgate init` writes one"
        raise UsageError(f"there is no kernelgate.toml in {Path.cwd()}; {hint}")
    known = list(dict.fromkeys(task.check.name for task in selection.tasks))
    if not selection.problems and (unknown := [name for name in names if name not in known]):
        raise UsageError(f"no check is named {unknown[0]}; there are {', '.join(known)}")
    selection.tasks = [task for task in selection.tasks if not names or task.check.name in names]
    for task in selection.tasks if no_bench else []:
        task.check = task.check.model_copy(update={"benchmark": False, "max_slowdown_percent": None})
    return selection


def _show_latest(summary: "Summary", as_json: bool) -> None:
    import json

    from kernelgate_app.gate import wording

    result = summary.results[-1]
    if as_json and result.report:
        facts = {"check": result.task.check.name, "proposed": result.task.proposed, "remark": result.speed_remark}
        print(json.dumps(result.report.model_dump(mode="json") | facts | {"verdict": result.state}), flush=True)
    else:
        link = f"\n  {'report':<23}{result.link}" if result.link else ""
        print(f"{wording.describe(summary, result)}{link}\n", flush=True)


def _sum_up(summary: "Summary", as_json: bool) -> None:
    selection = summary.selection
    lines = [*selection.problems, *(f"{notice.subject} {notice.text}" for notice in selection.notices)]
    print(*lines, f"kernelgate: {summary.headline}", sep="\n", file=sys.stderr if as_json else sys.stdout, flush=True)


def _write_files(summary: "Summary", junit_path: Path | None, markdown_path: Path | None) -> None:
    from kernelgate_app.gate import junit, markdown

    _write(junit_path, junit.render(summary))
    _write(markdown_path, markdown.render(summary))


def _write(path: Path | None, text: str) -> None:
    if path is None:
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _exit_status(summary: "Summary", change: "Change") -> int:
    reports = [result.report for result in summary.results if result.report]
    # With no base, a path that is not there is a slip, as it is for `verify`. With one, the change has deleted it.
    is_mistyped = not change.base and not all(change.head.under(r.task.check.submission) for r in summary.results)
    if summary.selection.problems or is_mistyped or output.exit_status(reports) == output.BAD_USAGE:
        return output.BAD_USAGE
    return {"passed": output.PASSED, "failed": output.FAILED}.get(summary.state, output.OTHERWISE)
