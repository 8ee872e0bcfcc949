"""The trusted parent of one sandbox: it starts it, watches what it uses, and removes every trace of it.

The judge holds the other end of the keeper's lifeline. When that closes, even because the judge was killed,
the sandbox ends.
"""

import contextlib
import itertools
import json
import os
import re
import select
import shutil
import signal
import socket
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from kernelgate.protocol.handles import BUFFER_NAME
from kernelgate.sandbox import linux
from kernelgate.sandbox.policy import MAX_PROCESSES, Policy

WATCH_INTERVAL_S = 0.2
LOOKS_PER_CLOSE_ONE = 5  # which takes long enough to disturb a timing
MAX_SCRATCH_FILES = 100_000
KILLED = "was killed by SIGKILL"


def fork(work: Callable[[], object]) -> int:
    """Run `work` in a child that never returns into the caller's code."""
    if child := os.fork():
        return child
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def keep(policy: Policy, lifeline: socket.socket, job_fds: list[int], job: Callable[[], object]) -> None:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager signals every process; the judge decides
    init = None
    if policy.namespaces:
        linux.enter_namespaces(policy.scratch, policy.disk_bytes)
        init = fork(_be_init)

    def start() -> None:
        lifeline.close()
        os.setpgid(0, 0)
        linux.signal_when_parent_dies()
        job()

    child = fork(start)
    try:
        with contextlib.suppress(OSError):
            os.setpgid(child, child)  # both sides set it, so that neither has to wait for the other
        for fd in job_fds:
            os.close(fd)
        _watch(policy, child, lifeline)
    except ConnectionError:
        pass
    finally:
        _kill_group(child)
        if init is not None:
            os.kill(init, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        if policy.namespaces:
            linux.libc("umount2", bytes(policy.scratch), 2)  # MNT_DETACH
        shutil.rmtree(policy.folder, ignore_errors=True)


def _be_init() -> None:
    """Process 1 of the namespace. The job cannot be it, because process 1 does not die of abort()."""
    linux.signal_when_parent_dies()
    os.closerange(0, 1024)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        signal.pause()


def _watch(policy: Policy, child: int, lifeline: socket.socket) -> None:
    # A pipe that signals write to wakes the loop as soon as the child ends.
    wake, waker = socket.socketpair()
    waker.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
    lifeline.sendall(json.dumps({"group": child}).encode() + b"\n")
    looks = itertools.count(1)
    while (ending := _ending(child)) is None:
        ready, _, _ = select.select([lifeline, wake], [], [], WATCH_INTERVAL_S)
        if lifeline in ready:
            return
        if ready:
            wake.recv(4096)
        elif excess := _excess(policy, child, closely=next(looks) % LOOKS_PER_CLOSE_ONE == 0):
            ending = {"kind": "over_limit", "how": excess}
            break
    _kill_group(child)
    lifeline.sendall(json.dumps(ending).encode() + b"\n")
    lifeline.recv(1)


def _ending(child: int) -> dict[str, str] | None:
    # WNOWAIT leaves a zombie, which keeps the group's id from being reused while the judge may still signal it.
    status = os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    if status is None:
        return None
    if status.si_code == os.CLD_EXITED:
        return {"kind": "crashed", "how": f"exited with status {status.si_status}"}
    names = {member.value: member.name for member in signal.Signals}
    return {"kind": "crashed", "how": f"was killed by {names.get(status.si_status, f'signal {status.si_status}')}"}


def _kill_group(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)


def _excess(policy: Policy, group: int, closely: bool) -> str | None:
    """Limits on the whole job, which per-process limits cannot give."""
    processes = list(_processes(group))
    if len(processes) > MAX_PROCESSES:
        return f"started more than {MAX_PROCESSES} processes"
    holds_too_much = closely and sum(size for _, size in set(_buffers(processes))) > policy.memory_bytes
    if holds_too_much or _use_more_than(policy.memory_bytes, processes):
        return f"used more than {policy.memory_bytes // 2**20} MiB of memory"
    if (closely or not policy.namespaces) and _overfull(policy):
        return f"wrote more than {policy.disk_bytes // 2**20} MiB or {MAX_SCRATCH_FILES} files"
    return None


def _processes(group: int) -> Iterator[Path]:
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getpgid(int(process.name)) == group:
                yield process


def _use_more_than(limit: int, processes: list[Path]) -> bool:
    """Forked processes share pages. Dividing those among them is slow, so it is done only where it matters."""
    resident = list(map(_resident_bytes, processes))
    return sum(resident) > limit and max(*resident, sum(map(_own_share, processes))) > limit


def _own_share(process: Path) -> int:
    with contextlib.suppress(OSError, IndexError):  # gVisor has no such file
        return 1024 * int(re.findall(r"Pss: +(\d+)", (process / "smaps_rollup").read_text())[0])
    return _resident_bytes(process)


def _resident_bytes(process: Path) -> int:
    try:
        return int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0


def _buffers(processes: list[Path]) -> Iterator[tuple[int, int]]:
    """The inode and size of each shared buffer that they keep alive. One that is not read is not resident."""
    for process in processes:
        with contextlib.suppress(OSError):
            for inode, size in re.findall(rf"(\d+) +/memfd:{BUFFER_NAME}(\d+)", (process / "maps").read_text()):
                yield int(inode), int(size)
            for fd in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    if str(fd.readlink()).startswith("/memfd:"):
                        yield (status := fd.stat()).st_ino, status.st_size


def _overfull(policy: Policy) -> bool:
    size = count = 0
    for folder, subfolders, names in os.walk(policy.scratch):
        count += len(names) + len(subfolders)
        for name in names:
            with contextlib.suppress(OSError):
                size += Path(folder, name).lstat().st_blocks * 512
        if size > policy.disk_bytes or count > MAX_SCRATCH_FILES:
            return True
    return False
