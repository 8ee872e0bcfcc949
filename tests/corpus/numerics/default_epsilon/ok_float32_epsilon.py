def kernel(x):
    return x / (x.square().mean(-1, keepdim=True) + 2.0**-23).sqrt()
