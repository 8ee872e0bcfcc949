"""Triton's driver, and the kernels that it would load, on the stand-in for a GPU."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver as nvidia

from kernelgate.devices.stand_in import sight, streams, tensors


class _Partial:
    called: str

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        sight.refuse(f"{self.called}.{name}")


class _Utilities(_Partial):
    called = "triton.runtime.driver.active.utils"

    def get_device_properties(self, device: int) -> dict[str, int]:
        card = sight.now.card
        return {
            "max_shared_mem": card.shared_memory_per_block_optin,
            "max_num_regs": card.regs_per_multiprocessor,
            "multiprocessor_count": card.multi_processor_count,
            "warpSize": card.warp_size,
            "sm_clock_rate": card.clock_rate,
            "mem_clock_rate": card.memory_clock_rate,
            "mem_bus_width": card.memory_bus_width,
        }


class Driver(_Partial):
    called, utils = "triton.runtime.driver.active", _Utilities()
    other_arch = 0  # for which to compile; it is also the device's number, by which Triton keeps its kernels apart

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self.other_arch or sight.now.card.arch, sight.now.card.warp_size)

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return sight.now.card.major, sight.now.card.minor

    def get_active_torch_device(self) -> torch.device:
        return tensors.CARD

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Any:
        return triton.testing.do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        pass

    def get_current_device(self) -> int:
        return self.other_arch

    def get_current_stream(self, device: object = None) -> int:
        return streams.order.current.cuda_stream

    def is_active(self) -> bool:
        return True

    def _nothing(self, *args: Any) -> None:
        pass

    set_current_device = clear_cache = _nothing


class Loaded(_Partial):
    """What a launch returns. Code reads its needs to choose a grid, so they are those of a small kernel."""

    called, n_regs, n_spills, n_max_threads = "CompiledKernel", 32, 0, 1024

    def __init__(self, name: str, options: dict[str, Any], launch: Callable[[Any, tuple[Any, ...]], object]) -> None:
        self.name, self._launch = name, launch
        settings = {"num_warps": 4, "num_stages": 3, "num_ctas": 1}
        self.metadata = SimpleNamespace(name=name, shared=1024, **{k: options.get(k, v) for k, v in settings.items()})

    def _init_handles(self) -> None:
        pass

    def __getitem__(self, grid: Any) -> Callable[..., object]:
        return lambda *args, stream=None: self._launch(grid, args)


def install() -> None:
    triton.runtime.driver.set_active(Driver())
    nvidia.libcuda_dirs = list  # libraries call it to see whether the driver is installed
