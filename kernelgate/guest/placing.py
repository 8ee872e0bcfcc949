"""Laying an input out in the device's memory."""

import math

import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.aten.dtypes import PACKED, is_inexact, torch_dtype
from kernelgate.cases import layouts
from kernelgate.devices.tensors import narrowed, same_bits
from kernelgate.protocol.calls import Operand

GUARD_ELEMENTS = 256  # a multiple of 256 keeps the alignment that allocators give


class Placed:
    """A tensor inside a buffer of NaN, so that reading or writing beside it shows."""

    def __init__(
        self, operand: Operand, guard: int, *, may_borrow: bool = False, beside: "Placed | None" = None
    ) -> None:
        """A borrowed buffer saves a copy. It has no guard, and is slow on its first use.

        `beside` is the input whose buffer this one shares.
        """
        device, dtype = devices.current(), torch_dtype(operand.values.dtype)
        self._form = _form(operand)
        self._shape, self._strides = operand.shape, operand.strides
        span = layouts.span(self._shape, self._strides)
        self._has_gaps = span != math.prod(
            size for size, stride in zip(self._shape, self._strides, strict=True) if stride
        )
        borrowed = device.borrow(operand.values) if may_borrow and _is_as_sent(operand) else None
        self._guard = guard = guard if borrowed is None else 0
        self._offset = guard + operand.offset
        self._start, self._end = (
            (guard, guard + operand.shares[1]) if operand.shares else (self._offset, self._offset + span)
        )
        self._has_gaps &= operand.shares is None
        self.extent = range(self._start * dtype.itemsize, self._end * dtype.itemsize)
        self.buffer = device.empty(self._end + guard, dtype) if borrowed is None else borrowed.view(-1)
        self.buffer = beside.buffer if beside else self.buffer
        if borrowed is None:
            for part in [] if beside else [self.buffer] if self._has_gaps or operand.shares else self._bands():
                self._filled(part)
            self.fill(operand)
        view = self.buffer.as_strided(self._shape, self._strides, self._offset)
        self.tensor = view.detach().requires_grad_(operand.requires_grad)

    def fill(self, operand: Operand) -> None:
        values = narrowed(devices.current().open(operand.values), operand.window)
        self._window(self.buffer).copy_(self._once(values))

    def suits(self, operand: Operand) -> bool:
        """A kernel may have changed the tensor's own shape or storage."""
        tensor = self.tensor
        return (
            self._form == _form(operand)
            and operand.shares is None
            and (tensor.shape, list(tensor.stride())) == (operand.shape, operand.strides)
            and (tensor.requires_grad, tensor.is_leaf) == (operand.requires_grad, True)
            and tensor.data_ptr() == self.buffer.data_ptr() + self.extent.start
        )

    def surroundings_changed(self) -> bool:
        if not self._guard:
            return False
        if not self._has_gaps:
            return not all(same_bits(band, self._filled(torch.empty_like(band))) for band in self._bands())
        intact = self._filled(torch.empty_like(self.buffer))
        self._window(intact).copy_(self._window(self.buffer))
        return not same_bits(intact, self.buffer)

    @staticmethod
    def _filled(part: Tensor) -> Tensor:
        (part.view(torch.uint8) if part.dtype == PACKED else part).fill_(math.nan if is_inexact(part.dtype) else 1)
        return part

    def _bands(self) -> list[Tensor]:
        return [self.buffer[: self._start], self.buffer[self._end :]]

    def _window(self, buffer: Tensor) -> Tensor:
        return self._once(buffer.as_strided(self._shape, self._strides, self._offset))

    def _once(self, tensor: Tensor) -> Tensor:
        """Without the repeats of expanded dimensions, which cannot be written."""
        return tensor[tuple(slice(None) if stride else slice(1) for stride in self._strides)]


def _form(operand: Operand) -> object:
    return operand.values.dtype, operand.shape, operand.strides, operand.offset, operand.shares


def _is_as_sent(operand: Operand) -> bool:
    is_contiguous = torch.empty_strided(operand.shape, operand.strides, device="meta").is_contiguous()
    return is_contiguous and not operand.offset and operand.window is None and operand.shares is None
