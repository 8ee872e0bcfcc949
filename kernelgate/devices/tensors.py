"""Tensors as arrays, as pieces and as bits."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from kernelgate.aten.dtypes import dtype_name, torch_dtype
from kernelgate.protocol.calls import Window
from kernelgate.protocol.handles import DTYPES, raw_bytes

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_COMPARED_ELEMENTS = 2**24


def as_tensor(array: np.ndarray) -> Tensor:
    """A tensor on the array's own memory."""
    dtype = torch_dtype(array.dtype)
    if array.size == 0:
        return torch.empty(array.shape, dtype=dtype)
    return torch.from_numpy(raw_bytes(array)).view(dtype).view(array.shape)


def to_array(tensor: Tensor) -> np.ndarray:
    """A copy of the tensor's values as they are now."""
    array = np.empty(tuple(tensor.shape), DTYPES[dtype_name(tensor.dtype)])
    as_tensor(array).copy_(tensor.detach())
    return array


def unfit(tensor: Tensor) -> str | None:
    """Why a tensor cannot cross the channel. A subclass could put off its work until it is read."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return f"is a {type(tensor).__name__}, not a plain torch.Tensor"
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        return "is a sparse, nested or meta tensor"
    if dtype_name(tensor.dtype) not in DTYPES:
        return f"has the unsupported dtype {dtype_name(tensor.dtype)}"
    return None


def pieces(tensor: Tensor, most_elements: int) -> Iterator[Tensor]:
    """Views that cover the tensor in row-major order. They hold whole rows, unless one row is too long."""
    if tensor.numel() <= most_elements:
        yield tensor
    elif (row := tensor[0].numel()) <= most_elements:
        yield from tensor.split(most_elements // row)
    else:
        for part in tensor:
            yield from pieces(part, most_elements)


def narrowed(tensor: Tensor, window: Window | None) -> Tensor:
    return tensor.narrow(window.dim, window.start, window.stop - window.start) if window else tensor


def as_integers(tensor: Tensor) -> Tensor:
    """The bits, flat. Elements of more than 8 bytes become two."""
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous().view(-1)
    return flat.as_strided(flat.shape, (1,)).view(_INTEGERS[min(flat.element_size(), 8)])


def same_bits(left: Tensor, right: Tensor) -> bool:
    if (left.shape, left.dtype) != (right.shape, right.dtype):
        return False
    pairs = zip(pieces(left, _COMPARED_ELEMENTS), pieces(right, _COMPARED_ELEMENTS), strict=True)
    return all(torch.equal(as_integers(ours), as_integers(theirs.to(ours.device))) for ours, theirs in pairs)
