"""Laying an input out in the device's memory."""

import math

import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.aten.dtypes import is_inexact
from kernelgate.devices.tensors import narrowed, same_bits
from kernelgate.protocol.calls import Operand

GUARD_ELEMENTS = 256  # a multiple of 256 keeps the alignment that allocators give


class Placed:
    """A tensor inside a buffer of NaN, so that reading or writing beside it shows."""

    def __init__(self, operand: Operand, guard: int, *, may_borrow: bool = False) -> None:
        """A borrowed buffer saves a copy. It has no guard, and is slow on its first use."""
        device, dtype = devices.current(), getattr(torch, operand.values.dtype.name)
        self._form = _form(operand)
        self._shape, self._strides = operand.shape, operand.strides
        span = 1 + sum((size - 1) * stride for size, stride in zip(self._shape, self._strides, strict=True))
        span = span if math.prod(self._shape) else 0
        self._has_gaps = span != math.prod(
            size for size, stride in zip(self._shape, self._strides, strict=True) if stride
        )
        self._filler = float("nan") if is_inexact(dtype) else 1
        borrowed = device.borrow(operand.values) if may_borrow and _is_as_sent(operand) else None
        self._guard = guard = guard if borrowed is None else 0
        self._start, self._end = guard + operand.offset, guard + operand.offset + span
        self.extent = range(self._start * dtype.itemsize, self._end * dtype.itemsize)
        self.buffer = device.empty(self._end + guard, dtype) if borrowed is None else borrowed.view(-1)
        if borrowed is None:
            for part in [self.buffer] if self._has_gaps else self._bands():
                part.fill_(self._filler)
            self.fill(operand)
        view = self.buffer.as_strided(self._shape, self._strides, self._start)
        self.tensor = view.detach().requires_grad_(operand.requires_grad)

    def fill(self, operand: Operand) -> None:
        values = narrowed(devices.current().open(operand.values), operand.window)
        self._window(self.buffer).copy_(self._once(values))

    def suits(self, operand: Operand) -> bool:
        """A kernel may have changed the tensor's own shape or storage."""
        tensor = self.tensor
        return (
            self._form == _form(operand)
            and (tensor.shape, list(tensor.stride())) == (operand.shape, operand.strides)
            and (tensor.requires_grad, tensor.is_leaf) == (operand.requires_grad, True)
            and tensor.data_ptr() == self.buffer.data_ptr() + self.extent.start
        )

    def surroundings_changed(self) -> bool:
        if not self._guard:
            return False
        if not self._has_gaps:
            return not all(same_bits(band, torch.full_like(band, self._filler)) for band in self._bands())
        intact = torch.full_like(self.buffer, self._filler)
        self._window(intact).copy_(self._window(self.buffer))
        return not same_bits(intact, self.buffer)

    def _bands(self) -> list[Tensor]:
        return [self.buffer[: self._start], self.buffer[self._end :]]

    def _window(self, buffer: Tensor) -> Tensor:
        return self._once(buffer.as_strided(self._shape, self._strides, self._start))

    def _once(self, tensor: Tensor) -> Tensor:
        """Without the repeats of expanded dimensions, which cannot be written."""
        return tensor[tuple(slice(None) if stride else slice(1) for stride in self._strides)]


def _form(operand: Operand) -> object:
    return operand.values.dtype, operand.shape, operand.strides, operand.offset


def _is_as_sent(operand: Operand) -> bool:
    is_contiguous = torch.empty_strided(operand.shape, operand.strides, device="meta").is_contiguous()
    return is_contiguous and not operand.offset and operand.window is None
