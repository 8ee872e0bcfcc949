"""Streams and events. All work is done at once, so a missing wait shows in no value, and is looked for here."""

import time
from typing import Any, Self

from kernelgate.devices.stand_in import sight
from kernelgate.devices.stand_in.tensors import CARD


class Stream:
    device, device_index, priority, cuda_stream, stream_id = CARD, 0, 0, 0, 0

    def __init__(self, device: object = None, priority: int = 0, **_: Any) -> None:
        self.follows: set[object] = set()  # the stretches of work that end before what is queued on it next
        self._outer: list[Stream] = []

    def wait_stream(self, stream: "Stream") -> None:
        self.follows |= stream.follows

    def wait_event(self, event: "Event") -> None:
        self.follows |= event.follows

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self) -> None:
        order.finished |= self.follows

    def query(self) -> bool:
        self.synchronize()
        return True

    def is_capturing(self) -> bool:
        return False

    def __enter__(self) -> Self:
        self._outer.append(order.current)
        set_stream(self)
        return self

    def __exit__(self, *_: object) -> None:
        set_stream(self._outer.pop())


class Event:
    device, cuda_event = CARD, 0

    def __init__(self, *_: Any, **__: Any) -> None:
        self.follows: set[object] = set()
        self._recorded_ms = 0.0

    def record(self, stream: Stream | None = None) -> None:
        self.follows, self._recorded_ms = set((stream or order.current).follows), 1000 * time.perf_counter()

    def wait(self, stream: Stream | None = None) -> None:
        (stream or order.current).wait_event(self)

    def synchronize(self) -> None:
        order.finished |= self.follows

    def query(self) -> bool:
        self.synchronize()
        return True

    def elapsed_time(self, end: "Event") -> float:
        return end._recorded_ms - self._recorded_ms


class Order:
    """Of one call. Its inputs are still being made on the default stream, and its results will be read there."""

    def __init__(self) -> None:
        self.default = Stream()
        self.begin()

    def begin(self) -> None:
        self.current, self.inputs = self.default, object()
        self.default.follows, self.work = {self.inputs}, {self.inputs}
        self.finished: set[object] = set()

    def end(self) -> None:
        if self.work - self.finished - self.default.follows:
            sight.cannot("it returns without waiting for another stream, and the stand-in runs streams in order")
        self.begin()


order = Order()


def set_stream(stream: Stream | None) -> None:
    if stream is None or stream is order.current:
        return
    if order.inputs not in stream.follows | order.finished:
        sight.cannot("it uses a stream that does not wait for its inputs, and the stand-in runs streams in order")
    order.current = stream
    stream.follows.add(stretch := object())
    order.work.add(stretch)


def synchronize(device: object = None) -> None:
    order.finished |= order.work
