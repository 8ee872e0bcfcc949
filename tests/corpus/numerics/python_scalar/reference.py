import torch


def reference(x):
    mean = x.mean().item()
    return x - mean, mean * 2


def make_inputs(n):
    return (torch.randn(n),)


DOMAIN = {"n": range(1, 3000)}
