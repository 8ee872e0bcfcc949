"""Right, and faster on a CPU that has no float16 arithmetic: convert once, and use the float32 routine."""


def kernel(a, b):
    return (a.float() @ b.float()).to(a.dtype)
