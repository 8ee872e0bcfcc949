import torch


def reference(logits):
    top = logits.softmax(-1).sort(descending=True, stable=True).values[:, :2]
    return top / top.sum(-1, keepdim=True)


def make_inputs(tokens, experts):
    return (torch.randn(tokens, experts, requires_grad=True),)


DOMAIN = {"tokens": range(1, 9), "experts": range(2, 17)}
