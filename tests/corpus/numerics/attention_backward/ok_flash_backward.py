import torch

LOG2E = 1.4426950408889634


def product(a, b):
    return a.float() @ b.float()


def scores_in_base_two(q, k):
    future = torch.ones(q.shape[-2], q.shape[-2], dtype=torch.bool, device=q.device).triu(1)
    return (product(q, k.mT) * (q.shape[-1] ** -0.5 * LOG2E)).masked_fill(future, -torch.inf)


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        scores = scores_in_base_two(q, k)
        top = scores.amax(-1, keepdim=True)
        weights = (scores - top).exp2()
        total = weights.sum(-1, keepdim=True)
        out = (product(weights.to(v.dtype), v) / total).to(q.dtype)
        ctx.save_for_backward(q, k, v, out, top + total.log2())
        return out

    @staticmethod
    def backward(ctx, dout):
        q, k, v, out, log_sum = ctx.saved_tensors
        # Another order of summation, as when the backward pass tiles differently.
        probs = (scores_in_base_two(q.flip(-1), k.flip(-1)) - log_sum).exp2()
        correction = (dout.float() * out.float()).sum(-1, keepdim=True)
        dscores = (probs * (product(dout, v.mT) - correction)).to(q.dtype)
        scale = q.shape[-1] ** -0.5
        dq, dk = product(dscores, k) * scale, product(dscores.mT, q) * scale
        return dq.to(q.dtype), dk.to(k.dtype), product(probs.to(v.dtype).mT, dout).to(v.dtype)


def kernel(q, k, v):
    return Attention.apply(q, k, v)
