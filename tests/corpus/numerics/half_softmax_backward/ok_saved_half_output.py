def kernel(x):
    return x.softmax(-1)
