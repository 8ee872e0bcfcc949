import torch


def kernel(ids, keep):
    return torch.where(keep, ids, 0).cumsum(0), keep & (ids.fmod(7) == 0)
