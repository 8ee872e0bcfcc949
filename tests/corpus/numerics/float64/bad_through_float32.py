import torch


def kernel(x, w):
    return torch.tanh(x @ w).float().double().sum(-1)
