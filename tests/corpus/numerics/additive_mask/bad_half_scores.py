import torch


def kernel(scores, keep):
    return scores.half().float().masked_fill(~keep, -torch.inf).softmax(-1)
