"""The system calls that Python does not wrap: namespaces, capabilities and process flags."""

import ctypes
import os
import signal
import sys
from pathlib import Path

_libc = ctypes.CDLL(None, use_errno=True)

_NEW_MOUNT, _NEW_IPC, _NEW_USER, _NEW_PID, _NEW_NET = 0x20000, 0x8000000, 0x10000000, 0x20000000, 0x40000000
_READ_ONLY, _NO_SUID, _NO_DEV, _NO_EXEC, _REMOUNT = 1, 2, 4, 8, 32
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_SET_DEATH_SIGNAL, _SET_NO_NEW_PRIVILEGES = 1, 38
_CAPABILITIES_V3 = 0x20080522
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def libc(name: str, *arguments: object) -> int:
    if sys.platform != "linux":
        raise OSError(f"{name} needs Linux")
    result = int(getattr(_libc, name)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))
    if result == -1:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def enter_namespaces(scratch: Path, disk_bytes: int) -> None:
    """Leave the machine's network, process ids and IPC behind, and put a disk of bounded size at `scratch`."""
    user, group = os.getuid(), os.getgid()
    libc("unshare", _NEW_USER | _NEW_PID | _NEW_NET | _NEW_MOUNT | _NEW_IPC)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    libc("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)
    options = f"size={disk_bytes},nr_inodes=100000,mode=700".encode()
    libc("mount", b"tmpfs", bytes(scratch), b"tmpfs", _NO_SUID | _NO_DEV, options)


def enter_private_root(root: Path, paths: list[str]) -> None:
    """From here on, only `paths` exist. Call it inside `enter_namespaces`, and then drop privileges."""
    libc("unshare", _NEW_MOUNT)  # or the keeper would see these mounts when it deletes the job's folder
    root.mkdir()
    libc("mount", b"tmpfs", bytes(root), b"tmpfs", _NO_SUID, b"size=1m")
    given = [Path(path) for path in paths if Path(path).exists() and not path.startswith("/proc")]
    shown: list[Path] = []
    for path in sorted({*given, *(path.resolve() for path in given)}):
        if any(path.is_relative_to(above) for above in shown):
            continue
        inside = root / path.relative_to("/")
        inside.parent.mkdir(parents=True, exist_ok=True)
        (inside.mkdir if path.is_dir() else inside.touch)()
        libc("mount", bytes(path), bytes(inside), None, _BIND | _RECURSIVE, None)
        shown.append(path)
    (root / "proc").mkdir()
    libc("mount", b"proc", bytes(root / "proc"), b"proc", _NO_SUID | _NO_DEV | _NO_EXEC, None)
    for entry in (root / "proc").iterdir():
        if not (entry.name.isdecimal() or entry.is_symlink()):  # the kernel's own settings
            libc("mount", bytes(entry), bytes(entry), None, _BIND, None)
            libc("mount", None, bytes(entry), None, _BIND | _REMOUNT | _READ_ONLY | _NO_SUID | _NO_DEV | _NO_EXEC, None)
    os.chroot(root)
    os.chdir("/")


def drop_privileges() -> None:
    libc("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    libc("capset", (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)())


def signal_when_parent_dies(number: int = signal.SIGKILL) -> None:
    if sys.platform == "linux":
        libc("prctl", _SET_DEATH_SIGNAL, int(number), 0, 0, 0)


def steady_allocator() -> None:
    """Keep freed memory. Otherwise heap history alone can change a function's time tenfold."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_MMAP_THRESHOLD, 32 * 2**20)
        _libc.mallopt(_TRIM_THRESHOLD, 2**30)
