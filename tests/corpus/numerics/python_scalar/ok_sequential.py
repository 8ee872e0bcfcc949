def kernel(x):
    mean = sum(part.sum() for part in x.split(32)) / len(x)
    return x - mean, float(mean + mean)
