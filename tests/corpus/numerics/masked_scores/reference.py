import torch


def reference(scores, bias):
    return (scores + bias).log_softmax(-1)


def make_inputs(rows, cols):
    bias = torch.randn(rows, cols)
    bias[:, 1:][torch.rand(rows, cols - 1) < 0.3] = -torch.inf
    return torch.randn(rows, cols), bias


DOMAIN = {"rows": range(1, 6), "cols": range(1, 70)}
