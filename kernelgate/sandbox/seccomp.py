"""A seccomp filter for what Landlock does not cover: sockets, other processes and files' attributes."""

import ctypes
import errno
import os
import platform
import socket
import struct
from typing import Any

from kernelgate.sandbox.linux import libc

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # column below, audit code

# fmt: off
_DENIED = {
    "io_uring_setup": (425, 425),
    "ptrace": (101, 117), "process_vm_readv": (310, 270), "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438), "pidfd_send_signal": (424, 424), "process_madvise": (440, 440),
    "setpriority": (141, 140), "ioprio_set": (251, 30), "perf_event_open": (298, 241),
    "unshare": (272, 97), "setns": (308, 268), "mount": (165, 40), "bpf": (321, 280), "userfaultfd": (323, 282),
    "add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219), "truncate": (76, 45),
    "shmget": (29, 194), "shmat": (30, 196), "shmctl": (31, 195), "mq_open": (240, 180), "mq_unlink": (241, 181),
    "semget": (64, 190), "semop": (65, 193), "semctl": (66, 191), "semtimedop": (220, 192),
    "msgget": (68, 186), "msgsnd": (69, 189), "msgrcv": (70, 188), "msgctl": (71, 187),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16), "removexattrat": (466, 466),
}
# These do nothing and report success, because ninja and the linker stop when they fail.
_IGNORED = {
    "setsid": (112, 157), "setpgid": (109, 154),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
}
_SIGNALLING = {
    "kill": (62, 129), "tkill": (200, 130), "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240),
}
_ON_ANY_PROCESS = {
    "prlimit64": (302, 261), "sched_setaffinity": (203, 122), "sched_setscheduler": (144, 119),
    "sched_setparam": (142, 118), "sched_setattr": (314, 274),
}
# fmt: on
_CLONE, _CLONE3, _SOCKETPAIR, _MEMFD_CREATE = (56, 220), (435, 435), (53, 199), (319, 279)
_SOCKET, _CONNECT, _BIND = (41, 198), (42, 203), (49, 200)

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _ERRNO = 0x7FFF0000, 0x50000
_X32_CALLS, _NEW_USER_NAMESPACE = 0x40000000, 0x10000000

Instruction = tuple[int, int, int, int]  # code, jump if true, jump if false, operand


def install(*, guard_signals: bool, for_cuda: bool, may_connect: bool) -> None:
    if platform.machine() not in _ARCHITECTURES:
        raise OSError(f"no seccomp filter for {platform.machine()}")
    column, audit_code = _ARCHITECTURES[platform.machine()]
    this_process = [0, os.getpid()]

    rules: list[tuple[tuple[int, int | None], list[Instruction]]] = [
        *((numbers, [_fail(errno.EPERM)]) for numbers in _DENIED.values()),
        *((numbers, [_fail(0)]) for numbers in _IGNORED.values()),
        *((numbers, _only_if(0, this_process)) for numbers in _ON_ANY_PROCESS.values()),
        (_CLONE3, [_fail(errno.ENOSYS)]),  # its flags cannot be inspected; the C library falls back to clone
        (_CLONE, _only_if(0, [0], mask=_NEW_USER_NAMESPACE)),
        (_SOCKETPAIR, _only_if(1, [socket.SOCK_STREAM], mask=0xF)),  # a datagram pair can send to any address
    ]
    if guard_signals:
        rules += [(numbers, _only_if(0, this_process)) for numbers in _SIGNALLING.values()]
    if for_cuda or may_connect:
        # The driver listens on a local socket, and looks for a control daemon that need not be there.
        is_local = _only_if(0, [socket.AF_UNIX])[:-1]
        rules.append((_SOCKET, is_local + _only_if(1, [socket.SOCK_STREAM, socket.SOCK_SEQPACKET], mask=0xF)))
        rules += [] if may_connect else [(_CONNECT, [_fail(errno.ENOENT)])]
    else:
        rules += [(numbers, [_fail(errno.EPERM)]) for numbers in (_SOCKET, _CONNECT, _BIND, _MEMFD_CREATE)]

    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, audit_code), _fail(errno.ENOSYS)]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32_CALLS), _fail(errno.ENOSYS)]
    for numbers, action in rules:
        if (number := numbers[column]) is not None:
            program += [(_IF_EQUAL, 0, len(action), number), *action]
    program.append((_RETURN, 0, 0, _ALLOW))

    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    libc("prctl", 22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0)  # PR_SET_SECCOMP, filter


def let_utime_miss_files() -> None:
    """The filter reports success even for a file that is absent, and then `Path.touch` does not create it."""

    def utime(path: Any, *_: Any, dir_fd: int | None = None, follow_symlinks: bool = True, **times: Any) -> None:
        os.stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)

    os.utime = utime


def _fail(code: int) -> Instruction:
    return _RETURN, 0, 0, _ERRNO | code


def _only_if(argument: int, values: list[int], mask: int = 0xFFFFFFFF) -> list[Instruction]:
    tests = [(_IF_EQUAL, len(values) - at, 0, value) for at, value in enumerate(values)]
    load = [(_LOAD, 0, 0, 16 + 8 * argument), (_AND, 0, 0, mask)]
    return [*load, *tests, _fail(errno.EPERM), (_RETURN, 0, 0, _ALLOW)]
