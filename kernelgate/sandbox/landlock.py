"""Landlock: which files a process and all its descendants may open."""

import errno
import os
import shutil
import struct
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from kernelgate.sandbox.linux import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER, _TRUNCATE, _DEVICE_IOCTL = 1, 2, 4, 8, 1 << 14, 1 << 15
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _DEVICE_IOCTL
_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}  # 16 from then on
_SCOPE_SOCKETS_AND_SIGNALS = 3
FIRST_VERSION_WITH_MOVES, FIRST_VERSION_WITH_SCOPES = 2, 6


def version() -> int:
    try:
        return libc("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def restrict(readable: Iterable[str], writable: Iterable[str]) -> None:
    abi = version()
    everything = (1 << _RIGHTS_BY_VERSION.get(abi, 16)) - 1
    scopes = _SCOPE_SOCKETS_AND_SIGNALS if abi >= FIRST_VERSION_WITH_SCOPES else 0
    attributes = struct.pack("QQQ", everything, 0, scopes)
    ruleset = libc("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for path in readable:
            _allow(ruleset, path, _EXECUTE | _READ_FILE | _READ_FOLDER)
        for path in writable:
            _allow(ruleset, path, everything)
        libc("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def move_files_by_copying() -> None:
    """The first version refuses every move into another folder, which is how Triton stores what it compiles."""

    def or_by_copying(move: Callable[..., None]) -> Callable[..., None]:
        def moved(source: Any, target: Any, **folders: Any) -> None:
            try:
                move(source, target, **folders)
            except OSError as error:
                if error.errno != errno.EXDEV or folders:
                    raise
                _copy_into_place(Path(os.fsdecode(source)), Path(os.fsdecode(target)), move)

        return moved

    os.replace, os.rename = or_by_copying(os.replace), or_by_copying(os.rename)


def _copy_into_place(source: Path, target: Path, move: Callable[..., None]) -> None:
    """Beside the target first, so that no reader sees half of it."""
    beside = tempfile.mktemp(dir=target.parent)
    (shutil.copytree if source.is_dir() else shutil.copy)(source, beside)
    move(beside, target)
    (shutil.rmtree if source.is_dir() else os.unlink)(source)


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        # /proc forgets the rule for an entry that nobody holds open.
        target = os.open(path, os.O_PATH | os.O_CLOEXEC)
    except OSError:
        return
    if not Path(path).is_dir():
        rights &= _FILE_RIGHTS
    libc("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, target), 0)
    if not path.startswith("/proc/"):
        os.close(target)
