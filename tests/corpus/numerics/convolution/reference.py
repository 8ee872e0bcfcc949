import torch
import torch.nn.functional as F


def reference(x, weight, gain):
    return F.silu(F.group_norm(F.conv2d(x, weight, padding=1), 2, gain))


def make_inputs(channels, size):
    shapes = (2, channels, size, size), (4, channels, 3, 3), (4,)
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


DOMAIN = {"channels": range(1, 9), "size": range(1, 13)}
