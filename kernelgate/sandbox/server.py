"""The fork server: a warm Python that forks a sandbox for each request. It never runs uploaded code itself."""

import gc
import json
import os
import signal
import socket
import sys
import tempfile
from functools import partial
from pathlib import Path

from kernelgate.guest import serving
from kernelgate.runtimes import device, warmup
from kernelgate.sandbox import keeper, linux
from kernelgate.sandbox.channel import Channel
from kernelgate.sandbox.policy import Policy, confine


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    wanted_device, purpose = sys.argv[2:4]
    linux.steady_allocator()
    machine = device.describe(wanted_device)
    warmup.warm_up(interpret=machine["device"] == "cpu" and purpose == "run", dry_run=purpose == "run")
    machine["namespaces"] = _namespaces_work()
    control.sendall(json.dumps(machine).encode())

    gc.freeze()  # a collection in a child would copy every page that holds an object
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        message, fds, _, _ = socket.recv_fds(control, 2**16, 3)
        if not message:
            os._exit(0)
        request = json.loads(message)
        policy = Policy.model_validate(request["policy"])
        keeper.fork(partial(_start_keeper, control, policy, serving.HOSTS[request["host"]], *fds))
        for fd in fds:
            os.close(fd)


def _start_keeper(control: socket.socket, policy: Policy, host: type, link: int, log: int, lifeline: int) -> None:
    control.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    keeper.keep(policy, socket.socket(fileno=lifeline), [link, log], partial(_run_job, policy, host, link, log))


def _run_job(policy: Policy, host: type, link: int, log: int) -> None:
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.set_inheritable(link, False)
    sys.argv[:] = ["kernelgate"]
    channel = Channel(socket.socket(fileno=link), policy.memory_bytes)
    channel.send({"result": confine(policy)})
    serving.serve(host(policy.source, "cuda" if policy.cuda else "cpu", channel), channel)


def _namespaces_work() -> bool:
    def probe(folder: str) -> None:
        try:
            linux.enter_namespaces(Path(folder), 2**20)
        except OSError:
            os._exit(1)

    with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
        return os.waitpid(keeper.fork(partial(probe, folder)), 0)[1] == 0
