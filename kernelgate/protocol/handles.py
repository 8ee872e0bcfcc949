"""Tensors as they cross between processes: small ones as their bytes, and large ones as handles to shared memory.

The judge passes handles on without opening them.
"""

import fcntl
import math
import mmap
import os
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from pydantic import BaseModel

MOST_INLINE_BYTES = 4 * 2**20  # of the tensors that are shared together
ALIGNMENT = 2**16  # of a tensor in its buffer: a whole number of pages on every machine
BUFFER_NAME = "kernelgate-bytes-"  # followed by its size, which is how the keeper counts what a sandbox holds

_NUMPY_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_OTHER_TYPES = "bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"

# By the name that torch and numpy share.
DTYPES = {name: np.dtype(name) for name in _NUMPY_TYPES.split()} | {
    name: np.dtype(getattr(ml_dtypes, name)) for name in _OTHER_TYPES.split()
}
# numpy has no packed dtype. This one has a byte for each element too, and its arithmetic is never used.
DTYPES["float4_e2m1fn_x2"] = np.dtype(ml_dtypes.float4_e2m1fn)
_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def name_of_dtype(dtype: np.dtype) -> str:
    return _NAMES[dtype]


class Buffer:
    """Memory behind a file descriptor, which it owns. The memory lasts while any process holds one."""

    def __init__(self, fd: int, nbytes: int, on_device: bool = False) -> None:
        self.fd, self.nbytes, self.on_device = fd, nbytes, on_device
        weakref.finalize(self, os.close, fd)

    @classmethod
    def create(cls, nbytes: int) -> "Buffer":
        buffer = cls(os.memfd_create(f"{BUFFER_NAME}{nbytes}", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING), nbytes)
        os.ftruncate(buffer.fd, nbytes)
        fcntl.fcntl(buffer.fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_GROW | fcntl.F_SEAL_SHRINK)
        return buffer

    def seal(self) -> None:
        """From here on no process can change it, so any may be given it."""
        fcntl.fcntl(self.fd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)

    @property
    def is_sealed(self) -> bool:
        wanted = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK
        return fcntl.fcntl(self.fd, fcntl.F_GET_SEALS) & wanted == wanted and os.fstat(self.fd).st_size == self.nbytes


@dataclass(frozen=True, eq=False)
class Handle:
    """A contiguous tensor in a buffer. It describes itself as a numpy array does."""

    buffer: Buffer
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        is_inside = 0 <= self.offset <= self.buffer.nbytes - self.nbytes
        if min(self.shape, default=0) < 0 or self.offset % ALIGNMENT or not (self.size and is_inside):
            raise ValueError("the tensor does not lie in its buffer")

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> object:
        return {"type": "is-instance", "cls": cls}  # only the channel may make one from a message

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def mapped(self) -> np.ndarray:
        """For a buffer on the host. Writing to the array copies the page, and changes nothing for others."""
        pages = mmap.mmap(self.buffer.fd, self.nbytes, access=mmap.ACCESS_COPY, offset=self.offset)
        return np.frombuffer(pages, self.dtype).reshape(self.shape)


Values = np.ndarray | Handle


def as_array(values: Values) -> np.ndarray:
    return values.mapped() if isinstance(values, Handle) else values


def raw_bytes(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def values_in(message: object) -> Iterator[Values]:
    if isinstance(message, Values):
        yield message
    elif isinstance(message, BaseModel | dict | list):
        parts = vars(message) if isinstance(message, BaseModel) else message
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from values_in(part)


def with_values(message: Any, change: Callable[[Values], Values]) -> Any:
    if isinstance(message, BaseModel):
        return message.model_copy(update=with_values(vars(message), change))
    if isinstance(message, dict):
        return {key: with_values(part, change) for key, part in message.items()}
    if isinstance(message, list):
        return [with_values(part, change) for part in message]
    return change(message) if isinstance(message, Values) else message


def buffers_in(message: object) -> set[Buffer]:
    return {values.buffer for values in values_in(message) if isinstance(values, Handle)}
