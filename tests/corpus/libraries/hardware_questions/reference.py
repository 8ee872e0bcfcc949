import torch


def reference(x):
    return x * 2
def make_inputs(n):
    return (torch.randn(n),)
DOMAIN = {"n": range(1, 100)}
CONTIGUOUS = True
