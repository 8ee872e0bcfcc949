"""Right, and faster on a CPU: an explicit step that turns one softmax into the gradient, in place."""

import torch


def forward_backward(logits, target):
    h, counted = logits.float(), target != -100
    share = (counted / counted.sum())[:, None]
    index = torch.where(counted, target, 0)[:, None]
    probs = h.softmax(-1)
    # The largest probability never underflows, so the log-sum-exp can be read off it.
    log_sum = h.amax(-1, keepdim=True) - probs.amax(-1, keepdim=True).log()
    loss = (share * (log_sum - h.gather(1, index))).sum()
    return loss, [probs.mul_(share).scatter_add_(1, index, -share).to(logits.dtype)]
