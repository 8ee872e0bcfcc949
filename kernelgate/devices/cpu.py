"""The CPU."""

import ctypes
import itertools
import mmap
import platform
import re
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from kernelgate.devices.base import Device
from kernelgate.devices.clock import Clock
from kernelgate.devices.profiler import Trace
from kernelgate.protocol.handles import Handle, Values
from kernelgate.protocol.machine import Hardware

_OWN_MAPPING_BYTES = 32 * 2**20  # from here, malloc gives an allocation back to the system when it is freed
_HUGE_PAGE = 2**21


class Cpu(Device):
    name, is_gpu = "cpu", False
    piece_elements = 2**16  # a few of these fit the L2 cache
    slab_elements = 2**20
    last_cache_bytes = 2**26

    @classmethod
    def describe(cls) -> Hardware:
        info = Path("/proc/cpuinfo")
        found = re.search(r"model name\s*:\s*(.+)", info.read_text()) if info.exists() else None
        return Hardware(device="cpu", model=found[1] if found else f"cpu {platform.machine()}", device_id="cpu")

    def clock(self, *, traced: bool) -> Clock:
        return Clock()

    def peak_bytes(self, call: Callable[[], object]) -> int:
        trace = Trace(profile_memory=True)
        try:
            call()
        finally:
            events = trace.end()
        changes = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
        return max(itertools.accumulate((size for _, size in changes), initial=0))

    def storage(self, nbytes: int) -> torch.UntypedStorage:
        """Large ones get huge pages, without which filling them is mostly page faults."""
        storage = super().storage(nbytes)
        if nbytes >= _OWN_MAPPING_BYTES:
            start = -(-storage.data_ptr() // _HUGE_PAGE) * _HUGE_PAGE
            length = (storage.data_ptr() + nbytes - start) // _HUGE_PAGE * _HUGE_PAGE
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
        return storage

    def borrow(self, values: Values) -> Tensor | None:
        return self.open(values) if isinstance(values, Handle) else None
