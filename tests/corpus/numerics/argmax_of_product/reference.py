import torch


def reference(a, b):
    return (a @ b).argmax(-1)


def make_inputs(m, n, k, dtype):
    return torch.randn(m, k, dtype=dtype), torch.randn(k, n, dtype=dtype)


DOMAIN = {"m": range(1, 40), "n": range(1, 70), "k": range(1, 100), "dtype": [torch.float32, torch.bfloat16]}
