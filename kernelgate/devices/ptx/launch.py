"""One launch, and one run of it on the machine."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from kernelgate.devices.ptx.context import DYNAMIC_SHARED, PARAMETERS
from kernelgate.devices.ptx.machine import Event, Luck, Setup, Tally
from kernelgate.devices.ptx.program import Program, aligned_zeros
from kernelgate.devices.ptx.steps import Late

Sizes = tuple[int, int, int]
_WORK_BETWEEN_SIGNS = 2**26  # about half a second


@dataclass(frozen=True)
class Region:
    """Global memory that a launch may touch."""

    name: str
    start: int
    size: int
    element_bytes: int = 0  # if it is known


@dataclass
class Launch:
    program: Program
    name: str
    grid: Sizes
    block: Sizes
    shared_bytes: int  # dynamic
    arguments: Sequence[bytes]
    regions: list[Region]

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def shared(self) -> dict[str, range]:
        start = self.program.dynamic_shared
        return self.program.shared | {DYNAMIC_SHARED.name: range(start, start + self.shared_bytes)}


class Run:
    """Its blocks are numbered with x running fastest. Close it."""

    def __init__(self, launch: Launch, luck: Luck) -> None:
        program, self._calls, self.luck = launch.program, launch.program.machine.calls, luck
        self._parameters = aligned_zeros(program.parameters[-1].stop if program.parameters else 0)
        for place, argument in zip(program.parameters, launch.arguments, strict=True):
            self._parameters[place.start : place.stop] = np.frombuffer(argument, np.uint8)
        constants = program.constants.copy()
        given = {DYNAMIC_SHARED: program.dynamic_shared, PARAMETERS: self._parameters.ctypes.data}
        given[Late("%dynamic_smem_size")] = launch.shared_bytes
        for name, sizes in (("ntid", launch.block), ("nctaid", launch.grid)):
            given |= {Late(f"%{name}.{axis}"): size for axis, size in zip("xyz", sizes, strict=True)}
        for late, row in program.late.items():
            data = self._parameters[late.offset :][: late.size].tobytes()
            constants[row] = given.get(late, int.from_bytes(data, "little", signed=late.is_signed) % 2**64)
        spans = [*((each.start, each.size) for each in launch.regions), (given[PARAMETERS], len(self._parameters))]
        shared = [(array.start, len(array)) for array in launch.shared.values()]
        self._arrays = program.steps, program.lists, constants, np.array(spans, np.uint64), np.array(shared, np.uint64)
        setup = Setup(
            *(array.ctypes.data for array in self._arrays),
            *(len(program.steps), len(constants), program.slot_count, len(spans), len(shared), program.local_bytes),
            *(launch.grid, launch.block, *program.grains, not program.is_ordered, program.is_cuda),
        )
        self._handle: int | None = self._calls.kg_open(setup, luck)
        self.tally, self.blocks_run = Tally(), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, blocks: Sequence[int], threads: int, budget: int, on_progress: Callable[[], None]) -> None:
        """Until there is a fault, which may be that all of this run's work exceeds the budget."""
        while len(blocks) and not self.tally.fault.kind:
            count = max(threads, _WORK_BETWEEN_SIGNS * self.blocks_run // max(1, self.tally.work))
            part, blocks = blocks[:count], blocks[count:]
            numbers = np.arange(part.start, part.stop, part.step) if isinstance(part, range) else np.array(part)
            tally = self._calls.kg_run(self._handle, numbers.ctypes.data, len(numbers), threads, min(budget, 2**62))
            self.tally, self.blocks_run = Tally.from_buffer_copy(tally.contents), self.blocks_run + len(numbers)
            on_progress()

    @property
    def suspicions(self) -> list[Event]:
        return list(self.tally.suspicions[: self.tally.suspicion_count])

    def digest(self) -> int:
        return int(self._calls.kg_digest(self._handle))

    def stored(self, region: int, first: int, element_bytes: int, count: int) -> np.ndarray | None:
        """Which of some elements hold a value that no other block adds to, if that can be told."""
        flags = np.zeros(count, bool)
        is_known = self._calls.kg_stored(self._handle, region, first, element_bytes, count, flags.ctypes.data)
        return flags if is_known else None

    def close(self, *, undo: bool = False) -> None:
        """Only a run with no `tally.unsaved` can be undone."""
        if self._handle is not None:
            self._calls.kg_close(self._handle, undo)
            self._handle = None
