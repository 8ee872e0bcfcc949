import torch


def kernel(scores, keep):
    return scores.masked_fill(~keep, -torch.inf).softmax(-1)
