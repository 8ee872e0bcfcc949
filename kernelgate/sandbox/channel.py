"""Messages between the judge and a sandbox: JSON, followed by the raw bytes of its arrays. Never pickles."""

import json
import math
import socket
import struct
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from pydantic import BaseModel

MAX_JSON_BYTES = 32 * 2**20
_LENGTH = struct.Struct("<I")
_NUMPY_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_OTHER_TYPES = "bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz"

# By the name that torch and numpy share.
DTYPES = {name: np.dtype(name) for name in _NUMPY_TYPES.split()} | {
    name: np.dtype(getattr(ml_dtypes, name)) for name in _OTHER_TYPES.split()
}


class ChannelClosedError(Exception):
    pass


class GarbledMessageError(Exception):
    pass


def raw_bytes(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


class Channel:
    """`wait(writing)` is called when a non-blocking socket is not ready, and may raise to give up."""

    def __init__(self, link: socket.socket, max_bytes: int, wait: Callable[[bool], None] = lambda _: None) -> None:
        self._link = link
        self._max_bytes = max_bytes
        self._wait = wait

    def send(self, message: dict[str, Any]) -> None:
        arrays: list[np.ndarray] = []

        def encode(value: object) -> object:
            if isinstance(value, np.ndarray):
                arrays.append(value)
                return {"$array": value.dtype.name, "shape": value.shape}
            if isinstance(value, BaseModel):
                return value.__dict__
            raise TypeError(f"a {type(value).__name__} cannot cross the channel")

        text = json.dumps(message, default=encode).encode()
        self._write(memoryview(_LENGTH.pack(len(text)) + text))
        for array in arrays:
            self._write(raw_bytes(array).data)

    def receive(self) -> dict[str, Any]:
        arrays: list[np.ndarray] = []
        room = self._max_bytes

        def decode(item: dict[str, Any]) -> object:
            nonlocal room
            if "$array" not in item:
                return item
            dtype, shape = DTYPES[item["$array"]], [int(size) for size in item["shape"]]
            room -= abs(math.prod(shape)) * dtype.itemsize
            if room < 0:
                raise GarbledMessageError(f"its tensors exceed {self._max_bytes // 2**20} MiB")
            arrays.append(np.empty(shape, dtype))
            return arrays[-1]

        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        if length > MAX_JSON_BYTES:
            raise GarbledMessageError("it is not a kernelgate message")
        try:
            message = dict(json.loads(self._read(length), object_hook=decode))
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
            raise GarbledMessageError("it is not a kernelgate message") from None
        for array in arrays:
            self._fill(raw_bytes(array).data)
        return message

    def _write(self, data: memoryview) -> None:
        while data.nbytes:
            try:
                data = data[self._link.send(data) :]
            except BlockingIOError:
                self._wait(True)
            except ConnectionError:
                raise ChannelClosedError from None

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        self._fill(memoryview(data))
        return data

    def _fill(self, target: memoryview) -> None:
        while target.nbytes:
            try:
                count = self._link.recv_into(target)
            except BlockingIOError:
                self._wait(False)
                continue
            except ConnectionError:
                count = 0
            if count == 0:
                raise ChannelClosedError
            target = target[count:]
