import torch


class Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, allowed, target):
        shown = logits.masked_fill(~allowed, float("-inf"))
        shifted = shown - shown.amax(-1, keepdim=True)
        log_probs = shifted - shifted.exp().sum(-1, keepdim=True).log()
        ctx.save_for_backward(log_probs, target)
        return -log_probs.gather(1, target[:, None]).sum() / len(target)

    @staticmethod
    def backward(ctx, grad):
        log_probs, target = ctx.saved_tensors
        chosen = torch.zeros_like(log_probs).scatter(1, target[:, None], 1.0)
        return (log_probs.exp() - chosen) * (grad / len(target)), None, None


def kernel(logits, allowed, target):
    return Loss.apply(logits, allowed, target)
