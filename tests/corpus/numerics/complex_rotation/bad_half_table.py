import torch


def kernel(x, angle):
    h, cos, sin = x.float(), angle.cos().half().float(), angle.sin()
    even, odd = h[:, 0::2], h[:, 1::2]
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2).to(x.dtype)
