"""Replaying a tape in float64: exactly for the truth, or with noise for the allowance."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from kernelgate.aten import picks
from kernelgate.aten.dtypes import is_inexact
from kernelgate.aten.grouped import grouped_product
from kernelgate.aten.operations import PLAIN_PRODUCTS, SCALINGS, Kind, facts_of, name_of
from kernelgate.aten.tape import ROUNDING_KINDS, Operation, Read, Tape, Value, flat, map_leaves
from kernelgate.model.errors import is_out_of_memory
from kernelgate.numeric import softmax
from kernelgate.numeric.noise import TF32_UNIT, Noise, is_double, is_narrow, narrow_unit
from kernelgate.numeric.rounding import Rounder, with_operands
from kernelgate.protocol.keys import Key

_BITS = torch.ops.aten.view.dtype
Nudge = Callable[[Tensor], Tensor]


@functools.cache
def _wide_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if is_inexact(dtype) else dtype


def widen(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype is (wide := _wide_dtype(tensor.dtype)) else tensor.to(wide)


def _like(value: Value, tensor: Tensor, *, copy: bool = False) -> Tensor:
    """In the recorded strides, on which later views rely."""
    if tensor.shape != value.shape or (tensor.stride() == value.strides and not copy):
        return tensor
    restrided = torch.empty_strided(value.shape, value.strides, dtype=_wide_dtype(tensor.dtype), device=tensor.device)
    once = tuple(slice(None) if stride else slice(1) for stride in value.strides)
    restrided[once].copy_(tensor[once])
    return restrided


@contextlib.contextmanager
def _float64_by_default() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.set_default_dtype(before)


class Replay:
    def __init__(self, tape: Tape, noise: Noise | None = None, nudge: Nudge | None = None) -> None:
        self._tape, self._noise = tape, noise
        self.scalars: list[float] = []
        self._live = {value: _like(value, tensor, copy=True) for value, tensor in tape.starts.items()}
        if nudge is not None:
            for value in {tape.inputs[name] for name in tape.free}:
                self._live[value] = _like(value, nudge(self._live[value]), copy=True)
        for offsets in tape.overlapping:
            self._share_a_buffer(offsets)
        self._spreads: dict[int, Tensor] = {}  # of each softmax, by origin
        self._terms: dict[int, Tensor] = {}  # of each product in the backward pass, by origin
        self._has_attention = _has_attention(tape)
        self._factors, self._their_sums = _spelt_out_products(tape) if noise and noise.tf32 else (set(), set())

    def _share_a_buffer(self, offsets: dict[Value, int]) -> None:
        """So that a write to one input shows in the others, as it did when the tape was recorded."""
        ends = (offset + self._live[value].untyped_storage().nbytes() for value, offset in offsets.items())
        buffer = self._live[next(iter(offsets))].new_zeros(max(ends))
        for value, offset in offsets.items():
            self._live[value] = buffer.as_strided(value.shape, value.strides, offset).copy_(self._live[value])

    def run(self) -> dict[Key, Tensor]:
        with _float64_by_default():
            for operation in self._tape.operations:
                self._perform(operation)
                for value in operation.last_reads:
                    self._live.pop(value, None)
        return {key: self._live[value] for key, value in self._tape.results.items()}

    def _perform(self, operation: Operation) -> None:
        if operation.kind is Kind.SCALAR:
            self.scalars.append(float(self._operand(operation, operation.reads[0])))
            return
        operands, facts = [self._operand(operation, read) for read in operation.reads], facts_of(operation.op)
        args, kwargs = _filled(operation, operands, wide=True)
        if facts.changes_view:
            args[0] = args[0].detach()  # the old shape may be used again under another name
        if operation.op is _BITS:  # they mean nothing in float64
            result = self._natively(operation, operands)
        else:
            try:
                result = self._compute(operation, args, kwargs)
            except (RuntimeError, NotImplementedError) as error:
                if is_out_of_memory(error):
                    raise
                result = self._natively(operation, operands)

        for value, tensor in zip(operation.results, flat(args[0] if result is None else result), strict=True):
            if value is None or tensor is None:  # such as a workspace that only one dtype's kernel needs
                continue
            if not facts.is_mutable or facts.changes_view:
                self._live[value] = widen(tensor) if facts.is_view else _like(value, widen(tensor))
            elif self._live.setdefault(value, tensor) is not tensor:
                self._live[value].copy_(tensor)  # the operation wrote to a noisy copy of its operand
        for index in operation.side_writes:
            self._live[operation.reads[index].value].copy_(operands[index])

    def _natively(self, operation: Operation, operands: list[Tensor]) -> Any:
        """For operations that have no float64 form. The operands are replaced by their narrow copies."""
        operands[:] = [tensor.to(read.value.dtype) for tensor, read in zip(operands, operation.reads, strict=True)]
        args, kwargs = _filled(operation, operands)
        result = operation.op(*args, **kwargs)
        result = map_leaves(Tensor, widen, args[0] if result is None else result)
        if self._noise is None or operation.kind not in ROUNDING_KINDS:
            return result
        return Rounder(self._noise, self._noise.unit(torch.float32)).run(lambda: result, Kind.OTHER, [], {})

    def _operand(self, operation: Operation, read: Read) -> Tensor:
        tensor, noise, dtype = self._live[read.value], self._noise, read.value.dtype
        if noise is None or operation.kind is Kind.MOVE or not is_inexact(dtype) or read.history.whole:
            return tensor
        unrounded = is_narrow(dtype) and not read.history.exact
        if operation.kind is Kind.JUMP:
            # Really rounded, not shaken: `x == x.amax()` must see the same x twice.
            return tensor.to(dtype).double() if unrounded else tensor
        if unrounded:
            return noise.shaken(tensor, dtype)
        if operation.kind is Kind.CAST:
            return tensor
        if noise.half and operation.backward and read.history.origins & self._tape.saved:
            return noise.shaken(tensor, noise.half)
        if operation.kind is Kind.PRODUCT or operation.origin in self._factors:
            return self._matrix_operand(operation, read, tensor, noise)
        if not read.history.exact:
            return tensor
        if noise.inside:
            return (
                noise.shaken(tensor, noise.inside) if dtype != noise.inside else noise.scaled(tensor, noise.unit(dtype))
            )
        # A kernel may scale its inputs first, as in exp2(x * log2(e) - top * log2(e)).
        is_covered = operation.kind is Kind.SUM or name_of(operation.op) in SCALINGS
        return tensor if is_covered else noise.scaled(tensor, noise.unit(dtype))

    def _matrix_operand(self, operation: Operation, read: Read, tensor: Tensor, noise: Noise) -> Tensor:
        if noise.half:
            is_wide_input = read.history.origins & self._tape.saved
            nothing_to_round = operation.origin in self._tape.bare_products and not is_wide_input
            return tensor if nothing_to_round else noise.shaken(tensor, noise.half)
        return noise.scaled(tensor, TF32_UNIT) if self._uses_tf32(operation) else tensor

    def _uses_tf32(self, operation: Operation) -> bool:
        assert self._noise is not None
        is_allowed = self._noise.tf32 or (self._noise.tf32_convolutions and "convolution" in name_of(operation.op))
        return is_allowed and not self._noise.half and not is_double(operation.reads[0].value.dtype)

    def _compute(self, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        op, name, noise = operation.op, name_of(operation.op), self._noise
        if name == "_scaled_mm":
            return self._scaled_product(*args, **kwargs)
        if name == "_grouped_mm":
            with Rounder(noise, noise.unit(torch.float32)) if noise else contextlib.nullcontext():
                return grouped_product(*args, **kwargs)
        if noise is None:
            if name == "_softmax_backward_data":
                self._tape.true_gradients.setdefault(operation.origin, args[0].clone())
            is_forward = operation.kind is Kind.SOFTMAX and name != "_softmax_backward_data"
            return softmax.exact(name, args[0], args[1]) if is_forward else op(*args, **kwargs)
        if noise.tie_order is not None and (given := picks.arguments(op, args, kwargs)):
            return picks.in_order(
                given, picks.order_of_run(noise.tie_order, args[0].shape[given["dim"]], args[0].device)
            )
        if operation.kind is Kind.MOVE:
            return op(*args, **kwargs)
        first = next(value for value in operation.results if value is not None)
        unit = noise.unit(first.dtype)
        if operation.kind is Kind.SOFTMAX:
            return self._softmax(operation, args, noise, unit)
        result = Rounder(noise, unit).run(op, operation.kind, args, kwargs)
        if operation.kind is Kind.PRODUCT or operation.origin in self._their_sums:
            self._after_product(operation, args, kwargs, result, noise)
        return result

    def _scaled_product(self, a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, *rest: Any, **kwargs: Any) -> Any:
        operands = [a * scale_a, b * scale_b]
        if self._noise is None:
            product = torch.mm(*operands)
        else:
            rounder = Rounder(self._noise, self._noise.unit(torch.float32))
            product = rounder.run(torch.ops.aten.mm.default, Kind.PRODUCT, operands, {})
        bias = rest[0] if rest else kwargs.get("bias")
        return product if bias is None else product + bias

    def _after_product(
        self, operation: Operation, args: Any, kwargs: dict[str, Any], result: Any, noise: Noise
    ) -> None:
        if operation.backward and self._has_attention and name_of(operation.op) in PLAIN_PRODUCTS:
            self._terms[operation.origin] = with_operands(torch.square, operation.op, args, kwargs).sqrt()
        # Equal operands round alike and TF32 always rounds down, so part of the error does not average out.
        bias = TF32_UNIT / 2 if self._uses_tf32(operation) else 0.0
        if noise.half and operation.origin not in self._tape.bare_products:
            bias = narrow_unit(noise.half) / 4
        for tensor in flat(result) if bias else []:
            if tensor is not None:
                tensor.copy_(noise.scaled(tensor, bias))

    def _softmax(self, operation: Operation, args: Any, noise: Noise, unit: float) -> Tensor:
        name = name_of(operation.op)
        if name != "_softmax_backward_data":
            result, spread = softmax.forward(name, args[0], args[1], noise, unit)
            if self._has_attention and noise.half:
                spread = spread + softmax.half_spread(args[0], noise.half)
            self._spreads[operation.origin] = spread
            return result
        grad, probs, dim = args[:3]
        terms = _recall(self._terms, operation.reads[0], grad)
        if terms is None and self._has_attention:  # a mask or a scale stands between the product and the softmax
            terms = grad.square().mean(dim, keepdim=True).sqrt()
        # How far each element of `grad` may be from the copy of it that the correction is taken from.
        slack = (grad - self._tape.true_gradients.get(operation.origin, grad)).abs() / noise.gain
        if terms is not None:
            slack = slack.maximum(terms * softmax.saved_output_unit(noise, unit))
        return softmax.backward(grad, probs, dim, _recall(self._spreads, operation.reads[1], probs), slack, noise, unit)


def _filled(operation: Operation, operands: list[Tensor], *, wide: bool = False) -> tuple[Any, dict[str, Any]]:
    in_order = iter(operands)

    def filled(given: Any) -> Any:
        if (kind := type(given)) is Read:
            return next(in_order)
        return (
            list(map(filled, given)) if kind is list else _wide_dtype(given) if wide and kind is torch.dtype else given
        )

    return list(map(filled, operation.args)), {name: filled(given) for name, given in operation.kwargs.items()}


def _recall(table: dict[int, Tensor], read: Read, like: Tensor) -> Tensor | None:
    found = [table[origin] for origin in read.history.origins if origin in table]
    return found[0].reshape(like.shape) if found and found[0].numel() == like.numel() else None


def _spelt_out_products(tape: Tape) -> tuple[set[int], set[int]]:
    """The origins of multiplications that broadcast and are then summed, as tensor cores can, and of those sums."""
    broadcasts = {
        operation.origin
        for operation in tape.operations
        if name_of(operation.op) == "mul"
        and len(operation.reads) == 2
        and all(read.value.shape.numel() > 1 for read in operation.reads)
        and any(
            read.value.shape != operation.reads[0].value.shape or 0 in read.value.strides for read in operation.reads
        )
    }
    sums = [operation for operation in tape.operations if name_of(operation.op) == "sum" and operation.reads]
    summed = {operation.origin: operation.reads[0].history.origins & broadcasts for operation in sums}
    return set().union(*summed.values()), {origin for origin, factors in summed.items() if factors}


def _has_attention(tape: Tape) -> bool:
    """Whether a softmax follows one matrix product and precedes another, and is differentiated."""
    kinds = [
        operation.kind
        for operation in tape.operations
        if not operation.backward and operation.kind in (Kind.PRODUCT, Kind.SOFTMAX)
    ]
    sandwiched = any(kinds[at : at + 3] == [Kind.PRODUCT, Kind.SOFTMAX, Kind.PRODUCT] for at in range(len(kinds)))
    return sandwiched and any(operation.backward and operation.kind is Kind.SOFTMAX for operation in tape.operations)
