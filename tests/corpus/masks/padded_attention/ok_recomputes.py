import torch


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, mask):
        scores = q @ k.mT * q.shape[-1] ** -0.5 + mask
        log_sum = scores.logsumexp(-1, keepdim=True)
        out = (scores - log_sum).exp() @ v
        ctx.save_for_backward(q, k, v, mask, log_sum, out)
        return out

    @staticmethod
    def backward(ctx, grad):
        q, k, v, mask, log_sum, out = ctx.saved_tensors
        scale = q.shape[-1] ** -0.5
        probs = (q @ k.mT * scale + mask - log_sum).exp()
        to_scores = probs * (grad @ v.mT - (grad * out).sum(-1, keepdim=True)) * scale
        return to_scores @ k, to_scores.mT @ q, probs.mT @ grad, None


def kernel(q, k, v, mask):
    return Attention.apply(q, k, v, mask)
