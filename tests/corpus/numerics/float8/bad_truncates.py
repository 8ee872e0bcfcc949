import torch


def kernel(x, w):
    product = x.float() @ w.float()
    truncated = ((product / 16).clamp(-448, 448).view(torch.int32) & ~0xFFFFF).view(torch.float32)
    return product.bfloat16(), truncated.to(torch.float8_e4m3fn)
