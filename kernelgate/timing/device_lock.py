"""Judges on one machine check side by side, but while one times, it has the device to itself."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

LONGEST_WAIT_S = 900.0  # a frozen judge keeps its locks
_POLL_S = 0.02
FIRST_CLOSED_S, LONGEST_CLOSED_S, OPEN_FOR_EACH_CLOSED = 0.25, 8.0, 9


class DeviceLock:
    """Checking holds the device's lock shared. A timer closes the gate, so that checkers step out and stay out.

    `while_waiting` is called again and again during a wait, and may raise to end it.
    """

    def __init__(self, folder: Path, device_id: str, while_waiting: Callable[[], None]) -> None:
        self._while_waiting = while_waiting
        self._files: list[int] = []
        self._is_alone = False
        self.trouble: str | None = None  # why the device may not be ours alone
        try:
            for name in ("queue", "gate", "lock"):
                self._files.append(_open(folder / f"kernelgate.{device_id}.{name}"))
        except OSError as error:
            self._give_up(f"its lock in {folder} cannot be opened ({error.strerror}); set KERNELGATE_LOCK_DIR")

    def give_way(self) -> None:
        """Call it before each piece of untimed work."""
        if not self._files:
            return
        _, gate, lock = self._files
        if not _try(gate, fcntl.LOCK_SH):
            fcntl.flock(lock, fcntl.LOCK_UN)
            self._wait(gate, fcntl.LOCK_SH)
        if self._wait(lock, fcntl.LOCK_SH):
            fcntl.flock(gate, fcntl.LOCK_UN)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        self._release()
        try:
            if self._files and self._wait(self._files[0], fcntl.LOCK_EX):
                self._take_from_checkers()
            self._is_alone = True
            yield
        finally:
            self._is_alone = False
            self._release()

    @contextlib.contextmanager
    def stepped_out(self) -> Iterator[None]:
        """For work that does not use the device. A timer keeps its turn."""
        if not self._is_alone:
            self._release()
        yield
        if not self._is_alone:
            self.give_way()

    def _take_from_checkers(self) -> None:
        """One that is in a long call cannot step out. The gate then opens again, so that the others go on."""
        _, gate, lock = self._files
        closed_s, deadline = FIRST_CLOSED_S, time.monotonic() + LONGEST_WAIT_S
        while self._wait(gate, fcntl.LOCK_EX) and not self._poll(lock, fcntl.LOCK_EX, closed_s):
            fcntl.flock(gate, fcntl.LOCK_UN)
            if time.monotonic() > deadline:
                self._give_up(f"another job kept it for over {LONGEST_WAIT_S:g} s")
                return
            if self._poll(lock, fcntl.LOCK_EX, OPEN_FOR_EACH_CLOSED * closed_s):
                return
            closed_s = min(2 * closed_s, LONGEST_CLOSED_S)

    def close(self) -> None:
        self._release()
        while self._files:
            os.close(self._files.pop())

    def _release(self) -> None:
        for file in reversed(self._files):
            fcntl.flock(file, fcntl.LOCK_UN)

    def _wait(self, file: int, mode: int) -> bool:
        if self._files and not self._poll(file, mode, LONGEST_WAIT_S):
            self._give_up(f"another job kept it for over {LONGEST_WAIT_S:g} s")
        return bool(self._files)

    def _poll(self, file: int, mode: int, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not _try(file, mode):
            if time.monotonic() > deadline:
                return False
            self._while_waiting()
            time.sleep(_POLL_S)
        return True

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
