"""The commands that run the service."""

import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelgate.model.errors import UsageError

if TYPE_CHECKING:
    from kernelgate_app.store.database import Database

DataDir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="By default KERNELGATE_DATA_DIR, or .kernelgate in this folder.")
]


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 picks a free port.")] = 8000,
    data_dir: DataDir = None,
) -> None:
    """Run the server and, unless KERNELGATE_BROKER_URL is set, a worker."""
    from kernelgate.model.settings import validated
    from kernelgate_app import serving
    from kernelgate_app.config import ServiceSettings

    raise typer.Exit(serving.serve(validated(ServiceSettings, data_dir=data_dir), host, port))


def worker(
    gpu: Annotated[int | None, typer.Option(min=0, metavar="N", help="Use this GPU alone. Start one for each.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Only ask whether one is alive on this host.")] = False,
    data_dir: DataDir = None,
) -> None:
    """Run a worker, which judges one job at a time. SIGTERM lets it finish that job; Ctrl-C hands it back."""
    if check:
        raise typer.Exit(0 if _has_live_worker(data_dir) else 1)
    from kernelgate_app.serving import worker_command

    environment = os.environ | ({"KERNELGATE_DATA_DIR": str(data_dir)} if data_dir else {})
    if gpu is not None:
        environment |= {"CUDA_VISIBLE_DEVICES": _visible_gpu(gpu), "KERNELGATE_DEVICE": "cuda"}
    # The app never imports the worker; it hands this process over.
    command = worker_command()
    os.execve(command[0], command, environment)


def _has_live_worker(data_dir: Path | None) -> bool:
    from kernelgate_app.store import workers

    with _open(data_dir)() as session:
        here = [one for one in workers.live(session) if one.name.startswith(f"{socket.gethostname()}:")]
    lines = [f"{one.name} is unhealthy: {one.trouble}" if one.trouble else one.name for one in here]
    print("\n".join(lines) or "no worker is alive on this host")
    return any(one.trouble is None for one in here)


def _visible_gpu(number: int) -> str:
    """Where a scheduler has already chosen this process's GPUs, the number counts among those."""
    if (given := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return str(number)
    visible = [name.strip() for name in given.split(",") if name.strip()]
    if number >= len(visible):
        raise UsageError(f"there is no GPU {number}: CUDA_VISIBLE_DEVICES lists {len(visible)}, counted from 0")
    return visible[number]


def migrate(data_dir: DataDir = None) -> None:
    """Bring the database's tables up to date. Servers and workers also do this when they start."""
    _open(data_dir)
    print("the database is up to date")


def _open(data_dir: Path | None) -> "Database":
    from kernelgate.model.settings import validated
    from kernelgate_app.config import ServiceSettings
    from kernelgate_app.store.database import open_database

    return open_database(validated(ServiceSettings, data_dir=data_dir))
