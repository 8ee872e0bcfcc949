"""An NVIDIA GPU. Tests without one reach little of this file, so it is kept thin."""

import functools
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from kernelgate.aten.dtypes import torch_dtype
from kernelgate.devices.base import Device
from kernelgate.devices.clock import Clock
from kernelgate.devices.cuda_clocks import CuptiClock, EventClock, cupti_marker
from kernelgate.devices.cuda_driver import Driver, DriverError
from kernelgate.model.report import Rule
from kernelgate.protocol.handles import Buffer, Handle, Values
from kernelgate.protocol.machine import SIDE_SHARE, Hardware

LEAST_DEVICE_BYTES = 64 * 2**20  # smaller buffers lie on the host, where the judge can cache them
_SPARE_BYTES = 512 * 2**20  # that a process may keep, since allocating again after every small case is slow


class Cuda(Device):
    name, is_gpu = "cuda", True
    piece_elements = slab_elements = 2**24
    last_cache_bytes = 2**30

    @classmethod
    def describe(cls) -> Hardware | None:
        if not (any(Path("/dev").glob("nvidia[0-9]*")) or Path("/dev/dxg").exists() or torch.cuda.is_available()):
            return None
        torch.ones(2, device="cuda").sum().item()  # a driver or a card that is too old for this torch shows only here
        card = torch.cuda.get_device_properties(0)
        return Hardware(device="cuda", model=card.name, device_id=f"GPU-{card.uuid}", memory_mb=card.total_memory >> 20)

    def start(self, threads: int) -> None:
        super().start(threads)
        torch.cuda.set_per_process_memory_fraction(SIDE_SHARE)
        self.synchronize()  # makes torch's context this thread's, which the driver's calls need
        # On its own thread, a backward pass would escape the tracing of branches, and add a hand-over to every time.
        torch.autograd.set_multithreading_enabled(False)
        self.follow(Rule())

    def follow(self, rule: Rule) -> None:
        """By default cuDNN uses TF32, and cuBLAS adds partial sums in half precision."""
        matmul = torch.backends.cuda.matmul
        matmul.allow_tf32 = rule.precision != "full"
        torch.backends.cudnn.allow_tf32 = rule.precision != "full" or rule.tf32_convolutions
        matmul.allow_fp16_reduced_precision_reduction = rule.precision == "input"
        matmul.allow_bf16_reduced_precision_reduction = rule.precision == "input"

    def seed(self, value: int) -> None:
        super().seed(value)
        torch.cuda.manual_seed_all(value)

    def random_state(self) -> bytes:
        return super().random_state() + torch.cuda.get_rng_state().numpy().tobytes()

    @property
    def arch(self) -> int:
        major, minor = torch.cuda.get_device_capability()
        return 10 * major + minor

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def fault(self) -> str | None:
        try:
            self.synchronize()
        except RuntimeError as error:
            return str(error).splitlines()[0].removeprefix("CUDA error: ")
        return None

    def release_memory(self) -> None:
        if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > _SPARE_BYTES:
            torch.cuda.empty_cache()

    def clock(self, *, traced: bool) -> Clock:
        marker = cupti_marker() if traced else None
        return CuptiClock(self._flush_cache, marker) if marker else EventClock(self._flush_cache)

    def peak_bytes(self, call: Callable[[], object]) -> int:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before

    def open(self, values: Values) -> Tensor:
        if not (isinstance(values, Handle) and values.buffer.on_device):
            return super().open(values)
        return _part(self._map(values.buffer), values.offset, torch_dtype(values.dtype), values.shape)

    def _filled(self, tensors: dict[int, Tensor], nbytes: int) -> Buffer:
        if nbytes < LEAST_DEVICE_BYTES or not self._can_share:
            return self._on_host(tensors, nbytes)
        try:
            buffer = self._driver.allocate(nbytes)
        except MemoryError:
            self.release_memory()
            buffer = self._driver.allocate(nbytes)
        whole, end = self._map(buffer), 0
        for offset, tensor in tensors.items():
            whole[end:offset].zero_()  # the driver does not promise that new memory is blank
            _part(whole, offset, tensor.dtype, tuple(tensor.shape)).copy_(tensor)
            end = offset + tensor.numel() * tensor.element_size()
        whole[end:].zero_()
        self.synchronize()
        return buffer

    def _map(self, buffer: Buffer) -> Tensor:
        return torch.as_tensor(self._driver.map(buffer), device="cuda")

    @functools.cached_property
    def _driver(self) -> Driver:
        return Driver(torch.cuda.current_device())

    @functools.cached_property
    def _can_share(self) -> bool:
        """Some drivers and containers cannot export memory. Tensors then cross through the host's."""
        try:
            buffer = self._driver.allocate(1)
            self._map(buffer).fill_(7)
            return bool((self._map(buffer) == 7).all())
        except (DriverError, OSError, RuntimeError):
            return False

    def _flush_cache(self) -> None:
        self._driver.release_pinned_lines()  # they would outlast the flush
        self._cache_filler.zero_()

    @functools.cached_property
    def _cache_filler(self) -> Tensor:
        return self.empty(2 * torch.cuda.get_device_properties(0).L2_cache_size, torch.uint8)


def _part(whole: Tensor, offset: int, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    return whole[offset : offset + torch.Size(shape).numel() * dtype.itemsize].view(dtype).view(shape)
