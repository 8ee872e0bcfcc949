"""Judges on one machine check side by side, but while one times, it has the device to itself."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

LONGEST_WAIT_S = 900.0  # a frozen judge keeps its locks
_POLL_S = 0.02


class DeviceLock:
    """Checking holds the device's lock shared. A timer closes the gate, so that checkers step out and stay out.

    `while_waiting` is called again and again during a wait, and may raise to end it.
    """

    def __init__(self, folder: Path, device_id: str, while_waiting: Callable[[], None]) -> None:
        self._while_waiting = while_waiting
        self._files: list[int] = []
        self.trouble: str | None = None  # why the device may not be ours alone
        try:
            for name in ("gate", "lock"):
                self._files.append(_open(folder / f"kernelgate.{device_id}.{name}"))
        except OSError as error:
            self._give_up(f"its lock in {folder} cannot be opened ({error.strerror}); set KERNELGATE_LOCK_DIR")

    def give_way(self) -> None:
        """Call it before each piece of untimed work."""
        if not self._files:
            return
        gate, lock = self._files
        if not _try(gate, fcntl.LOCK_SH):
            fcntl.flock(lock, fcntl.LOCK_UN)
            self._wait(gate, fcntl.LOCK_SH)
        if self._wait(lock, fcntl.LOCK_SH):
            fcntl.flock(gate, fcntl.LOCK_UN)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        self._release()
        for file in list(self._files):
            self._wait(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            self._release()

    def close(self) -> None:
        self._release()
        while self._files:
            os.close(self._files.pop())

    def _release(self) -> None:
        for file in reversed(self._files):
            fcntl.flock(file, fcntl.LOCK_UN)

    def _wait(self, file: int, mode: int) -> bool:
        deadline = time.monotonic() + LONGEST_WAIT_S
        while self._files and not _try(file, mode):
            if time.monotonic() > deadline:
                self._give_up(f"another job kept it for over {LONGEST_WAIT_S:g} s")
            self._while_waiting()
            time.sleep(_POLL_S)
        return bool(self._files)

    def _give_up(self, why: str) -> None:
        self.trouble = why
        self.close()


def _open(path: Path) -> int:
    """In a sticky folder, O_CREAT is refused for another user's file."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        return os.open(path, flags)
    except FileNotFoundError:
        return os.open(path, flags | os.O_CREAT, 0o444)


def _try(file: int, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
