"""The fork server: a warm Python that forks a sandbox for each request. It never runs uploaded code itself."""

import contextlib
import gc
import json
import os
import platform
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path

from kernelgate.devices import probe, stand_in
from kernelgate.formats import ranks
from kernelgate.guest import serving, warmup
from kernelgate.guest.ranks import joining
from kernelgate.protocol.machine import Machine
from kernelgate.sandbox import keeper, landlock, linux
from kernelgate.sandbox.channel import Channel
from kernelgate.sandbox.policy import Policy, confine


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    wanted_device, purpose, target = sys.argv[2:5]
    linux.steady_allocator()
    hardware, gpu_trouble = probe.choose(wanted_device)
    on_cpu = hardware.device == "cpu"
    if on_cpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with probe.without_counting_gpus(hardware):
        warmup.warm_up(interpret=on_cpu and purpose == "run", dry_run=purpose == "run", on_cpu=on_cpu)
    if on_cpu:
        stand_in.install(target)
    machine = Machine(
        hardware=hardware,
        gpu_trouble=gpu_trouble,
        versions=_versions(),
        # CUDA's driver needs a /proc that matches its process ids, and some containers refuse to mount one.
        namespaces=_works(lambda folder: None if on_cpu else linux.mount_own_proc()),
        private_root=_works(lambda folder: linux.enter_private_root(folder / "root", ["/usr/bin"], ["/dev/null"])),
        landlock_abi=landlock.version(),
    )
    control.sendall(machine.model_dump_json().encode())

    gc.freeze()  # a collection in a child would copy every page that holds an object
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        message, fds, _, _ = socket.recv_fds(control, 2**16, 3)
        if not message:
            os._exit(0)
        request = json.loads(message)
        policy = Policy.model_validate(request["policy"])
        if policy.rank is not None:
            joining.warm_up()
        keeper.fork(partial(_start_keeper, control, policy, request["guest"], *fds))
        for fd in fds:
            os.close(fd)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("kernelgate", "torch", "triton"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _start_keeper(control: socket.socket, policy: Policy, guest: str, link: int, log: int, lifeline: int) -> None:
    control.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    keeper.keep(policy, socket.socket(fileno=lifeline), [link, log], partial(_run_job, policy, guest, link, log))


def _run_job(policy: Policy, guest: str, link: int, log: int) -> None:
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.set_inheritable(link, False)
    sys.argv[:] = ["kernelgate"]
    channel = Channel(socket.socket(fileno=link), policy.memory_bytes)
    layers = confine(policy)
    serving.start_device(policy.device, policy.threads, channel)
    if rank := policy.rank or _as_if_a_rank(guest, policy.source):
        joining.join(*rank, channel)
    channel.send({"result": layers})
    serving.serve(guest, policy.source, channel)


def _as_if_a_rank(guest: str, root: Path) -> tuple[int, int] | None:
    """Fusions are tested alone, but importing their file may need a process group."""
    files = {str(path): path.read_bytes() for path in root.rglob("*.py")} if guest.startswith("fusion") else {}
    return next(((0, count) for count in ranks.declared(files)), None)


def _works(step: Callable[[Path], None]) -> bool:
    """Whether a process inside a sandbox's namespaces can take this step."""

    def quietly(work: Callable[[], object]) -> bool:
        def attempt() -> None:
            try:
                work()
            except OSError:
                os._exit(1)

        return os.waitpid(keeper.fork(attempt), 0)[1] == 0

    def inside(folder: Path) -> None:
        linux.enter_namespaces(folder, 2**20)
        os._exit(0 if quietly(partial(step, folder)) else 1)

    with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
        return quietly(partial(inside, Path(folder)))
