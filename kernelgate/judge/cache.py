"""Reference work, kept between jobs within a budget of bytes."""

import math
import threading
from collections import OrderedDict
from collections.abc import Hashable

from pydantic import BaseModel

from kernelgate.protocol.handles import Handle, Values, buffers_in

MOST_BUFFERS = 256  # each is an open file
_OBJECT_BYTES = 200


def _size(value: object) -> float:
    if isinstance(value, Handle) and value.buffer.on_device:
        return math.inf  # a GPU's memory is for the job at hand
    if isinstance(value, Values):
        return value.nbytes + _OBJECT_BYTES
    if isinstance(value, BaseModel):
        value = value.__dict__
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return _OBJECT_BYTES + sum(map(_size, items))


class Cache:
    """The least recently used entries go first."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._entries: OrderedDict[Hashable, tuple[object, float]] = OrderedDict()
        self._bytes, self._lock = 0.0, threading.Lock()

    def get(self, key: Hashable) -> object | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: object) -> None:
        size = max(_size(value), len(buffers_in(value)) * self._max_bytes / MOST_BUFFERS)
        with self._lock:
            if size > self._max_bytes // 4 or key in self._entries:  # one benchmark must not push out every small case
                return
            self._entries[key] = value, size
            self._bytes += size
            while self._bytes > self._max_bytes:
                self._bytes -= self._entries.popitem(last=False)[1][1]
