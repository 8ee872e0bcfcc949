"""Recognising values that have been seen before, in any order and with any padding."""

import bisect
from dataclasses import dataclass

import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.devices.tensors import pieces

_SAME_DTYPE = 1e-6  # what a few roundings change


@dataclass(frozen=True)
class Summary:
    """Elements that are not finite count as zeros, since memory that was never written holds NaN."""

    size: float  # the sum of the magnitudes
    total: float
    norm: float
    peak: float
    is_constant: bool
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "Summary":
        rows = []
        for piece in pieces(tensor.detach(), devices.current().piece_elements):
            values = (piece.real + 2 * piece.imag if piece.is_complex() else piece).double().nan_to_num(0, 0, 0)
            rows.append(torch.stack([values.abs().sum(), values.sum(), values.square().sum(), *values.aminmax()]))
        sizes, totals, squares, lows, highs = zip(*torch.stack(rows).tolist(), strict=True)
        low, high = min(lows), max(highs)
        is_constant = low == high and tensor.numel() > 1
        return cls(sum(sizes), sum(totals), sum(squares) ** 0.5, max(high, -low), is_constant, tensor.dtype)

    def matches(self, other: "Summary") -> bool:
        dtypes = {self.dtype, other.dtype}
        casts = [torch.finfo(dtype).eps for dtype in dtypes if dtype.is_floating_point and len(dtypes) > 1]
        room = max([_SAME_DTYPE, *casts])
        return (
            max(abs(self.size - other.size), abs(self.total - other.total)) <= room * self.size
            and abs(self.norm - other.norm) <= room * self.norm
            and abs(self.peak - other.peak) <= room * self.peak
        )


class Known:
    """Values with their lineages, which are sets of steps, as bits."""

    _WIDEST = 0.01  # the rounding of bfloat16

    def __init__(self) -> None:
        self._sizes: list[float] = []
        self._values: list[tuple[Summary, int]] = []

    def add(self, summary: Summary, lineage: int) -> None:
        at = bisect.bisect(self._sizes, summary.size)
        self._sizes.insert(at, summary.size)
        self._values.insert(at, (summary, lineage))

    def ancestor(self, summary: Summary, lineage: int) -> int | None:
        """The shortest lineage of the same values that is a part of this one."""
        low, high = (bisect.bisect(self._sizes, summary.size * (1 + sign * self._WIDEST)) for sign in (-1, 1))
        found = (its for other, its in self._values[low:high] if not its & ~lineage and summary.matches(other))
        return min(found, key=int.bit_count, default=None)
