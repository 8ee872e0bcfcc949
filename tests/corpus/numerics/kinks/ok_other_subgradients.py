import torch


def kernel(x, y):
    return torch.where(x >= 0, x, -x) + torch.where(y >= 0, y, 0), x.flip(-1).max(-1).values, y.amax(-1)
