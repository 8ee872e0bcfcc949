"""What code registers or switches on for CUDA applies to the CPU, where its tensors really are."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.library import Library

from kernelgate.devices.stand_in import sight

_REGISTRARS = ("torch.library", "torch._library.custom_ops", "torch._custom_op")
_for_the_card: set[tuple[str, str]] = set()  # operators and keys


def _is_registered_from_outside() -> bool:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(_REGISTRARS):
        frame = frame.f_back
    return frame is not None and sight.is_outside(frame.f_globals)


def _redirect_registrations() -> None:
    stock = Library.impl

    def impl(self: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        key = dispatch_key or self.dispatch_key
        if not key.endswith(("CUDA", "CPU")) or not _is_registered_from_outside():
            return stock(self, op_name, fn, dispatch_key, **options)
        name = op_name if isinstance(op_name, str) else op_name.name()
        slot = f"{self.ns}::{name.rpartition('::')[2]}", key.replace("CUDA", "CPU")
        if key.endswith("CUDA") and self.ns == "aten":
            sight.refuse(f"way to replace PyTorch's own {name}")
        if key.endswith("CUDA") or slot not in _for_the_card:
            stock(self, op_name, fn, slot[1], **options | {"allow_override": True})
        _for_the_card.update([slot] if key.endswith("CUDA") else [])
        return None

    Library.impl = impl  # type: ignore[method-assign]


def _for_the_cpu(stock: Callable[..., Any]) -> Callable[..., Any]:
    def decorator(*args: Any, device_type: str, **options: Any) -> Any:
        return stock(*args, device_type="cpu" if device_type == "cuda" else device_type, **options)

    return decorator


def _redirect_autocast() -> None:
    stock_start, is_enabled, dtype_of = torch.autocast.__init__, torch.is_autocast_enabled, torch.get_autocast_dtype

    def cards_dtype() -> torch.dtype:
        return dtype_of("cpu") if is_enabled("cpu") else torch.float16

    def start(self: Any, device_type: str, dtype: Any = None, *args: Any, **options: Any) -> None:
        if device_type == "cuda":
            device_type, dtype = "cpu", dtype or cards_dtype()
        stock_start(self, device_type, dtype, *args, **options)

    sight.replace(torch.autocast, "__init__", start)
    for name in ("custom_fwd", "custom_bwd"):
        sight.replace(torch.amp, name, _for_the_cpu(getattr(torch.amp, name)))
    sight.answer(
        torch, "is_autocast_enabled", lambda device_type="cuda": is_enabled(device_type.replace("cuda", "cpu"))
    )
    sight.answer(torch, "get_autocast_gpu_dtype", cards_dtype)
    sight.answer(
        torch,
        "get_autocast_dtype",
        lambda device_type: cards_dtype() if device_type == "cuda" else dtype_of(device_type),
    )


def _counting_integers(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Only a GPU's `histc` takes integers. Mixtures of experts count their tokens with it."""

    def histc(input: torch.Tensor, *args: Any, **options: Any) -> Any:
        return stock(input if input.is_floating_point() else input.double(), *args, **options).to(input.dtype)

    return histc


def install() -> None:
    for owner in (torch, torch.Tensor):
        sight.answer(owner, "histc", _counting_integers(owner.histc))
    _redirect_registrations()
    _redirect_autocast()
