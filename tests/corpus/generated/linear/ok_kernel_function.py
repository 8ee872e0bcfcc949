import torch
import triton
import triton.language as tl


@triton.jit
def lin(x, w, b, y):
    i, j, k = tl.arange(0, 16), tl.arange(0, 16), tl.arange(0, 32)
    acc = tl.dot(tl.load(x + i[:, None] * 32 + k[None, :]), tl.load(w + j[None, :] * 32 + k[:, None]), input_precision="ieee")
    tl.store(y + i[:, None] * 16 + j[None, :], acc + tl.load(b + j)[None, :])
def kernel_function(x, weight, bias):
    y = torch.empty(16, 16, device=x.device)
    lin[(1,)](x, weight, bias, y)
    return y
