def kernel(a, b):
    return (a @ b[:, :64]).argmax(-1)
