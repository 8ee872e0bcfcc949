import torch


def reference(q, k, v, mask):
    return torch.softmax(q @ k.mT * q.shape[-1] ** -0.5 + mask, -1) @ v


def make_inputs(batch, seq, dim):
    q, k, v = (torch.randn(batch, seq, dim, requires_grad=True) for _ in range(3))
    lengths = torch.randint(1, seq + 1, (batch, 1, 1))
    hidden = torch.ones(seq, seq, dtype=torch.bool).triu(1) | (torch.arange(seq) >= lengths)
    return q, k, v, torch.zeros(batch, seq, seq).masked_fill(hidden, torch.finfo(torch.float32).min)


DOMAIN = {"batch": range(1, 4), "seq": range(2, 20), "dim": [4, 8]}
FIXED_VALUES = ["mask"]
