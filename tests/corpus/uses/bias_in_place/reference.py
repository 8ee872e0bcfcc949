# https://github.com/pytorch/pytorch/issues/5871
import torch


def reference(h, bias):
    h += bias
    return h


def make_inputs(rows, cols):
    return torch.randn(rows, cols), torch.randn(cols, requires_grad=True)


DOMAIN = {"rows": range(1, 9), "cols": range(1, 65)}
