"""The system calls that Python does not wrap: namespaces, capabilities and process flags."""

import contextlib
import ctypes
import os
import re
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
    with contextlib.suppress(PermissionError, FileNotFoundError):  # gVisor has no such file, and needs none
        Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    libc("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)
    libc("mount", b"tmpfs", bytes(scratch), b"tmpfs", _NO_SUID | _NO_DEV, f"size={disk_bytes},mode=700".encode())
    with contextlib.suppress(OSError):  # gVisor cannot bound the number of files, which the keeper counts too
        libc("mount", None, bytes(scratch), None, _REMOUNT | _NO_SUID | _NO_DEV, b"nr_inodes=100000")


def mount_own_proc() -> None:
    """The machine's /proc knows this process by another id, so `/proc/self/task/ID` would not exist."""
    libc("unshare", _NEW_MOUNT)  # the keeper goes on reading the machine's
    _mount_proc(Path("/proc"))


def enter_private_root(root: Path, readable: list[str], writable: list[str]) -> None:
    """From here on, only these paths exist. Call it inside `enter_namespaces`, and then drop privileges."""
    libc("unshare", _NEW_MOUNT)  # or the keeper would see these mounts when it deletes the job's folder
    root.mkdir()
    libc("mount", b"tmpfs", bytes(root), b"tmpfs", _NO_SUID, b"size=1m")
    shown: list[Path] = []
    for path in _existing(readable):
        if not any(path.is_relative_to(above) for above in shown):
            _show(path, root)
            shown.append(path)
    # With the mounts beneath them, such as the driver's libraries, which a container gets one by one.
    for mount in _mounts_beneath(root):
        _remount_read_only(mount)
    for path in _existing(writable):
        _show(path, root)
    (root / "proc").mkdir()
    _mount_proc(root / "proc")
    _remount_read_only(root)
    os.chroot(root)
    os.chdir("/")


def _existing(paths: list[str]) -> list[Path]:
    given = [Path(path) for path in paths if Path(path).exists() and not path.startswith("/proc")]
    return sorted({*given, *(path.resolve() for path in given)})


def _show(path: Path, root: Path) -> Path:
    inside = root / path.relative_to("/")
    if not inside.exists():
        inside.parent.mkdir(parents=True, exist_ok=True)
        (inside.mkdir if path.is_dir() else inside.touch)()
    libc("mount", bytes(path), bytes(inside), None, _BIND | _RECURSIVE, None)
    return inside


def _mount_proc(folder: Path) -> None:
    libc("mount", b"proc", bytes(folder), b"proc", _NO_SUID | _NO_DEV | _NO_EXEC, None)
    for entry in folder.iterdir():
        if not (entry.name.isdecimal() or entry.is_symlink()):  # the kernel's own settings
            libc("mount", bytes(entry), bytes(entry), None, _BIND, None)
            _remount_read_only(entry)


def _mounts_beneath(root: Path) -> list[Path]:
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    escaped = (line.split(b" ")[4] for line in lines)
    paths = (re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), path) for path in escaped)
    return [path for path in map(Path, map(os.fsdecode, paths)) if root in path.parents]


def _remount_read_only(mount: Path) -> None:
    locked = os.statvfs(mount).f_flag & (_NO_SUID | _NO_DEV | _NO_EXEC)  # these may not be dropped
    libc("mount", None, bytes(mount), None, _BIND | _REMOUNT | _READ_ONLY | locked, None)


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
