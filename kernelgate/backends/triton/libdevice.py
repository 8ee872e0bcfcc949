"""libdevice for the interpreter, where the stock functions return None. Computed in float64 and rounded once."""

import importlib
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from torch import Tensor
from triton.runtime.interpreter import interpreter_semantic

from kernelgate.backends.triton.arithmetic import rounded, values

_MODULES = ("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice")
_AS_IN_TORCH = """
    abs floor ceil trunc sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh
    tanh asinh acosh atanh erf erfc erfinv lgamma pow fmod hypot copysign isnan isinf signbit
"""


def _round_half_away(x: Tensor) -> Tensor:
    return (x.abs() + 0.5).floor().copysign(x)


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {name: getattr(torch, name) for name in _AS_IN_TORCH.split()} | {
    "add_rn": torch.add,
    "sub_rn": torch.sub,
    "mul_rn": torch.mul,
    "div_rn": torch.div,
    "rcp_rn": torch.reciprocal,
    "sqrt_rn": torch.sqrt,
    "rsqrt_rn": torch.rsqrt,
    "fma": lambda x, y, z: x * y + z,
    "fma_rn": lambda x, y, z: x * y + z,
    "rint": torch.round,
    "nearbyint": torch.round,
    "llrint": torch.round,
    "float2int_rn": torch.round,
    "float2int_rz": torch.trunc,
    "round": _round_half_away,
    "llround": _round_half_away,
    "exp10": lambda x: 10**x,
    "cbrt": lambda x: x.abs().pow(1 / 3).copysign(x),
    "sinpi": lambda x: (math.pi * x).sin(),
    "cospi": lambda x: (math.pi * x).cos(),
    "erfcx": torch.special.erfcx,
    "normcdf": torch.special.ndtr,
    "normcdfinv": torch.special.ndtri,
    "saturatef": lambda x: x.clamp(0, 1),
    "ldexp": lambda x, n: x * 2**n,
    "finitef": torch.isfinite,
    "isfinited": torch.isfinite,
    "fast_dividef": torch.div,
}
_FAST_FORMS = "sin cos tan tanh exp exp10 log log2 log10 pow"
_FUNCTIONS |= {f"fast_{name}f": _FUNCTIONS[name] for name in _FAST_FORMS.split()}
_INTEGER_RESULTS = {"llrint": tl.int64, "llround": tl.int64, "float2int_rn": tl.int32, "float2int_rz": tl.int32}


def compute(name: str, operands: list[Any]) -> Any:
    if name not in _FUNCTIONS:
        raise NotImplementedError(f"libdevice.{name}")
    result = _FUNCTIONS[name](*(torch.tensor(values(x.handle).astype(np.float64)) for x in operands))
    dtype = tl.int1 if result.dtype == torch.bool else _INTEGER_RESULTS.get(name, operands[0].dtype)
    is_block = any(operand.type.is_block() for operand in operands)
    return tl.tensor(rounded(result.numpy(), dtype), tl.block_type(dtype, list(result.shape)) if is_block else dtype)


def _interpreted(name: str) -> Callable[..., Any]:
    return lambda *arguments, **_: compute(name, [interpreter_semantic.to_tensor(each) for each in arguments])


def install() -> None:
    for module in map(importlib.import_module, _MODULES):
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ in _MODULES:
                setattr(module, name, _interpreted(name))
