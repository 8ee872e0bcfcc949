"""What a sandbox may use, and the confinement that holds a freshly forked process to it."""

import contextlib
import os
import resource
import site
import sys
import tempfile
from pathlib import Path

from pydantic import BaseModel

from kernelgate.model.report import Environment
from kernelgate.sandbox import landlock, linux, seccomp

BASELINE = ("landlock", "seccomp", "no-privileges", "limits")
MAX_PROCESSES = 128
MAX_OPEN_FILES = 512

# Programs, libraries and headers, but none of /usr/src, /var, /home or /etc at large, where services keep their data.
_SYSTEM_FOLDERS = ["bin", "lib", "lib64", "libexec", "include", "share"]
_SYSTEM_FILES = [
    *("/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d", "/etc/alternatives", "/etc/localtime"),
    *("/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system/cpu", "/sys/devices/system/node"),
    *("/dev/urandom", "/dev/random", "/dev/zero", "/usr/local/cuda"),
]
_CUDA_READABLE = [
    *("/proc/driver", "/proc/devices", "/proc/modules", "/proc/filesystems", "/proc/sys/vm"),
    *("/sys/bus/pci", "/sys/devices", "/sys/module", "/usr/local/nvidia"),
    *("/sbin/ldconfig", "/sbin/ldconfig.real"),  # Triton asks it where the driver is
]


class Policy(BaseModel):
    folder: str  # holds source/ (read-only) and scratch/
    memory_bytes: int  # of the host's
    disk_bytes: int
    extra_folders: list[str]
    toolchain: list[str] = []  # folders of compilers and headers
    namespaces: bool
    private_root: bool = False  # it needs `namespaces`
    device: str = "cpu"
    threads: int = 1
    rank: tuple[int, int] | None = None  # its own, and the number of ranks
    tool: str | None = None  # a program whose processes talk over local sockets; it needs `private_root`

    @property
    def cuda(self) -> bool:
        return self.device == "cuda"

    @property
    def source(self) -> Path:
        return Path(self.folder, "source")

    @property
    def scratch(self) -> Path:
        return Path(self.folder, "scratch")


def software_folders(extra: list[str]) -> list[str]:
    """The folders that every sandbox can read."""
    prefixes = {"/", "/usr", "/usr/local", sys.prefix, sys.base_prefix}
    folders = [str(Path(prefix, name)) for prefix in sorted(prefixes) for name in _SYSTEM_FOLDERS]
    packages = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    return [*folders, *packages, str(Path(sys.prefix, "pyvenv.cfg")), str(Path(__file__).parents[1]), *extra]


def confine(policy: Policy) -> list[str]:
    """Apply every layer that this machine has, and name them. Call it before any thread starts."""
    readable, writable = _reachable(policy)
    layers = []
    if policy.private_root:
        linux.enter_private_root(Path(policy.folder, "root"), readable, writable)
        layers.append("private-root")
    elif policy.namespaces and policy.cuda:
        linux.mount_own_proc()
    _move_into(policy.scratch)
    sys.path += policy.extra_folders
    with contextlib.suppress(OSError, ValueError):
        _set_limits(policy)
        layers.append("limits")
    with contextlib.suppress(OSError):
        linux.drop_privileges()
        layers.append("no-privileges")
    with contextlib.suppress(OSError):
        landlock.restrict(readable, writable)
        layers.append("landlock")
        if landlock.version() < landlock.FIRST_VERSION_WITH_MOVES:
            landlock.move_files_by_copying()
    with contextlib.suppress(OSError):
        signals_are_scoped = policy.namespaces or landlock.version() >= landlock.FIRST_VERSION_WITH_SCOPES
        seccomp.install(guard_signals=not signals_are_scoped, for_cuda=policy.cuda, may_connect=policy.tool is not None)
        layers.append("seccomp")
        seccomp.let_utime_miss_files()
    return layers + (["namespaces"] if policy.namespaces else [])


def _reachable(policy: Policy) -> tuple[list[str], list[str]]:
    readable = [*software_folders(policy.extra_folders), *policy.toolchain, *_SYSTEM_FILES, str(policy.source)]
    writable = [str(policy.scratch), "/dev/null"]
    if policy.cuda:
        readable += _CUDA_READABLE
        writable += ["/proc/self/task", *map(str, Path("/dev").glob("nvidia*"))]
    if policy.tool is not None:
        program = Path(policy.tool).resolve()
        # The program in bin/ is a script that starts the real one, in a folder of the same name.
        readable += [policy.tool, str(program), str(program.parents[1] / program.name)]
        writable.append("/proc")  # which there shows only this sandbox's processes
    return readable, writable


def _move_into(scratch: Path) -> None:
    """Every cache is private to the job: a shared one would let a submission plant code for the next."""
    os.chdir(scratch)
    os.environ.update(HOME=str(scratch), TMPDIR=str(scratch))
    for name in ("TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TRITON_HOME"):
        os.environ[name] = str(scratch / name.lower())
    tempfile.tempdir = None


def _set_limits(policy: Policy) -> None:
    largest_file = max(policy.disk_bytes, policy.memory_bytes)  # a shared buffer is a file too
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: largest_file, resource.RLIMIT_NOFILE: MAX_OPEN_FILES}
    if not policy.cuda:  # CUDA reserves far more address space than it uses; the keeper still bounds resident memory
        limits[resource.RLIMIT_DATA] = policy.memory_bytes
    for kind, limit in limits.items():
        hard = resource.getrlimit(kind)[1]
        limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        resource.setrlimit(kind, (limit, limit))


def missing_layers(environment: Environment) -> list[str]:
    """A private root keeps files out of reach as Landlock does."""
    in_force = {*environment.isolation, *(["landlock"] if "private-root" in environment.isolation else [])}
    return [layer for layer in BASELINE if layer not in in_force]
