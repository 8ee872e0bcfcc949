"""Triton kernels for RMSNorm, SwiGLU and the loss. Each program takes some rows of a matrix."""

import torch
import triton
import triton.language as tl

ROWS = 16
IGNORED = tl.constexpr(-100)


def launch(kernel, like, *arguments):
    """Over the rows of `like`."""
    cols = like.shape[-1]
    rows = like.numel() // cols
    arguments = [x.contiguous() if isinstance(x, torch.Tensor) else x for x in arguments]
    kernel[(triton.cdiv(rows, ROWS),)](*arguments, rows, cols, ROWS=ROWS, COLS=triton.next_power_of_2(cols))


@triton.jit
def tile(rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    col = tl.arange(0, COLS)[None, :]
    return row, col, row * cols + col, (row < rows) & (col < cols)


@triton.jit
def norm(x_ptr, weight_ptr, y_ptr, eps, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    _, col, at, live = tile(rows, cols, ROWS, COLS)
    x = tl.load(x_ptr + at, live, 0.0)
    rstd = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / cols + eps)
    tl.store(y_ptr + at, x * rstd * tl.load(weight_ptr + col, col < cols, 0.0), live)


@triton.jit
def norm_backward(x_ptr, weight_ptr, dy_ptr, dx_ptr, dw_ptr, eps, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    _, col, at, live = tile(rows, cols, ROWS, COLS)
    x, dy = tl.load(x_ptr + at, live, 0.0), tl.load(dy_ptr + at, live, 0.0)
    rstd = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / cols + eps)
    unit, scaled = x * rstd, dy * tl.load(weight_ptr + col, col < cols, 0.0)
    tl.store(dx_ptr + at, rstd * (scaled - unit * tl.sum(scaled * unit, 1, keep_dims=True) / cols), live)
    tl.atomic_add(dw_ptr + col, tl.sum(dy * unit, 0, keep_dims=True), col < cols)


@triton.jit
def swiglu(gate_ptr, up_ptr, y_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    _, _, at, live = tile(rows, cols, ROWS, COLS)
    gate = tl.load(gate_ptr + at, live, 0.0)
    tl.store(y_ptr + at, gate * tl.sigmoid(gate) * tl.load(up_ptr + at, live, 0.0), live)


@triton.jit
def swiglu_backward(gate_ptr, up_ptr, dy_ptr, d_gate_ptr, d_up_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    _, _, at, live = tile(rows, cols, ROWS, COLS)
    gate, dy = tl.load(gate_ptr + at, live, 0.0), tl.load(dy_ptr + at, live, 0.0)
    opening = tl.sigmoid(gate)
    slope = opening * (1 + gate * (1 - opening))
    tl.store(d_gate_ptr + at, dy * tl.load(up_ptr + at, live, 0.0) * slope, live)
    tl.store(d_up_ptr + at, dy * gate * opening, live)


@triton.jit
def loss(logits_ptr, labels_ptr, losses_ptr, d_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    """Each row's loss, and its gradient."""
    row, col, at, live = tile(rows, cols, ROWS, COLS)
    label = tl.load(labels_ptr + row, row < rows, IGNORED)
    logits = tl.where(col < cols, tl.load(logits_ptr + at, live, 0.0), float("-inf"))
    shifted = logits - tl.max(logits, 1, keep_dims=True)
    weights = tl.exp(shifted)
    total = tl.sum(weights, 1, keep_dims=True)
    picked = tl.sum(tl.where(col == label, shifted, 0.0), 1, keep_dims=True)
    tl.store(losses_ptr + row, tl.where(label == IGNORED, 0.0, tl.log(total) - picked), row < rows)
    tl.store(d_ptr + at, tl.where(label == IGNORED, 0.0, weights / total - (col == label).to(tl.float32)), live)
