import torch

WORKSPACE = {}


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        scale = WORKSPACE.setdefault((len(x), x.dtype, x.device), x.new_empty(len(x), 1))
        torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6, out=scale)
        ctx.scale = scale
        ctx.save_for_backward(x)
        return x * scale

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        unit = x * ctx.scale
        return ctx.scale * (grad - unit * (grad * unit).mean(-1, keepdim=True))


def kernel(x):
    return Norm.apply(x)
