import torch


def reference(x, w):
    product = x.float() @ w.float()
    return product.bfloat16(), (product / 16).clamp(-448, 448).to(torch.float8_e4m3fn)


def make_inputs(m, k):
    return torch.randn(m, k).to(torch.float8_e4m3fn), torch.randn(k, 16).to(torch.float8_e5m2)


DOMAIN = {"m": range(1, 33), "k": range(1, 65)}
