import torch


def reference(ids, keep):
    return (ids * keep).cumsum(-1), (ids % 7 == 0) & keep


def make_inputs(n):
    return torch.randint(-(2**55), 2**55, (n,)), torch.rand(n) < 0.5


DOMAIN = {"n": range(1, 100)}
