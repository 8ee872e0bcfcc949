import torch


def reference(x, gain):
    return (x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5) * gain).tanh().sum()


def make_inputs(tokens, width):
    return torch.randn(tokens, width), torch.randn(width, requires_grad=True)


DOMAIN = {"tokens": [4, 12], "width": range(2, 8)}
