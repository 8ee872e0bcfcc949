"""cuBLAS's matrix products, computed by torch. include/cublas_v2.h declares them."""

import ctypes
from typing import NamedTuple

import torch
from torch import Tensor

from kernelgate.backends import watch
from kernelgate.backends.base import Launch
from kernelgate.backends.cuda.pointers import Pointers
from kernelgate.model.codes import FindingKind, Reason

_INVALID_VALUE = 7
_DTYPES = {0: torch.float32, 1: torch.float64, 2: torch.float16, 14: torch.bfloat16}
_SCALARS = {1: torch.float64, 70: torch.float64, 2: torch.float16, 64: torch.float16}  # by the type of the computation
_OPERANDS = {74: torch.float16, 75: torch.bfloat16}  # to which a fast computation rounds float32
_FAST_TF32, _PEDANTIC, _TF32_MODE, _HALF_MODE = 77, 69, 3, 1


class _Matrix(NamedTuple):
    """Stored by columns."""

    address: int
    dtype: int
    lead: int
    step: int
    is_transposed: int


def _memory(address: int, count: int, dtype: torch.dtype) -> Tensor:
    return torch.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(address), dtype=dtype)


def _view(pointers: Pointers, name: str, matrix: _Matrix, batch: int, rows: int, columns: int) -> Tensor:
    strides = (matrix.lead, 1) if matrix.is_transposed else (1, matrix.lead)
    count = (batch - 1) * matrix.step + (rows - 1) * strides[0] + (columns - 1) * strides[1] + 1
    extent, dtype = pointers.extent(matrix.address), _DTYPES[matrix.dtype]
    if extent is None or matrix.address + count * dtype.itemsize > sum(extent):
        why = f"the matrix {name} that it gives cuBLAS spans {count} elements, which its tensor does not have"
        watch.current.stop(watch.current.fault_here(FindingKind.OUT_OF_BOUNDS, why))
    return _memory(matrix.address, count, dtype).as_strided((batch, rows, columns), (matrix.step, *strides))


def _rounded(operand: Tensor, mode: int, compute: int) -> Tensor:
    if operand.dtype != torch.float32 or compute == _PEDANTIC:
        return operand
    if compute in _OPERANDS or mode == _HALF_MODE:
        return operand.to(_OPERANDS.get(compute, torch.float16))
    if compute == _FAST_TF32 or mode == _TF32_MODE:
        return ((operand.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32)
    return operand


def multiply(pointers: Pointers, mode: int, compute: int, batch: int, m: int, n: int, k: int, *rest: int) -> int:
    """Returns a cublasStatus_t."""
    now, matrices = watch.current, [_Matrix(*rest[at : at + 5]) for at in (2, 7, 12)]
    shapes = [(m, k), (k, n), (m, n)]
    if any(each.dtype not in _DTYPES for each in matrices) or not k:
        now.stop(now.fault_here(Reason.NOT_EMULATED, "it gives cuBLAS integers, 8-bit floats or an inner size of 0"))
    if any(each.lead < shape[bool(each.is_transposed)] for each, shape in zip(matrices, shapes, strict=True)):
        return _INVALID_VALUE
    now.note(Launch("cuBLAS", None, {}, {}))
    if not (batch and m and n) or now.skips_launch():
        return 0
    a, b, c = (
        _view(pointers, name, each, batch, *shape) for name, each, shape in zip("ABC", matrices, shapes, strict=True)
    )
    alpha, beta = (_memory(address, 1, _SCALARS.get(compute, torch.float32)).item() for address in rest[:2])
    wide = torch.promote_types(c.dtype, torch.float32)
    with torch.autocast("cpu", enabled=False):
        product = alpha * (_rounded(a, mode, compute).to(wide) @ _rounded(b, mode, compute).to(wide))
    c.copy_(product + beta * c if beta else product)
    return 0
