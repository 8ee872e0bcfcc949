"""What each storage holds, as an expression. Views and writes through them need no rule of their own this way."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from kernelgate.structural.capture import nodes
from kernelgate.structural.capture.nodes import Node

Window = tuple[tuple[int, ...], tuple[int, ...], int]  # shape, strides and offset, in real numbers


def window(tensor: Tensor) -> Window:
    shape, strides, offset = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
    if tensor.is_complex():
        return (*shape, 2), (*(2 * stride for stride in strides), 1), 2 * offset
    return shape, strides, offset


def as_array(tensor: Tensor) -> np.ndarray:
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return np.array(tensor.detach().to("cpu", torch.float64).resolve_neg().numpy())


def by_value(tensor: Tensor) -> Node:
    if tensor.dtype == torch.int64 and tensor.numel() and not -(2**53) <= tensor.min() <= tensor.max() <= 2**53:
        high, low = by_value(tensor >> 32), by_value(tensor & 0xFFFFFFFF)  # float64 would round them
        return nodes.elementwise("apply", high, low, name="wide integer")
    return nodes.constant(as_array(tensor))


def _signed(value: Node, tensor: Tensor) -> Node:
    """Conjugation and negation are flags of a view."""
    value = value * nodes.constant(np.array([1.0, -1.0])) if tensor.is_conj() else value
    return -value if tensor.is_neg() else value


@dataclass(eq=False)
class Cell:
    """One storage. Without a `whole`, its values are constants, and are read from the storage itself."""

    dtype: torch.dtype
    call: int  # in which it was made or last written
    varying: bool = False  # a float input reaches it
    is_foreign: bool = False  # made outside any captured call, so that writes to it cannot be followed
    whole: Node | None = None
    windows: dict[Window, Node] = field(default_factory=dict)

    def read(self, tensor: Tensor) -> Node:
        if self.whole is None or tensor.dtype.to_real() != self.dtype:
            return by_value(tensor)
        if (seen := window(tensor)) not in self.windows:
            self.windows[seen] = self.whole.view(*seen)
        return _signed(self.windows[seen], tensor)

    def prepare_write(self, tensor: Tensor) -> None:
        """Before the storage changes: what a partial write leaves must be an expression too."""
        if self.whole is None:
            storage = tensor.new_empty(0, dtype=self.dtype).set_(tensor.untyped_storage())
            self.whole = by_value(storage)

    def write(self, tensor: Tensor, value: Node) -> None:
        shape, strides, offset = seen = window(tensor)
        size = tensor.untyped_storage().nbytes() // self.dtype.itemsize
        value = _signed(value.expand(shape), tensor)
        if offset == 0 and value.size == size and nodes.is_row_major(shape, strides):
            self.whole = value
        else:
            is_kept = self.whole is not None and self.whole.size == size and value.size < size
            before = self.whole if self.whole is not None and is_kept else nodes.full((size,), math.nan)
            self.whole = Node("put", (before, value), (size,), (offset, *strides))
        self.windows = {seen: value}

    def replace(self, whole: Node) -> None:
        self.whole, self.windows = whole, {}

    def forget(self) -> None:
        """What an earlier call's inputs left here is undefined in this one."""
        assert self.whole is not None
        self.replace(nodes.full((self.whole.size,), math.nan))
