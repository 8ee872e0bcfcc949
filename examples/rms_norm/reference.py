"""RMSNorm as in Llama, computed in float32, with the gradients of both inputs."""

import torch


def reference(x, weight):
    h = x.float()
    return (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6) * weight.float()).to(x.dtype)


def make_inputs(rows, cols, dtype):
    return torch.randn(rows, cols, dtype=dtype, requires_grad=True), torch.randn(cols, dtype=dtype, requires_grad=True)


DOMAIN = {"rows": range(1, 17), "cols": range(1, 700), "dtype": [torch.float32, torch.bfloat16]}
BENCHMARKS = [{"rows": 512, "cols": 1024, "dtype": torch.float32}]
