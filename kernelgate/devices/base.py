"""What every device does: it holds tensors, shares them with other processes, and has a clock and limits."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from kernelgate.aten.dtypes import dtype_name
from kernelgate.devices.clock import Clock
from kernelgate.devices.tensors import as_tensor, pieces, to_array
from kernelgate.model.report import Rule
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.handles import (
    ALIGNMENT,
    DTYPES,
    MOST_INLINE_BYTES,
    Buffer,
    Handle,
    Values,
    as_array,
    raw_bytes,
)
from kernelgate.protocol.machine import Hardware

_WRITTEN_ELEMENTS = 2**22  # at a time, which bounds the copy that a strided tensor needs
Name = TypeVar("Name")


class Device(ABC):
    """`allocate` gives a buffer of so many bytes on the host. A sandbox has to ask the judge for it."""

    name: ClassVar[str]  # torch's, for where tensors really are
    is_gpu: ClassVar[bool]
    piece_elements: ClassVar[int]  # of a tensor that is compared or varied in one step
    slab_elements: ClassVar[int]  # of the largest tensor in a float64 replay of one slab
    last_cache_bytes: ClassVar[int]  # more than any cache holds

    def __init__(self, allocate: Callable[[int], Buffer] = Buffer.create) -> None:
        self._allocate = allocate

    @property
    def arch(self) -> int:
        """What to compile for, as 90 for `sm_90`."""
        return 0

    @classmethod
    @abstractmethod
    def describe(cls) -> Hardware | None:
        """None if there is none, and an exception if it does not work. It may leave the process unable to fork."""

    @abstractmethod
    def clock(self, *, traced: bool) -> Clock:
        """A traced clock leaves out the time that launching takes, and is dearer to start."""

    @abstractmethod
    def peak_bytes(self, call: Callable[[], object]) -> int:
        """The most that torch's allocator holds during the call, beyond what it held before."""

    @property
    def pretends_to_be(self) -> str | None:
        """The card that uploaded code sees in place of this device."""
        return None

    def stop_pretending(self) -> None:  # noqa: B027
        """From here on, uploaded code sees this device as it is."""

    def adopt(self, module: torch.nn.Module) -> torch.nn.Module:
        return module.to(self.name)

    def shortfall(self, root: Path) -> FaultError | None:
        """After uploaded code has run: what it asked for, and only the card itself could have done."""
        return None

    def start(self, threads: int) -> None:
        torch.set_num_threads(threads)

    def follow(self, rule: Rule) -> None:  # noqa: B027 (a CPU has no such switches)
        """Let libraries use the shortcuts that the rule allows, and no others."""

    def seed(self, value: int) -> None:
        """`torch.manual_seed` formats a stack trace for each kind of device that is absent."""
        torch.default_generator.manual_seed(value)

    def random_state(self) -> bytes:
        return torch.get_rng_state().numpy().tobytes()

    def synchronize(self) -> None:  # noqa: B027
        """Wait for all work, on every stream."""

    def fault(self) -> str | None:
        """The error after which this process can no longer use the device, if it has met one."""
        return None

    def release_memory(self) -> None:  # noqa: B027
        """Hand freed memory back, for the job's other processes."""

    def storage(self, nbytes: int) -> torch.UntypedStorage:
        return torch.UntypedStorage(nbytes, device=self.name)

    def empty(self, elements: int, dtype: torch.dtype) -> Tensor:
        """Never filled, even while empty tensors are poisoned."""
        return torch.empty(0, dtype=dtype, device=self.name).set_(self.storage(elements * dtype.itemsize))

    def share(self, tensors: Mapping[Name, Tensor], *, on_host: bool = False) -> dict[Name, Values]:
        """Copies of the tensors as they are now, which a message can carry. Their buffer holds nothing else."""
        sizes = {name: tensor.numel() * tensor.element_size() for name, tensor in tensors.items()}
        if sum(sizes.values()) <= MOST_INLINE_BYTES:
            return {name: to_array(tensor) for name, tensor in tensors.items()}
        offsets, end = {}, 0
        for name in (name for name, size in sizes.items() if size >= ALIGNMENT):
            offsets[name], end = end, end + -(-sizes[name] // ALIGNMENT) * ALIGNMENT
        fill = self._on_host if on_host else self._filled
        buffer = fill({offset: tensors[name].detach() for name, offset in offsets.items()}, end) if end else None
        return {
            name: Handle(buffer, offsets[name], DTYPES[dtype_name(tensor.dtype)], tuple(tensor.shape))
            if buffer and name in offsets
            else to_array(tensor)
            for name, tensor in tensors.items()
        }

    def _filled(self, tensors: dict[int, Tensor], nbytes: int) -> Buffer:
        """A buffer that holds each of the tensors at its offset."""
        return self._on_host(tensors, nbytes)

    def _on_host(self, tensors: dict[int, Tensor], nbytes: int) -> Buffer:
        buffer = self._allocate(nbytes)
        for offset, tensor in tensors.items():
            for data in _bytes_in_order(tensor):
                while data.size:  # writing is faster than filling a mapping, which faults on every page
                    written = os.pwrite(buffer.fd, data.data, offset)
                    data, offset = data[written:], offset + written
        buffer.seal()
        return buffer

    def open(self, values: Values) -> Tensor:
        """For reading, wherever the values lie."""
        return as_tensor(as_array(values))

    def load(self, values: Values) -> Tensor:
        """For reading, on this device."""
        return self.open(values).to(self.name)

    def borrow(self, values: Values) -> Tensor | None:
        """A tensor that may be written to without anyone else seeing it, if that needs no copy."""
        return None


def _bytes_in_order(tensor: Tensor) -> Iterator[np.ndarray]:
    for piece in pieces(tensor, _WRITTEN_ELEMENTS):
        piece = piece.resolve_conj().resolve_neg().cpu().contiguous().view(-1)
        yield raw_bytes(piece.as_strided(piece.shape, (1,)).view(torch.uint8).numpy())


def poison_empty_tensors(on: bool) -> None:
    """Deterministic mode fills `torch.empty` with NaN, which exposes output that was never written."""
    if on != torch.are_deterministic_algorithms_enabled():
        warnings.filterwarnings("ignore", message=".*does not have a deterministic implementation.*")
        torch.use_deterministic_algorithms(on, warn_only=True)
