"""The judge's handle on a fork server."""

import json
import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from kernelgate.errors import SandboxError
from kernelgate.formats.source import Source
from kernelgate.sandbox.policy import Policy
from kernelgate.sandbox.process import Sandbox
from kernelgate.settings import MIB, JudgeSettings

START_TIMEOUT_S = 300
DEFAULT_MEMORY_MB = 8192
# Collecting garbage while torch is imported takes a quarter of the start, and finds none.
_MAIN = (
    "import gc, sys; gc.disable(); sys.path.append(sys.argv.pop()); from kernelgate.sandbox.server import main; main()"
)
# Children inherit the server's memory and variables, so it gets only those that say where software and devices are.
_PASSED_ON = ("CUDA_VISIBLE_DEVICES", "CUDA_HOME", "LD_LIBRARY_PATH", "CC", "CXX", "OPENBLAS_CORETYPE", "PYTHONPATH")


class Machine(BaseModel):
    device: Literal["cpu", "cuda"]
    hardware: str
    versions: dict[str, str]
    namespaces: bool
    device_id: str  # which one of this machine's
    device_memory_mb: int = 0  # what one process may use of a GPU's


class ForkServer:
    """Starts in the background when built, and again if it has died. `compile` servers do not interpret Triton."""

    def __init__(self, settings: JudgeSettings, purpose: Literal["run", "compile"] = "run") -> None:
        self._settings = settings
        self._purpose = purpose
        self._start()

    def _start(self) -> None:
        self._machine: Machine | None = None
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `close`)
        arguments = [str(theirs.fileno()), self._settings.device, self._purpose]
        arguments.append(str(Path(__file__).parents[2]))  # for a checkout that is not installed
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _MAIN, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=self._errors,
                stderr=self._errors,
                pass_fds=[theirs.fileno()],
                env=_environment() | ({"CUDA_VISIBLE_DEVICES": ""} if self._settings.device == "cpu" else {}),
                cwd="/",
                start_new_session=True,
            )

    @property
    def machine(self) -> Machine:
        """Waits until the server is warm."""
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
    def memory_mb(self) -> int:
        """What each side may use. On a GPU, the default grows to what the card and the host can both give."""
        host_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB
        return self._settings.memory_mb or max(DEFAULT_MEMORY_MB, min(self.machine.device_memory_mb, host_mb // 3))

    def spawn(self, host: str, source: Source | None = None, *, tool: str | None = None) -> Sandbox:
        machine = self.machine
        namespaces = machine.namespaces and self._settings.sandbox_namespaces
        if tool is not None and not namespaces:
            raise SandboxError("it needs local sockets, which are safe only with the sandbox's namespaces")
        policy = Policy(
            folder=str(Path(tempfile.mkdtemp(prefix="kernelgate-")).resolve()),
            memory_bytes=self.memory_mb * MIB,
            disk_bytes=self._settings.disk_mb * MIB,
            extra_folders=self._settings.extra_folders,
            namespaces=namespaces,
            tool=tool,
            cuda=machine.device == "cuda",
        )
        policy.source.mkdir()
        policy.scratch.mkdir()
        if source is not None:
            source.write_to(policy.source)
        request = json.dumps({"host": host, "policy": policy.model_dump()}).encode()
        return Sandbox(policy, lambda fds: socket.send_fds(self._control, [request], fds))

    def close(self) -> None:
        self._control.close()
        self._process.kill()
        self._process.wait()
        self._errors.close()


def search_path() -> str:
    cuda = [os.environ.get("CUDA_HOME", "/usr/local/cuda"), "/usr/local/nvidia"]
    return ":".join([sysconfig.get_path("scripts"), *(f"{folder}/bin" for folder in (*cuda, "/usr/local", "/usr", ""))])


def _environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | {
        "PATH": search_path(),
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
