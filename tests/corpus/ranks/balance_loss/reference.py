import torch


def reference(logits):
    return logits.softmax(-1).mean(0).square().sum()


def make_inputs(tokens, experts):
    return (torch.randn(tokens, experts),)


DOMAIN = {"tokens": [4, 8], "experts": [2, 5]}
