"""Running one float64 operation as a kernel in lower precision might: with noise where it would round."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from kernelgate.aten.dtypes import is_inexact
from kernelgate.aten.operations import Kind, classify, name_of
from kernelgate.aten.tape import flat, map_leaves
from kernelgate.model.errors import is_out_of_memory
from kernelgate.numeric.noise import Noise, finite


def _variance_and_mean(
    x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    """In two passes. The stock decomposition ends in one opaque primitive."""
    mean = x.mean(dim or None, keepdim=True)
    count = x.numel() / max(mean.numel(), 1) - (1 if correction is None else correction)
    variance = (x - mean).abs().square().sum(dim or None, keepdim=keepdim) / count
    return variance, mean.reshape(variance.shape)


_OWN_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    torch.ops.aten.var_mean.correction: _variance_and_mean,
    torch.ops.aten.var.correction: lambda *args, **kwargs: _variance_and_mean(*args, **kwargs)[0],
}


def _floats(result: Any) -> list[Tensor]:
    return [leaf for leaf in flat(result) if isinstance(leaf, Tensor) and is_inexact(leaf.dtype)]


def _overwrite(tensor: Tensor, values: Tensor) -> None:
    """In place, so that in-place operations and their views keep working."""
    if 0 not in tensor.stride() or tensor.numel() <= 1:
        tensor.copy_(values)


def with_operands(change: Callable[[Tensor], Tensor], op: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    def operand(tensor: Tensor) -> Tensor:
        return change(tensor) if is_inexact(tensor.dtype) else tensor

    args, kwargs = map_leaves(Tensor, operand, args), map_leaves(Tensor, operand, kwargs)
    return op(*args, **{key: abs(v) if key in ("alpha", "beta") else v for key, v in kwargs.items()})


class Rounder(TorchDispatchMode):
    """As a mode, it reaches the operations inside a decomposition."""

    def __init__(self, noise: Noise, unit: float) -> None:
        super().__init__()
        self._noise, self._unit = noise, unit
        self._decomposing: list[Any] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        reads_floats = bool(_floats(args))
        return self.run(op, classify(op, args, kwargs, reads_floats, [torch.float64]), args, kwargs)

    def run(self, op: Any, kind: Kind, args: Any, kwargs: dict[str, Any]) -> Any:
        if kind in (Kind.MOVE, Kind.JUMP):
            return op(*args, **kwargs)
        if kind in (Kind.SUM, Kind.PRODUCT):
            return self._sum(op, args, kwargs)
        if op is torch.ops.aten.cumprod.default:  # its decomposition needs memory for the square of the length
            result = op(*args, **kwargs)
            return self._noise.total(result, result, terms_of(op, args, result), self._unit)
        if kind in (Kind.FUSED, Kind.SOFTMAX) and op in decomposition_table and op not in self._decomposing:
            result = self._decomposed(op, args, kwargs)
            if result is not NotImplemented:
                return result
        result = op(*args, **kwargs)
        for tensor in _floats(args[0] if result is None else result):
            # A cast to a narrow dtype is shaken where its result is used, so that a last one adds nothing.
            noisy = (self._noise.scaled if kind is Kind.CAST else self._noise.rounded)(tensor, self._unit)
            if kind not in (Kind.POINTWISE, Kind.CAST):
                size = finite(tensor.abs())
                noisy = self._noise.shifted(noisy, 4 * self._unit * (size + size.square().mean().sqrt()))
            _overwrite(tensor, noisy)
        return result

    def _decomposed(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self._decomposing.append(op)
        try:
            with self:
                return _OWN_DECOMPOSITIONS.get(op, decomposition_table[op])(*args, **kwargs)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return NotImplemented
        finally:
            self._decomposing.pop()

    def _sum(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        masses = _floats(with_operands(torch.abs, op, args, kwargs))
        result = op(*args, **kwargs)
        for tensor, mass in zip(_floats(result), masses, strict=True):
            _overwrite(tensor, self._noise.total(tensor, mass, terms_of(op, args, tensor), self._unit))
        return result


def terms_of(op: Any, args: Any, result: Tensor) -> float:
    """About how many terms each element of the result adds up."""
    name, operands = name_of(op), _floats(args)
    if name in ("mm", "bmm", "mv", "dot", "vdot", "addmm", "addmv", "baddbmm", "addbmm"):
        return operands[-2].shape[-1]
    if name == "convolution":
        return math.prod(args[1].shape[1:])
    if name in ("cumsum", "cumprod"):
        return args[0].shape[args[1]] if args[0].dim() else 1
    return max(1.0, max((operand.numel() for operand in operands), default=1) / max(result.numel(), 1))
