import torch
import triton
import triton.language as tl


@triton.jit
def product(x_ptr, w_ptr, wide_ptr, narrow_ptr, m, k):
    row, inner, col = tl.arange(0, 32)[:, None], tl.arange(0, 64), tl.arange(0, 16)[None, :]
    x = tl.load(x_ptr + row * k + inner[None, :], mask=(row < m) & (inner[None, :] < k), other=0.0)
    w = tl.load(w_ptr + inner[:, None] * 16 + col, mask=inner[:, None] < k, other=0.0)
    total = tl.dot(x.to(tl.float16), w.to(tl.float16))
    tl.store(wide_ptr + row * 16 + col, total, mask=row < m)
    tl.store(narrow_ptr + row * 16 + col, (total / 16).to(tl.float8e4nv), mask=row < m)


def kernel(x, w):
    m, k = x.shape
    wide, narrow = x.new_empty(m, 16, dtype=torch.bfloat16), x.new_empty(m, 16)
    product[(1,)](x.contiguous(), w.contiguous(), wide, narrow, m, k)
    return wide, narrow
