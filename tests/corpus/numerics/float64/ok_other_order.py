import torch


def kernel(x, w):
    return torch.tanh((x[:, :, None] * w).flip(1).sum(1)).flip(-1).sum(-1)
