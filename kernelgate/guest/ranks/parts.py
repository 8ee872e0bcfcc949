"""Tensors of which each rank holds a part. Without ranks, all of this leaves a tensor as it is."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from kernelgate.guest.ranks import link


def _is_sharded(value: object) -> bool:
    return link.current is not None and isinstance(value, torch.distributed.tensor.DTensor)


def whole(value: Any) -> Any:
    """Every rank has to call it, in the same order."""
    value = value.full_tensor() if _is_sharded(value) else value
    is_lazy = link.current and isinstance(value, torch.distributed._functional_collectives.AsyncCollectiveTensor)
    return value + 0 if is_lazy and value.requires_grad else value.wait() if is_lazy else value


def local(tensor: Any) -> Tensor:
    own: Tensor = tensor._local_tensor if _is_sharded(tensor) else tensor
    return own


def sharded_like(value: Tensor, own: Any) -> Tensor:
    """This rank's part of a tensor that all have whole."""
    if not _is_sharded(own):
        return value
    return torch.distributed.tensor.distribute_tensor(value, own.device_mesh, own.placements, src_data_rank=None)


def calling() -> contextlib.AbstractContextManager[None]:
    return link.current.calling() if link.current else contextlib.nullcontext()


def accumulated(outputs: list[Tensor], inputs: list[Tensor], upstream: list[Tensor]) -> list[Tensor | None]:
    """DDP and FSDP reduce gradients in hooks that only `backward()` runs."""
    for tensor in inputs:
        tensor.grad = None
    torch.autograd.backward(outputs, upstream)
    return [tensor.grad for tensor in inputs]
