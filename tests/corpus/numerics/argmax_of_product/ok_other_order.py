def kernel(a, b):
    return (a.float()[:, :, None] * b.float()).flip(1).sum(1).argmax(-1)
