"""The two ways to time calls on a GPU. Each call starts with a cold L2 cache."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from kernelgate.devices.clock import Clock
from kernelgate.devices.profiler import Trace
from kernelgate.protocol.replies import Laps


class Activity(NamedTuple):
    """A kernel, a copy or a fill, as the GPU ran it."""

    start_ns: int
    end_ns: int
    name: str


class EventClock(Clock):
    """Flush, event, call, event, with no wait between them: the launch overlaps the flush."""

    def __init__(self, flush: Callable[[], None]) -> None:
        super().__init__()
        self._flush = flush

    def start(self) -> None:
        self._flush()
        super().start()

    def read(self) -> Laps:
        return super().read().model_copy(update={"clock": "events"})

    def _mark(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _seconds(self, earlier: Any, later: Any) -> float:
        return max(0.0, earlier.elapsed_time(later) / 1000)


class CuptiClock(EventClock):
    """From the start of a call's first kernel to the end of its last, on any stream. Events split the two passes."""

    def __init__(self, flush: Callable[[], None], marker: str) -> None:
        def get_ready() -> None:
            flush()
            _launch_marker()
            torch.cuda.synchronize()

        super().__init__(get_ready)
        self._marker, self._trace = marker, _start_trace()

    def stop(self) -> None:
        super().stop()
        torch.cuda.synchronize()
        _launch_marker()

    def read(self) -> Laps:
        found, by_events = spans(_activities(self._trace), self._marker), super().read()
        if len(found) != len(self._calls) or not all(found):  # records were lost, or a call launched nothing
            return by_events
        total_s = sum(found) / 1e9
        backward_s = total_s * by_events.backward_s / (by_events.forward_s + by_events.backward_s or 1)
        return Laps(forward_s=total_s - backward_s, backward_s=backward_s, clock="cupti")


def spans(activities: Iterable[Activity], marker: str) -> list[int]:
    """The nanoseconds of each call. A marker runs before and after each, while the device is otherwise idle."""
    found: list[int] = []
    inside: list[Activity] | None = None
    for activity in sorted(activities):
        if activity.name != marker:
            if inside is not None:
                inside.append(activity)
        elif inside is None:
            inside = []
        else:
            found.append(max(each.end_ns for each in inside) - inside[0].start_ns if inside else 0)
            inside = None
    return found


@functools.cache
def cupti_marker() -> str | None:
    """The marker kernel's name, if CUPTI sees it in this process."""
    try:
        _launch_marker()
        torch.cuda.synchronize()
        trace = _start_trace()
        _launch_marker()
        names = [activity.name for activity in _activities(trace)]
    except (RuntimeError, AssertionError):
        return None
    return names[0] if len(names) == 1 else None


def _launch_marker() -> None:
    """A kernel that no submission has a use for."""
    _marked().bitwise_not_()


@functools.cache
def _marked() -> torch.Tensor:
    return torch.ones(1, dtype=torch.int16, device="cuda")


def _start_trace() -> Trace:
    return Trace(use_device="cuda", use_cpu=False)


def _activities(trace: Trace) -> list[Activity]:
    return [
        Activity(event.start_ns(), event.start_ns() + event.duration_ns(), event.name())
        for event in trace.end()
        if event.device_type() == torch.autograd.DeviceType.CUDA and not event.is_user_annotation()
    ]
