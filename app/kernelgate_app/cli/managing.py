"""The commands that list and change what a server holds: submissions, workers, tokens and users."""

import itertools
import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kernelgate.model.records import Role, Selection, Status
from kernelgate.model.report import Verdict
from kernelgate_app.cli import output
from kernelgate_app.cli.remote import Hardware, Url, connect

if TYPE_CHECKING:
    from kernelgate.client.http import Filters

Id = Annotated[str, typer.Argument(metavar="ID", help="A submission's id.")]
Time = Annotated[str | None, typer.Option(metavar="TIME", help="A date or time in ISO 8601; UTC by default.")]

tokens = typer.Typer(help="Create, list and revoke tokens.", no_args_is_help=True)
users = typer.Typer(help="List users, change their roles and remove them. Admins only.", no_args_is_help=True)


def submissions(
    reference: Annotated[str | None, typer.Option(metavar="NAME[@VERSION]")] = None,
    user: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    filename: Annotated[str | None, typer.Option(metavar="TEXT", help="Any part of the file's name.")] = None,
    disqualified: Annotated[bool, typer.Option("--disqualified", help="Only those.")] = False,
    status: Status | None = None,
    verdict: Verdict | None = None,
    hardware: Hardware = None,
    since: Time = None,
    until: Time = None,
    limit: Annotated[int, typer.Option(min=1, help="The most rows in the table.")] = 50,
    export: Annotated[Literal["jsonl", "csv"] | None, typer.Option(help="Print all that match, with reports.")] = None,
    url: Url = None,
) -> None:
    """List submissions, newest first, or export them."""
    filters: Filters = {"reference": reference, "user": user, "status": status, "verdict": verdict}
    filters |= {"hardware": hardware, "since": since, "until": until}
    filters |= {"filename": filename, "disqualified": disqualified or None}
    with connect(url) as client:
        if export is not None:
            return client.export(sys.stdout.buffer, export, **filters)
        rows = [
            [
                *(row.id, f"{row.created_at:%Y-%m-%d %H:%M}", row.reference),
                *(f"{row.filename} (private)" if row.private else row.filename, row.user),
                "disqualified" if row.disqualification else row.verdict or row.status,
                f"{row.speedup.value:.2f}x" if row.speedup else "",
            ]
            for row in itertools.islice(client.submissions(**filters), limit)
        ]
    columns = ["submission", "created (UTC)", "reference", "file", "user", "outcome", "speed-up"]
    return output.show_table(columns, rows, "no submission matches")


def cancel(ids: Annotated[list[str], typer.Argument(help="Submissions' ids.")], url: Url = None) -> None:
    """Cancel submissions that are queued or running. Exits with 2 if any could not be."""
    from kernelgate.model.errors import ServiceError

    refused = False
    with connect(url) as client:
        for submission_id in ids:
            try:
                print(f"cancelled {client.cancel(submission_id).id}")
            except ServiceError as error:
                if error.status not in (403, 404, 409):
                    raise
                print(f"kernelgate: {submission_id} was not cancelled: {error}", file=sys.stderr)
                refused = True
    raise typer.Exit(output.BAD_USAGE if refused else output.PASSED)


def rejudge(
    reference: Annotated[str, typer.Argument(help="NAME or NAME@VERSION: the version to judge against.")],
    from_version: Annotated[int | None, typer.Option(metavar="N", help="By default, the version before.")] = None,
    which: Annotated[
        Selection, typer.Option(help="All, those passed, each user's best, or the service's errors.")
    ] = "all",
    url: Url = None,
) -> None:
    """Judge an earlier version's submissions again. Maintainers only."""
    with connect(url) as client:
        done = client.rejudge(reference, from_version=from_version, which=which)
    print(f"queued {done.queued} against {done.reference}")


