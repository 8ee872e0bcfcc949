"""Moving values between torch tensors and the numpy arrays that cross the channel."""

import numpy as np
import torch

from kernelgate.sandbox.channel import DTYPES, raw_bytes


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """A tensor on the array's own memory."""
    dtype = getattr(torch, array.dtype.name)
    if array.size == 0:
        return torch.empty(array.shape, dtype=dtype)
    return torch.from_numpy(raw_bytes(array)).view(dtype).view(array.shape)


def to_array(tensor: torch.Tensor) -> np.ndarray:
    """A copy of the tensor's values as they are now."""
    array = np.empty(tuple(tensor.shape), DTYPES[dtype_name(tensor.dtype)])
    as_tensor(array).copy_(tensor.detach())
    return array


def unfit(tensor: torch.Tensor) -> str | None:
    """Why a tensor cannot cross the channel. A subclass could put off its work until it is read."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return f"is a {type(tensor).__name__}, not a plain torch.Tensor"
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        return "is a sparse, nested or meta tensor"
    if dtype_name(tensor.dtype) not in DTYPES:
        return f"has the unsupported dtype {dtype_name(tensor.dtype)}"
    return None


def same_bits(left: np.ndarray, right: np.ndarray) -> bool:
    return left.shape == right.shape and np.array_equal(raw_bytes(left), raw_bytes(right))
