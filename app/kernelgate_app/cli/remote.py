"""The commands that talk to a server."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelgate.formats.peers.directives import Directives, read_directives
from kernelgate.model.errors import UsageError
from kernelgate.model.report import Progress
from kernelgate_app.cli import output

if TYPE_CHECKING:
    from kernelgate.client.http import Client

_OPENING_BYTES = 2**16

Url = Annotated[str | None, typer.Option(help="The server. By default KERNELGATE_URL, or http://127.0.0.1:8000.")]
Hardware = Annotated[str | None, typer.Option(help="The slug of a worker's device.")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return once the upload is stored.")]


def connect(url: str | None) -> "Client":
    from kernelgate.client.http import Client  # httpx would slow down every other command

    return Client(url)


def register(
    name: Annotated[str, typer.Argument(help="The reference's name on the server.")],
    reference: Annotated[str, typer.Argument(help="A Python file, a folder or an archive; ours or a peer's.")],
    assignments: output.Assignments = None,
    reduce_sizes: output.ReduceSizes = False,
    no_wait: NoWait = False,
    as_json: output.AsJson = False,
    url: Url = None,
) -> None:
    """Store the next version of a reference, and wait for its screening. Exits with 2 if it is unusable."""
    from kernelgate.formats.sizing import parse_assignments

    with connect(url) as client:
        record = client.register(name, reference, set=parse_assignments(assignments), reduce_sizes=reduce_sizes)
        title = f"{record.name}@{record.version}"
        if not no_wait:
            with output.showing_progress(title) as progress:
                progress(Progress(stage="waiting for a worker to screen it"))
                record = client.wait_for_screening(title)
    screening = record.screening
    if as_json:
        print(record.model_dump_json())
    elif screening is not None and not screening.usable:
        print(f"{title} is stored, but unusable: {screening.reason}")
    else:
        print(
            f"registered {title}",
            *(f"  warning  {line}" for line in (screening.warnings if screening else [])),
            sep="\n",
        )
    raise typer.Exit(output.PASSED if screening is None or screening.usable else output.BAD_USAGE)


def submit(
    reference: Annotated[str, typer.Argument(help="NAME or NAME@VERSION; or one file with #!POPCORN leaderboard.")],
    submissions: Annotated[list[str] | None, typer.Argument(help="Python files, folders or archives.")] = None,
    entry: output.Entry = None,
    hardware: Hardware = None,
    no_bench: output.NoBench = False,
    require: output.Require = None,
    no_other_uses: output.NoOtherUses = False,
    compiled_baseline: Annotated[
        bool, typer.Option("--compiled-baseline", help="Also time torch.compile of the reference.")
    ] = False,
    against: Annotated[str | None, typer.Option(metavar="ID", help="A submission to time in the same run.")] = None,
    no_wait: NoWait = False,
    as_json: output.AsJson = False,
    url: Url = None,
) -> None:
    """Upload submissions and wait for their verdicts. Exits as `verify` does."""
    if not submissions or (reference.endswith(".py") and _directives(reference).leaderboard):
        if submissions or (named := _directives(reference).leaderboard) is None:
            raise UsageError("submit takes a reference's name and then files, or one file with `#!POPCORN leaderboard`")
        reference, submissions = named, [reference]
    output.require_readable(submissions)  # before any is queued
    directives = {path: _directives(path) for path in submissions}
    reports = []
    with connect(url) as client:
        queued = []
        for path in submissions:
            queued.append(
                client.submit(
                    reference,
                    path,
                    entry=entry,
                    hardware=hardware or _directed_hardware(client, path, directives[path]),
                    benchmark=not no_bench,
                    compiled_baseline=compiled_baseline,
                    require=output.listed(require),
                    try_uses=not no_other_uses,
                    against=against,
                )
            )
            if queued[-1].notice is not None:
                print(f"{queued[-1].filename}: {queued[-1].notice}", file=sys.stderr)
            if no_wait:
                print(queued[-1].model_dump_json() if as_json else queued[-1].id, flush=True)
            else:
                print(f"{queued[-1].filename}: {client.url}/submissions/{queued[-1].id}", file=sys.stderr)
        for record in [] if no_wait else queued:
            with output.showing_progress(record.filename) as progress:
                judged = client.wait(record.id, progress=progress)
            if (report := judged.report) is None:
                print(f"{record.filename} was cancelled", file=sys.stderr)
                raise typer.Exit(output.OTHERWISE)
            output.show_report(report, as_json)
            if judged.disqualification:
                print(f"{record.filename} is disqualified: {judged.disqualification.reason}", file=sys.stderr)
            reports.append(report)
    raise typer.Exit(output.exit_status(reports))


def _directives(path: str) -> Directives:
    try:
        with Path(path).open("rb") as file:
            return read_directives(path, file.read(_OPENING_BYTES))
    except OSError:  # a folder has none, and the upload names any other trouble
        return Directives()


def _directed_hardware(client: "Client", path: str, directives: Directives) -> str | None:
    if not directives.gpus:
        return None
    hardware = directives.hardware_among([worker.hardware for worker in client.workers().workers])
    if hardware is None:
        print(f"{path}: no live worker has {' or '.join(directives.gpus)}, so any may judge it", file=sys.stderr)
    return hardware


def leaderboard(
    reference: Annotated[str, typer.Argument(help="NAME or NAME@VERSION.")],
    hardware: Hardware = None,
    limit: Annotated[int | None, typer.Option(help="The most entries to show; 100 by default.")] = None,
    every: Annotated[bool, typer.Option("--every", help="Every passed submission, not each user's best.")] = False,
    as_json: output.AsJson = False,
    url: Url = None,
) -> None:
    """Show each user's best passed submission, fastest first."""
    with connect(url) as client:
        board = client.leaderboard(reference, hardware=hardware, limit=limit, every=every)
    if as_json:
        print(board.model_dump_json())
    else:
        output.show_leaderboard(board)
