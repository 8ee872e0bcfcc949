def kernel(x, w1, b1, w2):
    return ((x @ w1.T) + b1).clamp_min(0) @ w2.T
