"""The strides and offset that each layout gives a tensor of some shape."""

from collections.abc import Sequence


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
    if layout in ("sliced", "transposed"):  # a vector cut from a transposed matrix is strided too
        return [2 * stride for stride in _row_major(shape)], 0
    return _row_major(shape), 0
