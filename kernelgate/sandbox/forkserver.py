"""The judge's handle on a fork server."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

from kernelgate.model.errors import SandboxError
from kernelgate.model.settings import MIB, JudgeSettings
from kernelgate.protocol.machine import SIDE_SHARE, Machine
from kernelgate.sandbox import memory, toolchain
from kernelgate.sandbox.policy import Policy
from kernelgate.sandbox.process import Builder, Sandbox
from kernelgate.sandbox.ranks import Ranks

START_TIMEOUT_S = 300
DEFAULT_MEMORY_MB = 8192
# Collecting garbage while torch is imported takes a quarter of the start, and finds none.
_MAIN = (
    "import gc, sys; gc.disable(); sys.path.append(sys.argv.pop()); from kernelgate.guest.server import main; main()"
)
# Children inherit the server's memory and variables, so it gets only those that say where software and devices are.
_PASSED_ON = ("CUDA_VISIBLE_DEVICES", "OPENBLAS_CORETYPE", "PYTHONPATH")


class Files(Protocol):
    def write_to(self, folder: Path) -> None: ...


class ForkServer:
    """Starts in the background when built, and again if it has died. `compile` servers do not interpret Triton."""

    def __init__(self, settings: JudgeSettings, purpose: Literal["run", "compile"] = "run") -> None:
        self._settings = settings
        self._purpose = purpose
        self.toolchain = toolchain.folders()
        self.build: Builder | None = None
        self._starting = threading.Lock()
        self._start()

    def _start(self) -> None:
        self._machine: Machine | None = None
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `close`)
        arguments = [str(theirs.fileno()), self._settings.device, self._purpose, self._settings.triton_target]
        arguments.append(str(Path(__file__).parents[2]))  # for a checkout that is not installed
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _MAIN, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=self._errors,
                stderr=self._errors,
                pass_fds=[theirs.fileno()],
                env=_environment(self._settings),
                cwd="/",
                start_new_session=True,
            )

    @property
    def machine(self) -> Machine:
        """Waits until the server is warm."""
        with self._starting:
            return self._warm()

    def _warm(self) -> Machine:
        if self._process.poll() is not None and self._machine is not None:
            self.close()
            self._start()
        if self._machine is None:
            self._control.settimeout(START_TIMEOUT_S)
            try:
                self._machine = Machine.model_validate_json(self._control.recv(2**16))
            except (OSError, ValueError):
                self._errors.seek(0)
                lines = self._errors.read().decode(errors="replace").strip().splitlines()
                raise SandboxError(f"the fork server did not start: {lines[-1] if lines else 'no output'}") from None
        return self._machine

    @property
    def on_gpu(self) -> bool:
        return self.machine.hardware.device != "cpu"

    @property
    def memory_mb(self) -> int:
        """What each side may use of the device's memory."""
        card_mb = int(SIDE_SHARE * self.machine.hardware.memory_mb)
        if asked_mb := self._settings.memory_mb:
            return min(asked_mb, card_mb or asked_mb)
        host_mb = memory.available_bytes() // MIB
        return card_mb or min(host_mb, max(DEFAULT_MEMORY_MB, int(SIDE_SHARE * host_mb)))

    @property
    def host_memory_mb(self) -> int:
        """A GPU's processes also build modules and compile on the host."""
        if not self.on_gpu:
            return self.memory_mb
        host_mb = memory.available_bytes() // MIB
        return self._settings.memory_mb or min(host_mb, max(DEFAULT_MEMORY_MB, host_mb // 3))

    def spawn(
        self,
        guest: str,
        source: Files | None = None,
        *,
        tool: str | None = None,
        readable: Sequence[str] = (),
        rank: tuple[int, int] | None = None,
    ) -> Sandbox:
        machine = self.machine
        namespaces = machine.namespaces and self._settings.sandbox_namespaces
        can_hide = namespaces and machine.private_root
        # Landlock does not guard sockets that have a path, so those of the machine's services must be out of sight.
        if tool is not None and not can_hide:
            raise SandboxError("it needs local sockets, which are safe only with the sandbox's namespaces")
        policy = Policy(
            folder=str(Path(tempfile.mkdtemp(prefix="kernelgate-")).resolve()),
            memory_bytes=self.host_memory_mb * MIB,
            disk_bytes=self._settings.disk_mb * MIB,
            extra_folders=self._settings.extra_folders,
            toolchain=[*self.toolchain, *readable],
            namespaces=namespaces,
            private_root=can_hide and (tool is not None or not machine.landlock_abi),
            device="cpu" if guest == "builder" else machine.hardware.device,
            threads=self._settings.threads,
            tool=tool,
            rank=rank,
        )
        policy.source.mkdir()
        policy.scratch.mkdir()
        if source is not None:
            source.write_to(policy.source)
        request = json.dumps({"guest": guest, "policy": policy.model_dump()}).encode()
        return Sandbox(
            policy,
            lambda fds: socket.send_fds(self._control, [request], fds),
            None if guest == "builder" else self.build,
        )

    def spawn_ranks(self, guest: str, source: Files, size: int) -> Ranks:
        return Ranks(size, self.host_memory_mb * MIB, lambda rank: self.spawn(guest, source, rank=(rank, size)))

    def close(self) -> None:
        self._control.close()
        self._process.kill()
        self._process.wait()
        self._errors.close()


def _environment(settings: JudgeSettings) -> dict[str, str]:
    passed_on = (*_PASSED_ON, *toolchain.VARIABLES, *settings.passed_on)
    return {name: os.environ[name] for name in passed_on if name in os.environ} | {
        **({"CUDA_VISIBLE_DEVICES": settings.gpu} if settings.gpu else {}),
        "PATH": toolchain.search_path(),
        "HOME": str(Path.home()),  # only to find packages installed with --user
        "USER": "kernelgate",
        "LANG": "C.UTF-8",
        "PYTHONHASHSEED": "0",
        # One parallel operation in the server would hang its children.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # Huge pages would stay in the heap of a process that has been checked, and make it faster than a new baseline.
        "NUMPY_MADVISE_HUGEPAGE": "0",
        "MAX_JOBS": "2",
        "TRITON_DISABLE_LINE_INFO": "1",  # ptxas refuses file names that are not ASCII
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # numbers the GPUs as nvidia-smi does
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # the other check breaks CUDA in forked children
    }
