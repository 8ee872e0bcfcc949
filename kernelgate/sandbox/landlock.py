"""Landlock: which files a process and all its descendants may open."""

import os
import struct
from collections.abc import Iterable
from pathlib import Path

from kernelgate.sandbox.linux import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER, _TRUNCATE, _DEVICE_IOCTL = 1, 2, 4, 8, 1 << 14, 1 << 15
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _DEVICE_IOCTL
_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}  # 16 from then on
_SCOPE_SOCKETS_AND_SIGNALS = 3
FIRST_VERSION_WITH_SCOPES = 6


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
