import torch
import torch.nn.functional as F


def reference(x):
    return F.rms_norm(x, x.shape[-1:])


def make_inputs(rows, cols):
    return (torch.randn(rows, cols),)


DOMAIN = {"rows": range(1, 5), "cols": range(1, 100)}
