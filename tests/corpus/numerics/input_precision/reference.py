import torch


def reference(x, weight):
    h = x.float()
    return (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6) * weight.float()).to(x.dtype)


def make_inputs(rows, cols, dtype):
    return torch.randn(rows, cols, dtype=dtype, requires_grad=True), torch.randn(cols, dtype=dtype, requires_grad=True)


PRECISION = "input"
DOMAIN = {"rows": range(1, 33), "cols": range(1, 200), "dtype": [torch.float16, torch.bfloat16]}
