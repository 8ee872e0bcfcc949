"""Causal self-attention, forward, with the scores in float32."""

import torch


def reference(q, k, v):
    length, width = q.shape[-2:]
    scores = q.float() @ k.float().mT / width**0.5
    visible = torch.ones(length, length, dtype=torch.bool, device=q.device).tril()
    return (scores.where(visible, -torch.inf).softmax(-1) @ v.float()).to(q.dtype)


def make_inputs(heads, length, width, dtype):
    return [torch.randn(heads, length, width, dtype=dtype) for _ in "qkv"]


DOMAIN = {"heads": range(1, 4), "length": range(1, 150), "width": [16, 32, 64], "dtype": [torch.float32, torch.float16]}
BENCHMARKS = [{"heads": 2, "length": 1024, "width": 64, "dtype": torch.float32}]
