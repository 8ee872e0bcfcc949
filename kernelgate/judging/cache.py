"""Reference work, kept between jobs within a budget of bytes."""

from collections import OrderedDict
from collections.abc import Hashable

import numpy as np
from pydantic import BaseModel

_OBJECT_BYTES = 200


def _size(value: object) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes + _OBJECT_BYTES
    if isinstance(value, BaseModel):
        value = value.__dict__
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return _OBJECT_BYTES + sum(map(_size, items))


class Cache:
    """The least recently used entries go first."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._entries: OrderedDict[Hashable, tuple[object, int]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Hashable) -> object | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: Hashable, value: object) -> None:
        size = _size(value)
        if size > self._max_bytes // 4 or key in self._entries:  # one benchmark must not push out every small case
            return
        self._entries[key] = value, size
        self._bytes += size
        while self._bytes > self._max_bytes:
            self._bytes -= self._entries.popitem(last=False)[1][1]
