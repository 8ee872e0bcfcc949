import torch


def reference(x):
    return x.float().softmax(-1).to(x.dtype)


def make_inputs(rows, cols, dtype):
    return (torch.randn(rows, cols, dtype=dtype, requires_grad=True),)


DOMAIN = {"rows": range(1, 9), "cols": range(1, 300), "dtype": [torch.float16, torch.bfloat16]}
