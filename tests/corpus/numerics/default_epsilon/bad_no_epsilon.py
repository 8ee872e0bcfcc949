def kernel(x):
    return x / (x.square().mean(-1, keepdim=True) + 1e-30).sqrt()
