"""The gradients by the chain rule, and AdamW as its paper writes it."""

import math

import torch
import torch.nn.functional as F

BETA1, BETA2, EPS, DECAY = 0.9, 0.95, 1e-8, 0.1


@torch.no_grad()
def kernel(x, labels, weights, means, squares, step, lr):
    before = x @ weights[0].T
    below = 0.5 * (1 + torch.erf(before / math.sqrt(2)))
    hidden = before * below
    log_probs = (hidden @ weights[1].T).log_softmax(1)

    d_logits = (log_probs.exp() - F.one_hot(labels, len(weights[1]))) / len(x)
    density = torch.exp(-before * before / 2) / math.sqrt(2 * math.pi)
    d_before = (d_logits @ weights[1]) * (below + before * density)

    for weight, gradient, mean, square in zip(
        weights, (d_before.T @ x, d_logits.T @ hidden), means, squares, strict=True
    ):
        mean.mul_(BETA1).add_(gradient, alpha=1 - BETA1)
        square.mul_(BETA2).add_(gradient * gradient, alpha=1 - BETA2)
        direction = (mean / (1 - BETA1**step)) / ((square / (1 - BETA2**step)).sqrt() + EPS)
        weight -= lr * (direction + DECAY * weight)
    return F.nll_loss(log_probs, labels)
