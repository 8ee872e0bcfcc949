"""A matrix product, accumulated in float32."""

import torch


def reference(a, b):
    return a @ b


def make_inputs(m, n, k, dtype):
    return torch.randn(m, k, dtype=dtype), torch.randn(k, n, dtype=dtype)


DOMAIN = {"m": range(1, 100), "n": range(1, 100), "k": range(1, 300), "dtype": [torch.float32, torch.float16]}
BENCHMARKS = [{"m": 256, "n": 256, "k": 256, "dtype": torch.float16}]
