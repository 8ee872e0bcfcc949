"""What `torch.cuda` and `torch.accelerator` answer. A function of theirs that is not listed here is refused by name."""

import contextlib
import functools
import inspect
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
import torch.utils._triton

from kernelgate.devices.stand_in import sight, streams
from kernelgate.devices.stand_in.sight import now
from kernelgate.devices.stand_in.streams import order
from kernelgate.devices.stand_in.tensors import CARD

CUDA_VERSION = "13.0"
_CONSTANTS: dict[str, object] = {
    **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported", "is_tf32_supported"), True),
    **dict.fromkeys(("is_current_stream_capturing", "can_device_access_peer"), False),
    **dict.fromkeys(("current_device", "current_device_idx", "current_device_index", "get_sync_debug_mode"), 0),
    **dict.fromkeys(("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved"), 0),
    **dict.fromkeys(("init", "empty_cache", "ipc_collect", "reset_peak_memory_stats", "reset_max_memory_allocated")),
    **dict.fromkeys(("set_device", "set_device_idx", "set_device_index", "set_sync_debug_mode", "_sleep")),
    **dict.fromkeys(("_exchange_device", "_maybe_exchange_device"), 0),
    "device_count": 1,
    "get_allocator_backend": "native",
    "current_accelerator": torch.device("cuda"),
}
_ANSWERS: dict[str, Callable[..., Any]] = {
    "get_device_properties": lambda device=None: now.card,
    "get_device_name": lambda device=None: now.card.name,
    "get_arch_list": lambda: [f"sm_{now.card.arch}"],
    "mem_get_info": lambda device=None: (now.card.total_memory, now.card.total_memory),
    "get_memory_info": lambda device=None: (now.card.total_memory, now.card.total_memory),
    "current_stream": lambda device=None: order.current,
    "default_stream": lambda device=None: order.default,
    "stream": lambda stream: stream or contextlib.nullcontext(),
    "set_stream": streams.set_stream,
    "synchronize": streams.synchronize,
    # Random numbers for the card are drawn by the host's generator.
    "manual_seed": lambda seed: torch.default_generator.manual_seed(seed),
    "manual_seed_all": lambda seed: torch.default_generator.manual_seed(seed),
    "initial_seed": lambda: torch.initial_seed(),
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
}
_NEED_HARDWARE = ("CUDAGraph", "graph", "MemPool", "ExternalStream", "GreenContext", "CUDAPluggableAllocator")


class _OnTheCard(contextlib.nullcontext[None]):
    def __init__(self, device: object) -> None:
        super().__init__()
        self.idx = 0


class _Version(ModuleType):
    @property
    def cuda(self) -> str | None:
        truth: str | None = vars(self)["cuda"]
        return truth or CUDA_VERSION if sight.is_seen() else truth


def _constant(value: object) -> Callable[..., object]:
    return lambda *args, **kwargs: value


def _refusal(name: str, *args: Any, **kwargs: Any) -> None:
    sight.refuse(name)


def _start_cuda() -> None:
    """All that needs a real card comes here in the end."""
    if any("/torch/_inductor/" in frame.filename for frame in traceback.extract_stack(limit=6)):
        raise RuntimeError("there is no CUDA device")  # it asks for its caches' keys, and does without
    sight.refuse("way to put tensors on the card by this call")


def install() -> None:
    answers = _ANSWERS | {name: _constant(value) for name, value in _CONSTANTS.items()}
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.accelerator):
        for name in {*module.__all__, *answers}:
            if inspect.isroutine(getattr(module, name, None)):
                sight.answer(
                    module, name, answers.get(name) or functools.partial(_refusal, f"{module.__name__}.{name}")
                )
    sight.answer(torch.cuda, "get_device_capability", lambda device=None: (now.card.major, now.card.minor))
    sight.answer(torch, "get_device_module", lambda device=None: getattr(torch, torch.device(device or CARD).type))
    sight.answer(torch._C, "_cuda_getCurrentRawStream", _constant(0))
    sight.answer(torch.backends.cuda, "is_built", _constant(True))
    sight.answer(torch.utils._triton, "has_triton", lambda *args, **kwargs: torch.utils._triton.has_triton_package())
    for name in (
        "has_triton_tma_device",
        "has_triton_stable_tma_api",
        "has_triton_tensor_descriptor_host_tma",
        "has_triton_tma",
    ):
        sight.answer(torch.utils._triton, name, lambda: now.card.major >= 9)
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        sight.replace(torch.cuda.nvtx, name, _constant(0))
    for name in (name for name in _NEED_HARDWARE if hasattr(torch.cuda, name)):
        getattr(torch.cuda, name).__new__ = functools.partial(_refusal, f"torch.cuda.{name}")
    sight.replace(torch.cuda, "_lazy_init", _start_cuda)
    vars(torch.cuda).update(Stream=streams.Stream, Event=streams.Event, default_generators=(torch.default_generator,))
    vars(torch.cuda).update(device=_OnTheCard, device_of=_OnTheCard, _DeviceGuard=_OnTheCard)
    vars(torch.accelerator).update(device_index=_OnTheCard)
    torch.version.__class__ = _Version
