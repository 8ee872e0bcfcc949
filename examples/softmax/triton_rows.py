"""Right: each program holds one row."""

import triton
import triton.language as tl


@triton.jit
def softmax(x_ptr, y_ptr, row_stride, col_stride, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    col = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * row_stride + col * col_stride, mask=col < cols, other=-float("inf")).to(tl.float32)
    weights = tl.exp(x - tl.max(x))
    tl.store(y_ptr + row * cols + col, weights / tl.sum(weights), mask=col < cols)


def kernel(x):
    rows, cols = x.shape
    y = x.new_empty(rows, cols)
    softmax[(rows,)](x, y, *x.stride(), cols, BLOCK=triton.next_power_of_2(cols))
    return y
