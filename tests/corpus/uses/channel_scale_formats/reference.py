# https://github.com/pytorch/pytorch/pull/64100
import torch


def reference(x, scale):
    return x * scale[:, None, None]


def make_inputs(n, c, h, w):
    return torch.randn(n, c, h, w, requires_grad=True), torch.randn(c, requires_grad=True)


DOMAIN = {"n": range(1, 4), "c": range(1, 9), "h": range(1, 9), "w": range(1, 9)}
