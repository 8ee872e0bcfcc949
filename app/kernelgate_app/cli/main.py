"""The `kernelgate` command."""

import sys

import typer

from kernelgate.model.errors import KernelgateError, ServiceError, UsageError
from kernelgate_app.cli import (
    agents,
    check,
    local,
    managing,
    output,
    remote,
    replaying,
    scaffolding,
    service,
    starting,
    suites,
)

app = typer.Typer(
    help="Check that a kernel equals its PyTorch reference, and how much faster it is.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(suites.commands, name="suite")
app.add_typer(managing.tokens, name="token")
app.add_typer(managing.users, name="user")
for command in (
    starting.init,
    local.verify,
    check.check,
    scaffolding.scaffold,
    agents.derive,
    agents.mcp,
    service.serve,
    service.worker,
    service.migrate,
    remote.register,
    remote.submit,
    remote.leaderboard,
    managing.submissions,
    managing.cancel,
    managing.workers,
    managing.rejudge,
    managing.disqualify,
    managing.reinstate,
    managing.withdraw,
    replaying.replay,
    local.doctor,
):
    app.command()(command)


def main() -> None:
    try:
        app()
    except KernelgateError as error:
        print(f"kernelgate: {error}", file=sys.stderr)
        is_refusal = isinstance(error, ServiceError) and 400 <= (error.status or 0) < 500
        sys.exit(output.BAD_USAGE if is_refusal or isinstance(error, UsageError) else output.OTHERWISE)
    except Exception:  # Python's own status for this is 1, which would say that a kernel failed
        sys.excepthook(*sys.exc_info())
        sys.exit(output.OTHERWISE)
