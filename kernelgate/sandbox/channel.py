"""Messages between the judge and a sandbox. Never pickles.

A message is JSON, followed by the descriptors of the buffers that it names, and then the raw bytes of its arrays.
"""

import json
import math
import os
import socket
import struct
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from pydantic import BaseModel

from kernelgate.protocol.handles import DTYPES, Buffer, Handle, name_of_dtype, raw_bytes

MAX_JSON_BYTES = 32 * 2**20
MAX_BUFFERS = 256  # in one message
_HEADER = struct.Struct("<II")  # the bytes of JSON, and the number of buffers
_BUFFER = struct.Struct("<Q?")
_UNREADABLE = "it is not a kernelgate message"

Result = TypeVar("Result")


class ChannelClosedError(Exception):
    pass


class GarbledMessageError(Exception):
    pass


def _in_pairs(field: object) -> object:
    """JSON's keys are strings alone."""
    is_keyed = isinstance(field, dict) and isinstance(next(iter(field), None), tuple)
    return {"$pairs": list(cast(dict[Any, Any], field).items())} if is_keyed else field


class Channel:
    """`wait(writing)` is called when a non-blocking socket is not ready, and may raise to give up."""

    def __init__(self, link: socket.socket, max_bytes: int, wait: Callable[[bool], None] = lambda _: None) -> None:
        self._link = link
        self._max_bytes = max_bytes
        self._wait = wait

    def send(self, message: dict[str, Any]) -> None:
        arrays: list[np.ndarray] = []
        buffers: dict[Buffer, int] = {}

        def encode(value: object) -> object:
            if isinstance(value, np.ndarray):
                arrays.append(value)
                return {"$array": name_of_dtype(value.dtype), "shape": value.shape}
            if isinstance(value, Buffer):
                return {"$buffer": buffers.setdefault(value, len(buffers))}
            if isinstance(value, Handle):
                return {
                    "$handle": name_of_dtype(value.dtype),
                    "shape": value.shape,
                    "in": value.buffer,
                    "at": value.offset,
                }
            if isinstance(value, BaseModel):
                return {name: _in_pairs(field) for name, field in value.__dict__.items()}
            raise TypeError(f"a {type(value).__name__} cannot cross the channel")

        text = json.dumps(message, default=encode).encode()
        self._write(memoryview(_HEADER.pack(len(text), len(buffers)) + text))
        for buffer in buffers:
            self._send_buffer(buffer)
        for array in arrays:
            self._write(raw_bytes(array).data)

    def receive(self, *, sealed: bool = False) -> dict[str, Any]:
        """With `sealed`, buffers on the host that their sender could still change are refused."""
        arrays: list[np.ndarray] = []
        room = self._max_bytes

        def decode(item: dict[str, Any]) -> object:
            nonlocal room
            if "$buffer" in item:
                return buffers[item["$buffer"]]
            if "$pairs" in item:
                return {tuple(key): value for key, value in item["$pairs"]}
            if "$array" not in item and "$handle" not in item:
                return item
            shape = tuple(int(size) for size in item["shape"])
            if "$handle" in item:
                return Handle(item["in"], int(item["at"]), DTYPES[item["$handle"]], shape)
            room -= abs(math.prod(shape)) * DTYPES[item["$array"]].itemsize
            if room < 0:
                raise GarbledMessageError(f"its tensors exceed {self._max_bytes // 2**20} MiB")
            arrays.append(np.empty(shape, DTYPES[item["$array"]]))
            return arrays[-1]

        length, count = _HEADER.unpack(self._read(_HEADER.size))
        if length > MAX_JSON_BYTES or count > MAX_BUFFERS:
            raise GarbledMessageError(_UNREADABLE)
        text = self._read(length)
        buffers = [self._receive_buffer() for _ in range(count)]
        try:
            if sealed and not all(buffer.on_device or buffer.is_sealed for buffer in buffers):
                raise GarbledMessageError("its tensors could still be changed")
            message = dict(json.loads(text, object_hook=decode))
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, OSError):
            raise GarbledMessageError(_UNREADABLE) from None
        for array in arrays:
            self._fill(raw_bytes(array).data)
        return message

    def _send_buffer(self, buffer: Buffer) -> None:
        self._patiently(lambda: socket.send_fds(self._link, [b"."], [buffer.fd]), writing=True)
        self._write(memoryview(_BUFFER.pack(buffer.nbytes, buffer.on_device)))

    def _receive_buffer(self) -> Buffer:
        data, fds, _, _ = self._patiently(lambda: socket.recv_fds(self._link, 1, 1), writing=False)
        buffers = [Buffer(fd, 0) for fd in fds]  # at once, so that each is closed whatever follows
        if not data:
            raise ChannelClosedError
        if len(buffers) != 1:
            raise GarbledMessageError(_UNREADABLE)
        (buffer,) = buffers
        os.set_inheritable(buffer.fd, False)
        buffer.nbytes, buffer.on_device = _BUFFER.unpack(self._read(_BUFFER.size))
        return buffer

    def _write(self, data: memoryview) -> None:
        while data.nbytes:
            data = data[self._patiently(self._link.send, data, writing=True) :]

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        self._fill(memoryview(data))
        return data

    def _fill(self, target: memoryview) -> None:
        while target.nbytes:
            if (count := self._patiently(self._link.recv_into, target, writing=False)) == 0:
                raise ChannelClosedError
            target = target[count:]

    def _patiently(self, transfer: Callable[..., Result], *arguments: object, writing: bool) -> Result:
        while True:
            try:
                return transfer(*arguments)
            except BlockingIOError:
                self._wait(writing)
            except ConnectionError:
                raise ChannelClosedError from None
