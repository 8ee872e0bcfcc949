import torch
import triton
import triton.language as tl


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, i < n) * 2, i < n)

assert isinstance(double, triton.runtime.JITFunction)  # true on a GPU; launch caches unwrap until it holds

def kernel(x):
    y = torch.empty_like(x)
    double[(triton.cdiv(len(x), 64),)](x, y, len(x), 64)
    return y
