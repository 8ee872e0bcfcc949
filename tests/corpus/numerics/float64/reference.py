import torch


def reference(x, w):
    return torch.tanh(x @ w).sum(-1)


def make_inputs(rows, cols):
    return torch.randn(rows, cols, dtype=torch.float64, requires_grad=True), torch.randn(cols, 8, dtype=torch.float64) / 8


DOMAIN = {"rows": range(1, 9), "cols": range(1, 200)}
