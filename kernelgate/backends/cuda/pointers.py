"""Finding the memory that a kernel's raw pointers lead to."""

import ctypes
import gc
from collections.abc import Iterable

import numpy as np
import torch

from kernelgate.backends import watch
from kernelgate.devices.ptx.launch import Region
from kernelgate.devices.stand_in.tensors import is_host_storage

LARGEST_TABLE = 2**15  # bytes of memory that are searched for further pointers


class Pointers:
    def __init__(self, allocations: ctypes.CDLL) -> None:
        self._allocations = allocations
        self.variables: dict[int, Region] = {}  # in constant or global memory

    def _recorded(self, address: int) -> tuple[int, int] | None:
        for start, extent in watch.current.extents.items():
            if start <= address <= start + extent.stop + extent.start:
                return start + extent.start, len(extent)
        for each in self.variables.values():
            if each.start <= address < each.start + each.size:
                return each.start, each.size
        found = (ctypes.c_uint64 * 2)()
        self._allocations.kernelgate_allocation(ctypes.c_uint64(address), found)
        return (found[0], found[1]) if address <= found[0] + found[1] else None

    def extent(self, address: int) -> tuple[int, int] | None:
        """The start and size of the tensor that holds the address."""
        if found := self._recorded(address):
            return found
        # Made before the first extension was loaded, or by numpy.
        tensors = (each for each in gc.get_objects() if type(each) in (torch.Tensor, torch.nn.Parameter))
        storages = (each.untyped_storage() for each in tensors if torch._C._has_storage(each))
        extents = ((each.data_ptr(), each.nbytes()) for each in storages)
        return next(((start, size) for start, size in extents if start <= address < start + size), None)

    def regions(self, arguments: list[bytes], variables: Iterable[Region]) -> list[Region]:
        """Those that the arguments and variables point to, and those that pointers in these do."""
        found = {each.start: each for each in variables}
        for number, argument in enumerate(arguments, 1):
            for address in _addresses(argument):
                if (extent := self.extent(address)) and not is_host_storage(extent[0]):
                    found.setdefault(extent[0], Region(f"argument {number}", *extent))
        for table in (tables := list(found.values())):
            for address in _addresses(
                ctypes.string_at(table.start, table.size) if table.size <= LARGEST_TABLE else b""
            ):
                if (extent := self._recorded(address)) and extent[0] not in found:
                    found[extent[0]] = Region(f"a tensor that {table.name} points to", *extent)
                    tables.append(found[extent[0]])
        return list(found.values())


def _addresses(data: bytes) -> list[int]:
    words = np.frombuffer(data, np.uint64, len(data) // 8)
    return [*map(int, np.unique(words[(words >= 2**22) & (words < 2**48)]))]
