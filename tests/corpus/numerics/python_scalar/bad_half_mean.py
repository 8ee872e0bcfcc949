def kernel(x):
    return x - x.mean().bfloat16(), x.mean().item() * 2
