def kernel(a, b):
    total = 0
    for left, right in zip(a.bfloat16().split(32, 1), b.bfloat16().split(32), strict=True):
        total = total + left @ right
    return total.float()
