"""Right, and faster on a CPU: PyTorch's own fused operation."""


def kernel(x):
    return x.softmax(-1)
