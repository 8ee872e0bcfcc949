import torch


def reference(weight, gradient):
    return weight - 0.1 * gradient / gradient.square().sum().sqrt().clamp(min=1)


def make_inputs(n):
    return torch.randn(n), torch.randn(n)


DOMAIN = {"n": [4, 8, 40]}
