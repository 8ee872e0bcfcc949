import torch
import triton
import triton.language as tl


@triton.jit
def dot(a, b, c, N: tl.constexpr):
    i = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(c + i, tl.dot(tl.load(a + i), tl.load(b + i)))
def kernel(a, b):
    c = torch.empty_like(a)
    dot[(1,)](a, b, c, len(a))
    return c
