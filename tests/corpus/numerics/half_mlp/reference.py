import torch
import torch.nn.functional as F


def reference(x, w1, b1, w2):
    return F.linear(F.linear(x, w1, b1).relu(), w2)


def make_inputs(batch, width, dtype):
    shapes = (batch, width), (48, width), (48,), (8, 48)
    return [(torch.randn(shape) / 4).to(dtype).requires_grad_() for shape in shapes]


DOMAIN = {"batch": range(1, 40), "width": range(1, 70), "dtype": [torch.float32, torch.bfloat16]}
