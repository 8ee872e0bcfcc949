import torch


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        scale = (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        ctx.save_for_backward(x, weight, scale)
        return (x * scale * weight).to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        x, weight, scale = ctx.saved_tensors
        normed = x * scale
        g = dy.float() * weight
        dx = (g - normed * (g * normed).mean(-1, keepdim=True)) * scale
        dw = torch.zeros_like(weight)
        for row in dy * normed:
            dw += row.to(dw.dtype)
        return dx.to(x.dtype), dw.to(weight.dtype)


def kernel(x, weight):
    return Norm.apply(x, weight)
