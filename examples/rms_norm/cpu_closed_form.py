"""Right, and faster on a CPU: the gradient in closed form, with fewer passes over memory than autograd makes."""

import torch


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        h = x.float()
        scale = (torch.linalg.vector_norm(h, dim=-1, keepdim=True).square_() / x.shape[-1] + 1e-6).rsqrt_()
        normed = h * scale
        ctx.save_for_backward(normed, scale, weight)
        return (normed * weight.float()).to(x.dtype)

    @staticmethod
    def backward(ctx, dy):
        normed, scale, weight = ctx.saved_tensors
        g, w = dy.float(), weight.float()
        work = g * normed
        dw, along = work.sum(0), (work @ w)[:, None] / normed.shape[-1]
        dx = torch.mul(g, w, out=work).addcmul_(normed, along, value=-1).mul_(scale)
        return dx.to(dy.dtype), dw.to(weight.dtype)


def kernel(x, weight):
    return RMSNorm.apply(x, weight)
