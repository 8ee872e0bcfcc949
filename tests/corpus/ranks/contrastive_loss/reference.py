import torch


def reference(x, weight):
    features = x @ weight
    return (features @ features.T).tanh().mean()


def make_inputs(batch):
    return torch.randn(batch, 3) / 2, (torch.randn(3, 2) / 2).requires_grad_()


DOMAIN = {"batch": [4, 8]}
