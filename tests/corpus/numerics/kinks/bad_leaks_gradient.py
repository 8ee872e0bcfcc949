import torch


def kernel(x, y):
    leak = torch.where(y < 0, y - y.detach(), 0)
    return x.abs() + y.relu() + 0.01 * leak, x.amax(-1), y.max(-1).values
