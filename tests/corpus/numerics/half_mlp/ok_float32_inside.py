def kernel(x, w1, b1, w2):
    return ((x.float() @ w1.float().T + b1.float()).relu() @ w2.float().T).to(x.dtype)
