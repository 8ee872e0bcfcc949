import torch


def reference(a, b):
    return (a[:, :, None] * b[None]).sum(1)   # a @ b, as naive recurrent references spell it
def make_inputs(n):
    return torch.randn(n, n), torch.randn(n, n)
DOMAIN = {"n": [16, 32]}
CONTIGUOUS = True
PRECISION = "tf32"
