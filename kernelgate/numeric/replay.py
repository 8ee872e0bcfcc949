"""Replaying a tape in float64: exactly for the truth, or with noise for the allowance."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from kernelgate.aten import picks
from kernelgate.aten.dtypes import is_inexact
from kernelgate.aten.operations import PLAIN_PRODUCTS, SCALINGS, Kind, name_of
from kernelgate.aten.tape import ROUNDING_KINDS, Read, Step, Tape, Value, flat, map_leaves
from kernelgate.model.errors import is_out_of_memory
from kernelgate.numeric import softmax
from kernelgate.numeric.noise import TF32_UNIT, Noise, is_double, is_narrow, narrow_unit
from kernelgate.numeric.rounding import Rounder, with_operands
from kernelgate.protocol.keys import Key

Nudge = Callable[[Tensor], Tensor]


def _wide_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if is_inexact(dtype) else dtype


def widen(tensor: Tensor) -> Tensor:
    return tensor.to(_wide_dtype(tensor.dtype))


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

    def _share_a_buffer(self, offsets: dict[Value, int]) -> None:
        """So that a write to one input shows in the others, as it did when the tape was recorded."""
        ends = (offset + self._live[value].untyped_storage().nbytes() for value, offset in offsets.items())
        buffer = self._live[next(iter(offsets))].new_zeros(max(ends))
        for value, offset in offsets.items():
            self._live[value] = buffer.as_strided(value.shape, value.strides, offset).copy_(self._live[value])

    def run(self) -> dict[Key, Tensor]:
        with _float64_by_default():
            for step in self._tape.steps:
                self._perform(step)
                for value in step.last_reads:
                    self._live.pop(value, None)
        return {key: self._live[value] for key, value in self._tape.results.items()}

    def _perform(self, step: Step) -> None:
        if step.kind is Kind.SCALAR:
            self.scalars.append(float(self._operand(step, step.reads[0])))
            return
        operands = [self._operand(step, read) for read in step.reads]
        args, kwargs = _filled(step, operands)
        if torch.Tag.inplace_view in step.op.tags:
            args[0] = args[0].detach()  # the old shape may be used again under another name
        if step.op is torch.ops.aten.view.dtype:  # bits mean nothing in float64
            result = self._natively(step, operands)
        else:
            try:
                result = self._compute(step, *(map_leaves(torch.dtype, _wide_dtype, part) for part in (args, kwargs)))
            except (RuntimeError, NotImplementedError) as error:
                if is_out_of_memory(error):
                    raise
                result = self._natively(step, operands)

        for value, tensor in zip(step.results, flat(args[0] if result is None else result), strict=True):
            if value is None or tensor is None:  # such as a workspace that only one dtype's kernel needs
                continue
            if not step.op._schema.is_mutable or torch.Tag.inplace_view in step.op.tags:
                self._live[value] = widen(tensor) if step.op.is_view else _like(value, widen(tensor))
            elif self._live.setdefault(value, tensor) is not tensor:
                self._live[value].copy_(tensor)  # the operation wrote to a noisy copy of its operand
        for index in step.side_writes:
            self._live[step.reads[index].value].copy_(operands[index])

    def _natively(self, step: Step, operands: list[Tensor]) -> Any:
        """For operations that have no float64 form. The operands are replaced by their narrow copies."""
        operands[:] = [tensor.to(read.value.dtype) for tensor, read in zip(operands, step.reads, strict=True)]
        args, kwargs = _filled(step, operands)
        result = step.op(*args, **kwargs)
        result = map_leaves(Tensor, widen, args[0] if result is None else result)
        if self._noise is None or step.kind not in ROUNDING_KINDS:
            return result
        return Rounder(self._noise, self._noise.unit(torch.float32)).run(lambda: result, Kind.OTHER, [], {})

    def _operand(self, step: Step, read: Read) -> Tensor:
        tensor, noise, dtype = self._live[read.value], self._noise, read.value.dtype
        if noise is None or step.kind is Kind.MOVE or not is_inexact(dtype) or read.history.whole:
            return tensor
        unrounded = is_narrow(dtype) and not read.history.exact
        if step.kind is Kind.JUMP:
            # Really rounded, not shaken: `x == x.amax()` must see the same x twice.
            return tensor.to(dtype).double() if unrounded else tensor
        if unrounded:
            return noise.shaken(tensor, dtype)
        if step.kind is Kind.CAST:
            return tensor
        if noise.half and step.backward and read.history.origins & self._tape.saved:
            return noise.shaken(tensor, noise.half)
        if step.kind is Kind.PRODUCT:
            return self._matrix_operand(step, read, tensor, noise)
        if not read.history.exact:
            return tensor
        if noise.inside:
            return (
                noise.shaken(tensor, noise.inside) if dtype != noise.inside else noise.scaled(tensor, noise.unit(dtype))
            )
        # A kernel may scale its inputs first, as in exp2(x * log2(e) - top * log2(e)).
        is_covered = step.kind is Kind.SUM or name_of(step.op) in SCALINGS
        return tensor if is_covered else noise.scaled(tensor, noise.unit(dtype))

    def _matrix_operand(self, step: Step, read: Read, tensor: Tensor, noise: Noise) -> Tensor:
        if noise.half:
            is_wide_input = read.history.origins & self._tape.saved
            nothing_to_round = step.origin in self._tape.bare_products and not is_wide_input
            return tensor if nothing_to_round else noise.shaken(tensor, noise.half)
        return noise.scaled(tensor, TF32_UNIT) if self._uses_tf32(step) else tensor

    def _uses_tf32(self, step: Step) -> bool:
        assert self._noise is not None
        is_allowed = self._noise.tf32 or (self._noise.tf32_convolutions and "convolution" in name_of(step.op))
        return is_allowed and not self._noise.half and not is_double(step.reads[0].value.dtype)

    def _compute(self, step: Step, args: Any, kwargs: dict[str, Any]) -> Any:
        op, name, noise = step.op, name_of(step.op), self._noise
        if name == "_scaled_mm":
            return self._scaled_product(*args, **kwargs)
        if noise is None:
            if name == "_softmax_backward_data":
                self._tape.true_gradients.setdefault(step.origin, args[0].clone())
            is_forward = step.kind is Kind.SOFTMAX and name != "_softmax_backward_data"
            return softmax.exact(name, args[0], args[1]) if is_forward else op(*args, **kwargs)
        if noise.tie_order is not None and (given := picks.arguments(op, args, kwargs)):
            return picks.in_order(
                given, picks.order_of_run(noise.tie_order, args[0].shape[given["dim"]], args[0].device)
            )
        first = next(value for value in step.results if value is not None)
        unit = noise.unit(first.dtype)
        if step.kind is Kind.SOFTMAX:
            return self._softmax(step, args, noise, unit)
        result = Rounder(noise, unit).run(op, step.kind, args, kwargs)
        if step.kind is Kind.PRODUCT:
            self._after_product(step, args, kwargs, result, noise)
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

    def _after_product(self, step: Step, args: Any, kwargs: dict[str, Any], result: Any, noise: Noise) -> None:
        if step.backward and self._has_attention and name_of(step.op) in PLAIN_PRODUCTS:
            self._terms[step.origin] = with_operands(torch.square, step.op, args, kwargs).sqrt()
        # Equal operands round alike and TF32 always rounds down, so part of the error does not average out.
        bias = TF32_UNIT / 2 if self._uses_tf32(step) else 0.0
        if noise.half and step.origin not in self._tape.bare_products:
            bias = narrow_unit(noise.half) / 4
        for tensor in flat(result) if bias else []:
            if tensor is not None:
                tensor.copy_(noise.scaled(tensor, bias))

    def _softmax(self, step: Step, args: Any, noise: Noise, unit: float) -> Tensor:
        name = name_of(step.op)
        if name != "_softmax_backward_data":
            result, spread = softmax.forward(name, args[0], args[1], noise, unit)
            if self._has_attention and noise.half:
                spread = spread + softmax.half_spread(args[0], noise.half)
            self._spreads[step.origin] = spread
            return result
        grad, probs, dim = args[:3]
        terms = _recall(self._terms, step.reads[0], grad)
        if terms is None and self._has_attention:  # a mask or a scale stands between the product and the softmax
            terms = grad.square().mean(dim, keepdim=True).sqrt()
        # How far each element of `grad` may be from the copy of it that the correction is taken from.
        slack = (grad - self._tape.true_gradients.get(step.origin, grad)).abs() / noise.gain
        if terms is not None:
            slack = slack.maximum(terms * softmax.saved_output_unit(noise, unit))
        return softmax.backward(grad, probs, dim, _recall(self._spreads, step.reads[1], probs), slack, noise, unit)


def _filled(step: Step, operands: list[Tensor]) -> tuple[Any, dict[str, Any]]:
    in_order = iter(operands)
    args, kwargs = map_leaves(Read, lambda _: next(in_order), [step.args, step.kwargs])
    return args, kwargs


def _recall(table: dict[int, Tensor], read: Read, like: Tensor) -> Tensor | None:
    found = [table[origin] for origin in read.history.origins if origin in table]
    return found[0].reshape(like.shape) if found and found[0].numel() == like.numel() else None


def _has_attention(tape: Tape) -> bool:
    """Whether a softmax follows one matrix product and precedes another, and is differentiated."""
    kinds = [step.kind for step in tape.steps if not step.backward and step.kind in (Kind.PRODUCT, Kind.SOFTMAX)]
    sandwiched = any(kinds[at : at + 3] == [Kind.PRODUCT, Kind.SOFTMAX, Kind.PRODUCT] for at in range(len(kinds)))
    return sandwiched and any(step.backward and step.kind is Kind.SOFTMAX for step in tape.steps)
