"""Corrections to the interpreter's arithmetic, which holds bfloat16 and float8 as integers and computes on those."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, ReduceOps, ScanOps, TensorHandle

from kernelgate.backends import watch

_HELD_AS_BITS: dict[str, Any] = {
    "bf16": ml_dtypes.bfloat16,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
    "fp8e4b8": ml_dtypes.float8_e4m3fnuz,
    "fp8e5b16": ml_dtypes.float8_e5m2fnuz,
}
_NUMPY_TYPES: dict[str, np.dtype[Any]] = {}
_TF32_BITS = np.uint32(0xFFFFE000)
_stock_numpy_type = interpreter._get_np_dtype


def numpy_type(dtype: Any) -> np.dtype[Any]:
    """The stock function builds a dict of every type on each call."""
    name = dtype.scalar.name
    if name not in _NUMPY_TYPES:
        _NUMPY_TYPES[name] = _stock_numpy_type(dtype)
    return _NUMPY_TYPES[name]


def torch_name(dtype: Any) -> str:
    kind = _HELD_AS_BITS.get(dtype.scalar.name)
    return np.dtype(kind or numpy_type(dtype)).name


def values(handle: Any) -> np.ndarray:
    kind = _HELD_AS_BITS.get(handle.dtype.scalar.name)
    data: np.ndarray = handle.data
    if kind is None and handle.dtype.scalar.name == "fp8e4b15":
        raise NotImplementedError("float8e4b15")
    return data if kind is None else data.view(kind).astype(np.float32)


def rounded(data: Any, dtype: Any) -> Any:
    """To nearest even. Conversions to float8 saturate, as they do on a GPU."""
    dtype, data = dtype.scalar, np.asarray(data)
    kind = _HELD_AS_BITS.get(dtype.name)
    if kind is None:
        return TensorHandle(data.astype(numpy_type(dtype), copy=False), dtype)
    if dtype.primitive_bitwidth == 8:
        largest = float(ml_dtypes.finfo(kind).max)
        data = np.clip(data.astype(np.float32), -largest, largest)
    return TensorHandle(data.astype(np.float32).astype(kind).view(numpy_type(dtype)), dtype)


def _binary_op(self: Any, lhs: Any, rhs: Any, op: Callable[..., np.ndarray]) -> Any:
    result = op(values(lhs), values(rhs))
    # Stock comparisons keep their operands' type, which breaks a mask that is broadcast from a scalar.
    return TensorHandle(result, tl.int1) if result.dtype == bool else rounded(result, lhs.dtype)


def _convert(self: Any, source: Any, dtype: Any, rounding: Any = None) -> Any:
    exact = values(source)
    result = rounded(exact, dtype)
    if rounding == ir.ROUNDING_MODE.RTZ:
        bits = result.data.view(f"u{result.data.itemsize}")
        too_far = np.abs(values(result)) > np.abs(exact)
        result = TensorHandle((bits - too_far.astype(bits.dtype)).view(result.data.dtype), result.dtype)
    return result


def _fma(self: Any, x: Any, y: Any, z: Any) -> Any:
    return rounded(values(x).astype(np.float64) * values(y) + values(z), z.dtype)


def _dot(self: Any, a: Any, b: Any, accumulator: Any, precision: Any, max_imprecise: Any) -> Any:
    left, right, start = values(a), values(b), values(accumulator)
    if precision == ir.INPUT_PRECISION.TF32 and a.dtype.scalar == tl.float32:
        left, right = ((x.view(np.uint32) & _TF32_BITS).view(np.float32) for x in (left, right))
    wide = np.promote_types(start.dtype, np.float32) if start.dtype.kind == "f" else start.dtype
    watch.current.work += start.size * left.shape[-1] >> 18
    return rounded(np.matmul(left.astype(wide, copy=False), right.astype(wide, copy=False)) + start, accumulator.dtype)


def _is_narrow(dtype: Any) -> bool:
    return bool(dtype.is_floating() and dtype.primitive_bitwidth < 32)


def _as_tensor(data: Any, dtype: Any) -> Any:
    handle = rounded(np.atleast_1d(data), dtype)
    return tl.core.tensor(handle, tl.block_type(dtype, list(np.shape(data))) if np.ndim(data) else dtype)


def _sum(self: Any, tensor: Any) -> Any:
    """Narrow floats are added in a tree, each step rounded, as a GPU adds them."""
    data, axis = values(tensor.handle), self.axis
    if _is_narrow(tensor.dtype):
        for along in range(data.ndim) if axis is None else [axis]:
            while data.shape[along] > 1:
                data = values(rounded(np.add(*np.split(data, 2, along)), tensor.dtype))
    return _as_tensor(np.sum(data, axis=axis, keepdims=self.keep_dims), tensor.dtype)


def _min_max(self: Any, tensor: Any, val_reduce_op: Any, idx_reduce_op: Any = None) -> Any:
    data, where = values(tensor.handle), {"axis": self.axis, "keepdims": self.keep_dims}
    quiet = {np.nanmax: np.fmax.reduce, np.nanmin: np.fmin.reduce}.get(val_reduce_op, val_reduce_op)
    best = _as_tensor(quiet(data, **where), tensor.dtype)
    return (best, _as_tensor(idx_reduce_op(data, **where), tl.int32)) if idx_reduce_op else best


def _scan(combine: np.ufunc) -> Callable[[Any, Any], list[Any]]:
    def scan(self: Any, tensor: Any) -> list[Any]:
        data = np.moveaxis(values(tensor.handle), self.axis, 0).copy()
        if _is_narrow(tensor.dtype):
            for shift in (1 << level for level in range((len(data) - 1).bit_length())):
                data[shift:] = values(rounded(combine(data[shift:], data[:-shift]), tensor.dtype))
        else:
            data = combine.accumulate(data, axis=0)
        return [_as_tensor(np.moveaxis(data, 0, self.axis), tensor.dtype)]

    return scan


def install() -> None:
    interpreter._get_np_dtype = numpy_type
    builder = InterpreterBuilder
    builder.binary_op = _binary_op
    builder.unary_op = lambda self, x, op: rounded(op(values(x)), x.dtype)
    builder.cast_impl = builder.create_fp_to_fp = _convert
    builder.create_fneg = lambda self, x: rounded(-values(x), x.dtype)
    builder.create_erf = lambda self, x: rounded(torch.tensor(values(x)).double().erf().numpy(), x.dtype)
    builder.create_clampf = lambda self, x, low, high, _: rounded(
        np.clip(values(x), values(low), values(high)), x.dtype
    )
    # These two ignore a NaN operand on a GPU.
    builder.create_minnumf = lambda self, lhs, rhs: self.binary_op(lhs, rhs, np.fmin)
    builder.create_maxnumf = lambda self, lhs, rhs: self.binary_op(lhs, rhs, np.fmax)
    builder.create_fma = _fma
    builder.create_dot = _dot
    builder.get_bf16 = lambda self, value: rounded([value], tl.bfloat16)
    ReduceOps.sum, ReduceOps.min_max = _sum, _min_max
    ScanOps.cumsum, ScanOps.cumprod = _scan(np.add), _scan(np.multiply)
