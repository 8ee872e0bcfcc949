# https://github.com/huggingface/transformers/issues/25306
import torch


class reference(torch.nn.Module):
    def __init__(self, d):
        super().__init__()
        self.d = d

    def forward(self, x):
        t, d = x.shape[0], self.d
        base = 10000.0 * (2 * max(t, 64) / 64 - 1) ** (d / (d - 2))
        a = torch.arange(t)[:, None] * base ** (-torch.arange(0, d, 2) / d)
        u, v = x.chunk(2, -1)
        return torch.cat([u * a.cos() - v * a.sin(), v * a.cos() + u * a.sin()], -1)


def make_module_args(t, d):
    return (d,)


def make_inputs(t, d):
    return (torch.randn(t, d, requires_grad=True),)


DOMAIN = {"t": range(1, 129), "d": [8, 16]}
