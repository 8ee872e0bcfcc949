"""A process's own clock. The judge's clock bounds what it says."""

from time import perf_counter
from typing import Any

from kernelgate.protocol.replies import Laps


class Clock:
    """Times the calls of one batch: `start`, `turn` if a backward pass follows, and `stop`, for each."""

    def __init__(self) -> None:
        self._calls: list[list[Any]] = []

    def start(self) -> None:
        self._calls.append([self._mark()])

    def turn(self) -> None:
        self._calls[-1].append(self._mark())

    def stop(self) -> None:
        self._calls[-1].append(self._mark())

    def read(self) -> Laps:
        """Once, after the device has finished."""
        return Laps(
            forward_s=sum(self._seconds(marks[0], marks[1]) for marks in self._calls),
            backward_s=sum(self._seconds(*marks[1:]) for marks in self._calls if len(marks) == 3),
        )

    def _mark(self) -> Any:
        return perf_counter()

    def _seconds(self, earlier: Any, later: Any) -> float:
        return max(0.0, later - earlier)
