"""Functional collectives while a graph is captured. torch's own are C++, in which the recorder sees no step."""

from typing import Any

import torch
from torch import Tensor
from torch.distributed.distributed_c10d import _resolve_process_group


def perform(name: str, args: Any) -> Any:
    """As calls of the group, on tensors that are followed. NotImplemented for one that is not known here."""
    if name in ("wait_tensor", "_wrap_tensor_autograd"):
        return args[0]
    tensor, *settings, group = args
    group = group if isinstance(group, torch.distributed.ProcessGroup) else _resolve_process_group(group)
    result: Tensor
    match name:
        case "all_reduce":
            group.allreduce([result := tensor.clone(memory_format=torch.contiguous_format)], settings[0])
        case "all_gather_into_tensor":
            result = tensor.new_empty(settings[0] * len(tensor), *tensor.shape[1:])
            group.all_gather_single(result, tensor)
        case "reduce_scatter_tensor":
            result = tensor.new_empty(len(tensor) // settings[1], *tensor.shape[1:])
            group.reduce_scatter_single(result, tensor, settings[0])
        case "all_to_all_single":
            group.all_to_all_single(result := tensor.new_empty(sum(settings[0]), *tensor.shape[1:]), tensor, *settings)
        case "broadcast":
            options = torch.distributed.BroadcastOptions()
            options.rootRank = settings[0]
            group.broadcast([result := tensor.clone(memory_format=torch.contiguous_format)], options)
        case _:
            return NotImplemented
    return result
