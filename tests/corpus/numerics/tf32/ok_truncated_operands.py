import torch


def kernel(a, b):
    a, b = ((x.contiguous().view(torch.int32) & ~0x1FFF).view(torch.float32) for x in (a, b))
    return a @ b
