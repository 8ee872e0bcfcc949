import torch

CL = torch.channels_last


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, s):
        ctx.save_for_backward(x, s)
        return x * s[:, None, None]

    @staticmethod
    def backward(ctx, g):
        x, s = ctx.saved_tensors
        c = x.shape[1]
        if not x.is_contiguous(memory_format=CL):
            x = x.contiguous()
        if g.is_contiguous(memory_format=CL) and x.is_contiguous(memory_format=CL):
            flat = lambda t: t.as_strided((t.numel() // c, c), (c, 1))
            ds = (flat(g) * flat(x)).sum(0)
        else:
            ds = (g * x).sum((0, 2, 3))
        return g * s[:, None, None], ds


def kernel(x, scale):
    return Scale.apply(x, scale)
