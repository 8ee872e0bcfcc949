import torch


def reference(scores, keep):
    return (scores + (1.0 - keep.float()) * -1e9).softmax(-1)


def make_inputs(rows, cols):
    keep = torch.rand(rows, cols) < 0.7
    keep[:, 0] = True
    return torch.randn(rows, cols), keep


DOMAIN = {"rows": range(1, 6), "cols": range(1, 70)}
