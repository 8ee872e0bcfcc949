"""What one call of uploaded code may spend in an interpreter, and what is seen of it."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import NoReturn

from torch import Tensor

from kernelgate.backends.base import Launch
from kernelgate.backends.samples import Sample
from kernelgate.model.codes import Reason
from kernelgate.model.kernels import CompiledKernel, heaviest
from kernelgate.protocol.faults import FaultError, FaultKind
from kernelgate.protocol.replies import Launches

CHECK_INTERVAL = 1000  # interpreted operations


class Stop(BaseException):
    """Unwinds a launch. Not an `Exception`, so that a submission's fallback does not hide the fault."""


@dataclass
class Watch:
    root: Path
    budget: int  # in interpreted operations, not seconds, so that a seed replays on a slower machine
    turn: int = 0
    on_progress: Callable[[], None] = lambda: None
    doing: str = "the point"
    work: int = 0
    checkpoint: int = 0
    fault: FaultError | None = None
    extents: dict[int, range] = field(default_factory=dict)  # the bytes of each guarded buffer that hold its tensor
    tuned: set[object] = field(default_factory=set)
    variants: set[str] = field(default_factory=set)
    block_sizes: set[int] = field(default_factory=set)
    configs: int = 0
    narrow_offsets: dict[str, float] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)
    specialised: set[str] = field(default_factory=set)
    kernels: list[CompiledKernel] = field(default_factory=list)  # one for each launch on the emulator
    in_triton: bool = False
    may_sample: bool = False  # the blocks of a launch that is too long
    sample: Sample | None = None

    def here(self) -> tuple[str | None, int | None]:
        """The innermost line of uploaded code on the stack."""
        frame: FrameType | None = sys._getframe()
        prefix = f"{self.root}/"
        while frame is not None and not frame.f_code.co_filename.startswith(prefix):
            frame = frame.f_back
        return (frame.f_code.co_filename.removeprefix(prefix), frame.f_lineno) if frame else (None, None)

    def fault_here(self, kind: FaultKind, message: str) -> FaultError:
        return FaultError(kind, message, *self.here())

    def stop(self, fault: FaultError) -> NoReturn:
        self.fault = self.fault or fault
        raise Stop(str(fault))

    def stop_if_over(self, work: float) -> None:
        if work > self.budget:
            self.stop(self.fault_here(Reason.TOO_LARGE, f"{self.doing} is too large to run without a GPU"))

    def check_in(self) -> None:
        self.stop_if_over(self.work)
        self.checkpoint = self.work + CHECK_INTERVAL
        self.on_progress()

    def skips_launch(self) -> bool:
        """After a sample, it would read what was never computed."""
        if self.sample is not None:
            self.sample.is_spoilt = True
        return self.sample is not None

    def extent_of(self, tensor: Tensor) -> range:
        """A view may rightly reach all of its storage, except for the guard bands around our inputs."""
        storage = tensor.untyped_storage()
        extent = self.extents.get(storage.data_ptr(), range(storage.nbytes()))
        return range(storage.data_ptr() + extent.start, storage.data_ptr() + extent.stop)

    def note(self, launch: Launch) -> None:
        dtypes = [str(value.dtype) for value in launch.arguments.values() if hasattr(value, "data_ptr")]
        self.variants.add(f"{launch.kernel}({', '.join(dtypes)})")
        numbers = {name: n for name, n in launch.arguments.items() if type(n) is int and name not in launch.constants}
        for name, number in numbers.items():
            self.specialised.add(f"{launch.kernel} {name}{'=1' if number == 1 else '%16' if number % 16 else '/16'}")
        self.block_sizes.update(size for size in launch.constants.values() if type(size) is int and 2 <= size <= 2**20)

    def summary(self) -> Launches:
        return Launches(
            variants=sorted(self.variants),
            block_sizes=sorted(self.block_sizes),
            configs=self.configs,
            narrow_offsets=self.narrow_offsets,
            notes=sorted(self.notes),
            specialised=sorted(self.specialised),
            kernels=heaviest(self.kernels),
            has_built_kernels=has_built_kernels,
            in_triton=self.in_triton,
        )


# Outside a watched call, as in a reference that itself launches Triton, nothing is limited.
current = UNWATCHED = Watch(Path("/nowhere"), sys.maxsize)
has_built_kernels = False  # in this process, with nvcc


@contextlib.contextmanager
def watching(watch: Watch) -> Iterator[None]:
    global current
    before, current = current, watch
    try:
        yield
    finally:
        current = before
        if watch.fault is not None:
            raise watch.fault
