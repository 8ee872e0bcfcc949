"""What can be judged of a call in which only a sample of one launch's blocks was run."""

import ctypes
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kernelgate.devices.ptx.launch import Launch, Region, Run


@dataclass(frozen=True)
class _Stored:
    region: Region
    grains: np.ndarray  # which were stored to
    values: np.ndarray  # of those, as the launch left them


def _grains(region: Region, size: int) -> np.ndarray:
    memory = (ctypes.c_char * (region.size // size * size)).from_address(region.start)
    return np.frombuffer(memoryview(memory), f"V{size}")


class Sample:
    def __init__(self, launch: Launch, run: Run) -> None:
        self.description = f"all but {run.blocks_run} of the {launch.blocks} programs of {launch.name}"
        self.is_spoilt = False  # by a later launch that was left out
        self._grain, self._stored = 2 ** launch.program.grains[0], list[_Stored]()
        for at, region in enumerate(launch.regions):
            flags = run.stored(at, region.start, self._grain, region.size // self._grain)
            if flags is not None and region.start % self._grain == 0:
                self._stored.append(_Stored(region, flags, _grains(region, self._grain)[flags]))

    def known(self, result: Tensor) -> Tensor | None:
        """The elements that the sample wrote, if the result is memory that it wrote and nothing has changed since."""
        storage, size = result.untyped_storage(), result.element_size()
        held = range(storage.data_ptr(), storage.data_ptr() + storage.nbytes() + 1)
        for each in () if self.is_spoilt or size > self._grain else self._stored:
            start, end = each.region.start, each.region.start + each.region.size
            is_inside = start in held and end in held and start <= result.data_ptr() < end
            if is_inside and np.array_equal(_grains(each.region, self._grain)[each.grains], each.values):
                flags = torch.zeros(storage.nbytes() // size, dtype=torch.bool)
                elements = torch.from_numpy(each.grains.repeat(self._grain // size))
                flags[(start - held.start) // size :][: len(elements)] = elements
                return flags.as_strided(result.shape, result.stride(), result.storage_offset())
        return None
