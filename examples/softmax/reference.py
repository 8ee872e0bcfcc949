"""Softmax over rows, as the textbook writes it."""

import torch


def reference(x):
    h = x.float()
    weights = (h - h.amax(-1, keepdim=True)).exp()
    return (weights / weights.sum(-1, keepdim=True)).to(x.dtype)


def make_inputs(rows, cols, dtype):
    return (torch.randn(rows, cols, dtype=dtype),)


DOMAIN = {"rows": range(1, 9), "cols": range(1, 1200), "dtype": [torch.float32, torch.float16]}
BENCHMARKS = [{"rows": 1024, "cols": 1024, "dtype": torch.float32}]
