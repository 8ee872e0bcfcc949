"""The `kernelgate` command."""

import sys

import typer

from kernelgate.errors import KernelgateError, ServiceError, UsageError
from kernelgate_app.cli import agents, local, output, remote, scaffolding, service

app = typer.Typer(
    help="Check that a kernel equals its PyTorch reference, and how much faster it is.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
tokens = typer.Typer(help="Manage tokens.", no_args_is_help=True)
tokens.command("create")(remote.create_token)
app.add_typer(tokens, name="token")
for command in (
    local.verify,
    scaffolding.scaffold,
    agents.derive,
    agents.mcp,
    service.serve,
    service.worker,
    remote.register,
    remote.submit,
    remote.leaderboard,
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
