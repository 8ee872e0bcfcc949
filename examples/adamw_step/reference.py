"""A whole training step of a small classifier: the loss, autograd, and PyTorch's own AdamW, in place."""

import torch
import torch.nn.functional as F


def reference(x, labels, weights, means, squares, step, lr):
    hidden = F.gelu(F.linear(x, weights[0]))
    loss = F.cross_entropy(F.linear(hidden, weights[1]), labels)
    gradients = torch.autograd.grad(loss, weights)
    optimizer = torch.optim.AdamW(weights, lr=lr, betas=(0.9, 0.95), eps=1e-8, weight_decay=0.1)
    for weight, gradient, mean, square in zip(weights, gradients, means, squares, strict=True):
        weight.grad = gradient
        optimizer.state[weight] = {"step": torch.tensor(step - 1.0), "exp_avg": mean, "exp_avg_sq": square}
    optimizer.step()
    return loss.detach()


def make_inputs(batch, dim, classes, step):
    weights = [
        (torch.randn(shape) / shape[1] ** 0.5).requires_grad_() for shape in ((2 * dim, dim), (classes, 2 * dim))
    ]
    means = [0.1 * torch.randn_like(weight) for weight in weights]
    squares = [0.01 * torch.rand_like(weight) + 0.001 for weight in weights]
    return torch.randn(batch, dim), torch.randint(classes, (batch,)), weights, means, squares, step, 3e-3


DOMAIN = {"batch": range(1, 9), "dim": range(1, 13), "classes": range(2, 8), "step": [1, 2, 10, 100, 1000]}
BENCHMARKS = [{"batch": 64, "dim": 64, "classes": 16, "step": 100}]
FIXED_VALUES = ["squares"]
EQUIVALENCE = "structural"
