import torch
import triton

try:
    backend = triton.runtime.driver.active.get_current_target().backend
except RuntimeError:
    backend = "cpu"
HOPPER = backend == "cuda" and torch.cuda.get_device_capability()[0] == 9

import torch
import triton
import triton.language as tl


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, i < n) * 2, i < n)


@triton.jit
def broken(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if n > 0:
        v = tl.load(x + i, i < n) * 2   # defined in one branch only: Python accepts it, the compiler does not
    tl.store(y + i, v, i < n)

def kernel(x):
    y = torch.empty_like(x)
    broken[(triton.cdiv(len(x), 64),)](x, y, len(x), 64)
    return y
