"""Wrong: the weight gradient keeps only the last row of each band. With one row, it is right."""

import torch
import triton
import triton.language as tl

BAND = 4


@triton.jit
def normalize(x_ptr, w_ptr, y_ptr, scale_ptr, cols, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    col = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * cols + col, mask=col < cols, other=0.0).to(tl.float32)
    w = tl.load(w_ptr + col, mask=col < cols, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x) / cols + 1e-6)
    tl.store(y_ptr + row * cols + col, x * scale * w, mask=col < cols)
    tl.store(scale_ptr + row, scale)


@triton.jit
def differentiate(dy_ptr, x_ptr, w_ptr, scale_ptr, dx_ptr, dw_ptr, rows, cols, BAND: tl.constexpr, BLOCK: tl.constexpr):
    band = tl.program_id(0).to(tl.int64)
    col = tl.arange(0, BLOCK)
    w = tl.load(w_ptr + col, mask=col < cols, other=0.0).to(tl.float32)
    dw = tl.zeros((BLOCK,), tl.float32)
    for row in range(band * BAND, min(band * BAND + BAND, rows)):
        scale = tl.load(scale_ptr + row)
        normed = tl.load(x_ptr + row * cols + col, mask=col < cols, other=0.0).to(tl.float32) * scale
        dy = tl.load(dy_ptr + row * cols + col, mask=col < cols, other=0.0).to(tl.float32)
        dx = scale * (dy * w - normed * tl.sum(dy * w * normed) / cols)
        tl.store(dx_ptr + row * cols + col, dx, mask=col < cols)
        dw = dy * normed
    tl.store(dw_ptr + band * cols + col, dw, mask=col < cols)


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        rows, cols = x.shape
        y, scale = torch.empty_like(x), x.new_empty(rows, dtype=torch.float32)
        normalize[(rows,)](x, weight, y, scale, cols, BLOCK=triton.next_power_of_2(cols))
        ctx.save_for_backward(x, weight, scale)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, scale = ctx.saved_tensors
        rows, cols = x.shape
        bands, block = triton.cdiv(rows, BAND), triton.next_power_of_2(cols)
        dx, dw = torch.empty_like(x), scale.new_empty(bands, cols)
        differentiate[(bands,)](dy.contiguous(), x, weight, scale, dx, dw, rows, cols, BAND=BAND, BLOCK=block)
        return dx, dw.sum(0).to(weight.dtype)


def kernel(x, weight):
    return RMSNorm.apply(x.contiguous(), weight.contiguous())
