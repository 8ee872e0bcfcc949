

def kernel(a, b):
    left, right = a.float(), b.float()
    acc = left.new_zeros(a.shape[0], b.shape[1])
    for i in range(a.shape[1]):
        acc += left[:, i, None] * right[None, i, :]
    return acc.to(a.dtype)
