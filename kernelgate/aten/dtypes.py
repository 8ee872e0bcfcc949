"""Names and kinds of dtypes."""

import functools

import numpy as np
import torch

from kernelgate.protocol.handles import name_of_dtype

PACKED = torch.float4_e2m1fn_x2


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@functools.cache
def is_inexact(dtype: torch.dtype) -> bool:
    """A power of two and a packed pair are codes: a neighbouring one is wrong, as a neighbouring integer is."""
    return (dtype.is_floating_point or dtype.is_complex) and dtype not in (torch.float8_e8m0fnu, PACKED)


def is_real(dtype: torch.dtype) -> bool:
    return is_inexact(dtype) and not dtype.is_complex


def torch_dtype(dtype: np.dtype) -> torch.dtype:
    found: torch.dtype = getattr(torch, name_of_dtype(dtype))
    return found
