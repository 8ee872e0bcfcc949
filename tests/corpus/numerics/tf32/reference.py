import torch


def reference(a, b):
    return a @ b


def make_inputs(m, k):
    return torch.randn(m, k), torch.randn(k, 24)


PRECISION = "tf32"
DOMAIN = {"m": range(1, 20), "k": range(1, 600)}
