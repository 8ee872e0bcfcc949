"""The commands that run the service."""

import os
from pathlib import Path
from typing import Annotated

import typer

DataDir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="By default KERNELGATE_DATA_DIR, or .kernelgate in this folder.")
]


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 picks a free port.")] = 8000,
    data_dir: DataDir = None,
) -> None:
    """Run the server and, unless KERNELGATE_BROKER_URL is set, a worker."""
    from kernelgate.settings import validated
    from kernelgate_app import serving
    from kernelgate_app.config import ServiceSettings

    raise typer.Exit(serving.serve(validated(ServiceSettings, data_dir=data_dir), host, port))


def worker(data_dir: DataDir = None) -> None:
    """Run a worker, which judges one job at a time."""
    from kernelgate_app.serving import worker_command

    # The app never imports the worker; it hands this process over.
    command = worker_command()
    os.execve(command[0], command, os.environ | ({"KERNELGATE_DATA_DIR": str(data_dir)} if data_dir else {}))