def disqualify(submission_id: Id, reason: Annotated[str, typer.Option(help="Shown with it.")], url: Url = None) -> None:
    """Take an entry off its leaderboard, keeping its source and report. Maintainers only."""
    with connect(url) as client:
        print(f"disqualified {client.disqualify(submission_id, reason).id}")


def reinstate(submission_id: Id, url: Url = None) -> None:
    """Put a disqualified entry back. Maintainers only."""
    with connect(url) as client:
        print(f"reinstated {client.reinstate(submission_id).id}")


def withdraw(
    reference: Annotated[str, typer.Argument(help="NAME@VERSION, or NAME for its latest version.")],
    undo: Annotated[bool, typer.Option("--undo", help="Let it take submissions again.")] = False,
    url: Url = None,
) -> None:
    """Stop a version of a reference from taking submissions. Its results stay. Maintainers only."""
    with connect(url) as client:
        record = client.withdraw(reference, undo=undo)
    print(f"{'restored' if undo else 'withdrew'} {record.name}@{record.version}")


def workers(as_json: output.AsJson = False, url: Url = None) -> None:
    """Show the live workers, their hardware, and the submissions that wait."""
    with connect(url) as client:
        fleet = client.workers()
    if as_json:
        print(fleet.model_dump_json())
        return
    rows = [
        [
            one.name,
            one.hardware,
            one.environment.device,
            f"unhealthy: {one.trouble}" if one.trouble else one.job or "idle",
        ]
        for one in fleet.workers
    ]
    output.show_table(["worker", "hardware", "device", "job"], rows, "no worker is alive")
    for queue in fleet.queues:
        print(f"for {queue.hardware or 'any hardware'}: {queue.queued} queued, {queue.running} running")


@tokens.command("create")
def create_token(
    user: Annotated[str | None, typer.Argument(help="Yourself by default. A new name makes a new user.")] = None,
    role: Annotated[Role | None, typer.Option(help="A new user's role; submitter by default.")] = None,
    label: Annotated[str, typer.Option(help="What it is for.")] = "",
    url: Url = None,
) -> None:
    """Print a new token. Only an admin may name another user."""
    with connect(url) as client:
        made = client.create_token(user, role=role, label=label)
    print(made.token)
    print(f"kernelgate: that token acts as {made.user}, with the role {made.role}", file=sys.stderr)


@tokens.command("list")
def list_tokens(
    user: Annotated[str | None, typer.Argument(help="Only this user's.")] = None,
    as_json: output.AsJson = False,
    url: Url = None,
) -> None:
    """List your tokens, or as an admin everyone's."""
    with connect(url) as client:
        found = client.tokens(user)
    if as_json:
        sys.stdout.writelines(token.model_dump_json() + "\n" for token in found)
        return
    rows = [[str(token.id), token.user, token.role, f"{token.created_at:%Y-%m-%d}", token.label] for token in found]
    output.show_table(["id", "user", "role", "created", "label"], rows, "there are no tokens")


@tokens.command("revoke")
def revoke_token(
    token_id: Annotated[int, typer.Argument(metavar="ID", help="From `token list`.")], url: Url = None
) -> None:
    """Revoke one of your tokens, or as an admin anyone's."""
    with connect(url) as client:
        token = client.revoke_token(token_id)
    print(f"revoked token {token.id} of {token.user}")


@users.command("list")
def list_users(url: Url = None) -> None:
    """List the users and their roles."""
    with connect(url) as client:
        output.show_table(["user", "role"], [[user.name, user.role] for user in client.users()], "there are no users")


@users.command("role")
def set_role(user: str, role: Role, url: Url = None) -> None:
    """Change a user's role."""
    with connect(url) as client:
        changed = client.set_role(user, role)
    print(f"{changed.name} has the role {changed.role}")


@users.command("remove")
def remove_user(user: str, url: Url = None) -> None:
    """End every token and sign-in of a user's. Their submissions stay."""
    with connect(url) as client:
        print(f"removed {client.remove_user(user).name}")
