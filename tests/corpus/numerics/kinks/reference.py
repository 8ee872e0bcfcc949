import torch


def reference(x, y):
    return x.abs() + y.relu(), x.amax(-1), y.max(-1).values


def make_inputs(rows, cols):
    return torch.randn(rows, cols, requires_grad=True), torch.randn(rows, cols, requires_grad=True)


DOMAIN = {"rows": range(1, 6), "cols": range(1, 70)}
