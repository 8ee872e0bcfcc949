"""The calls to CUDA's driver that torch does not wrap.

Memory is shared through the driver's file descriptors, and not torch's own IPC. That would hand over a whole block of
its caching allocator, with whatever results lie in it, and needs processes that can see one another.
"""

import ctypes
import weakref
from typing import Any

from kernelgate.protocol.handles import Buffer

_PINNED = _FILE_DESCRIPTOR = _ON_A_DEVICE = 1
_OUT_OF_MEMORY, _READ_AND_WRITE = 2, 3
_Address = _Size = _Allocation = ctypes.c_uint64
_NO_FLAGS = ctypes.c_uint64(0)


class _Location(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("id", ctypes.c_int))


class _Properties(ctypes.Structure):
    _fields_ = (
        *(("type", ctypes.c_int), ("handle_types", ctypes.c_int), ("location", _Location)),
        *(("windows_metadata", ctypes.c_void_p), ("flags", ctypes.c_uint64)),
    )


class _Access(ctypes.Structure):
    _fields_ = (("location", _Location), ("flags", ctypes.c_int))


class DriverError(Exception):
    pass


class Mapping:
    """Bytes on the GPU, in the form that `torch.as_tensor` takes. They stay mapped while a tensor holds this."""

    def __init__(self, address: int, nbytes: int) -> None:
        self.__cuda_array_interface__ = {"shape": (nbytes,), "typestr": "|u1", "data": (address, False), "version": 2}


class Driver:
    def __init__(self, device: int, library: str = "libcuda.so.1") -> None:
        self._library = ctypes.CDLL(library)
        self._location = _Location(_ON_A_DEVICE, device)

    def allocate(self, nbytes: int) -> Buffer:
        """Raises `MemoryError` when the card is full."""
        properties = ctypes.byref(_Properties(_PINNED, _FILE_DESCRIPTOR, self._location))
        unit, allocation, fd = _Size(), _Allocation(), ctypes.c_int()
        self._call("cuMemGetAllocationGranularity", ctypes.byref(unit), properties, 0)
        nbytes = -(-nbytes // unit.value) * unit.value
        self._call("cuMemCreate", ctypes.byref(allocation), _Size(nbytes), properties, _NO_FLAGS)
        try:
            self._call("cuMemExportToShareableHandle", ctypes.byref(fd), allocation, _FILE_DESCRIPTOR, _NO_FLAGS)
        finally:
            self._library.cuMemRelease(allocation)  # the descriptor keeps the memory
        return Buffer(fd.value, nbytes, on_device=True)

    def map(self, buffer: Buffer) -> Mapping:
        allocation, address, size = _Allocation(), _Address(), _Size(buffer.nbytes)
        fd = ctypes.c_void_p(buffer.fd)
        self._call("cuMemImportFromShareableHandle", ctypes.byref(allocation), fd, _FILE_DESCRIPTOR)
        try:
            self._call("cuMemAddressReserve", ctypes.byref(address), size, _Size(0), _Address(0), _NO_FLAGS)
            mapping = Mapping(address.value, buffer.nbytes)
            weakref.finalize(mapping, self._unmap, address, size)
            self._call("cuMemMap", address, size, _Size(0), allocation, _NO_FLAGS)
        finally:
            self._library.cuMemRelease(allocation)  # the mapping keeps the memory
        self._call("cuMemSetAccess", address, size, ctypes.byref(_Access(self._location, _READ_AND_WRITE)), _Size(1))
        return mapping

    def release_pinned_lines(self) -> None:
        """Of the L2 cache. Cards that cannot pin any refuse the call."""
        self._library.cuCtxResetPersistingL2Cache()

    def _unmap(self, address: ctypes.c_uint64, size: ctypes.c_uint64) -> None:
        self._library.cuCtxSynchronize()  # kernels that read it may still be queued
        self._library.cuMemUnmap(address, size)
        self._library.cuMemAddressFree(address, size)

    def _call(self, name: str, *arguments: Any) -> None:
        if (status := getattr(self._library, name)(*arguments)) == _OUT_OF_MEMORY:
            raise MemoryError("the GPU is out of memory")
        if status:
            raise DriverError(f"{name} failed with CUDA error {status}")
