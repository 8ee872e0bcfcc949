"""Telling whether a tensor has changed, without keeping a copy of it."""

import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.devices.tensors import as_integers, pieces

_COLUMNS = 512  # of 8-byte words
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
    parts, columns = [], torch.zeros(_COLUMNS, dtype=torch.int64, device=tensor.device)
    for piece in pieces(tensor.detach(), 4 * devices.current().piece_elements):
        data = as_integers(piece).view(torch.uint8)
        if data.storage_offset() % 8 or len(data) % (8 * _COLUMNS):
            data = torch.cat([data, data.new_zeros(-len(data) % (8 * _COLUMNS))])
        words = data.view(torch.int64).view(-1, _COLUMNS)
        parts.append(words.sum(1))
        columns += (words >> 29).sum(0)  # unshifted, two changed sign bits would overflow to no change
    return torch.cat([*parts, columns])
