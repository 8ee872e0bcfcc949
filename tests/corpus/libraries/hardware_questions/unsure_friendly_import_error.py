import torch
import triton
import triton.language as tl


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, i < n) * 2, i < n)

try:
    import some_package_that_is_not_installed
except ModuleNotFoundError:
    raise ImportError("please pip install some_package_that_is_not_installed")

def kernel(x):
    y = torch.empty_like(x)
    double[(triton.cdiv(len(x), 64),)](x, y, len(x), 64)
    return y
