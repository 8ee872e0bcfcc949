"""The strides and offset that each layout gives a tensor of some shape."""

from collections.abc import Sequence

from kernelgate.model.regimes import CHANNELS_LAST, LEADING_CUT, LEADING_SWAPPED


def _row_major(shape: Sequence[int]) -> list[int]:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return strides[::-1]


def lay_out(shape: Sequence[int], layout: str) -> tuple[list[int], int]:
    if layout == "offset":
        return _row_major(shape), 1
    if layout == "expanded":
        return [0] * len(shape), 0
    if layout == "transposed" and len(shape) > 1:
        *outer, rows, cols = _row_major([*shape[:-2], shape[-1], shape[-2]])
        return [*outer, cols, rows], 0
    if layout == "padded" and len(shape) > 1:
        return _row_major([*shape[:-1], shape[-1] + 16]), 0
    if layout == LEADING_CUT and len(shape) > 2:
        return _row_major([shape[0], *(size + 1 for size in shape[1:-1]), shape[-1]]), 0
    if layout == LEADING_SWAPPED and len(shape) > 2:
        *outer, second, first, last = _row_major([*shape[:-3], shape[-2], shape[-3], shape[-1]])
        return [*outer, first, second, last], 0
    if layout == CHANNELS_LAST and len(shape) > 3:
        batch, *spatial, channels = _row_major([shape[0], *shape[2:], shape[1]])
        return [batch, channels, *spatial], 0
    if layout in ("sliced", "transposed"):  # a vector cut from a transposed matrix is strided too
        return [2 * stride for stride in _row_major(shape)], 0
    return _row_major(shape), 0


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements of its buffer a tensor reaches over."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if all(shape) else 0
