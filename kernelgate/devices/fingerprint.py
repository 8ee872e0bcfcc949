"""Telling whether a tensor has changed, without keeping a copy of it."""

import torch
from torch import Tensor

from kernelgate.devices.tensors import as_integers, pieces

# Of 8-byte words. Two changed sign bits overflow to no change, so this is prime: no real pattern pairs up both ways.
_COLUMNS = 509
_COPIED_ELEMENTS = 2**24
_KEPT_WORDS = 2**16  # a smaller tensor is its own fingerprint


class Fingerprint:
    """The sums of the rows and of the columns of the tensor's bits. A stray write changes one or the other."""

    def __init__(self, tensor: Tensor) -> None:
        self._form, self._sums = (tensor.shape, tensor.dtype), _sums(tensor)

    def matches(self, tensor: Tensor) -> bool:
        return self._form == (tensor.shape, tensor.dtype) and torch.equal(
            self._sums, _sums(tensor).to(self._sums.device)
        )


def _sums(tensor: Tensor) -> Tensor:
    if tensor.numel() * tensor.element_size() <= 8 * _KEPT_WORDS:
        return as_integers(tensor).clone()
    sums = []
    for part in [tensor] if tensor.is_contiguous() else pieces(tensor, _COPIED_ELEMENTS):
        data = as_integers(part).view(torch.uint8)
        head = -data.storage_offset() % 8
        end = head + (len(data) - head) // (8 * _COLUMNS) * 8 * _COLUMNS
        words = data[head:end].view(torch.int64).view(-1, _COLUMNS)
        sums += [data[:head].long(), words.sum(1), words.sum(0), data[end:].long()]
    return torch.cat(sums)
