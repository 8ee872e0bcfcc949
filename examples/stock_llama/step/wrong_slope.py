"""Wrong: the same step, with a slip in the gate's derivative in SwiGLU's backward kernel."""

import fused
import triton
import triton.language as tl
from fused import tile
from submission import kernel

__all__ = ["kernel"]


@triton.jit
def swiglu_backward(gate_ptr, up_ptr, dy_ptr, d_gate_ptr, d_up_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    _, _, at, live = tile(rows, cols, ROWS, COLS)
    gate, dy = tl.load(gate_ptr + at, live, 0.0), tl.load(dy_ptr + at, live, 0.0)
    opening = tl.sigmoid(gate)
    slope = opening * (1 + gate * opening)  # the fault: the last factor is 1 - opening
    tl.store(d_gate_ptr + at, dy * tl.load(up_ptr + at, live, 0.0) * slope, live)
    tl.store(d_up_ptr + at, dy * gate * opening, live)


fused.swiglu_backward = swiglu_backward
