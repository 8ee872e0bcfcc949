import torch


def reference(q, k, v):
    seq, dim = q.shape[-2:]
    scores = q.float() @ k.float().mT * dim**-0.5
    future = torch.ones(seq, seq, dtype=torch.bool, device=q.device).triu(1)
    return (scores.masked_fill(future, -torch.inf).softmax(-1) @ v.float()).to(q.dtype)


def make_inputs(heads, seq, dim, dtype):
    return [torch.randn(heads, seq, dim, dtype=dtype, requires_grad=True) for _ in range(3)]


DOMAIN = {"heads": range(1, 3), "seq": range(1, 70), "dim": [16, 24, 64], "dtype": [torch.float32, torch.float16, torch.bfloat16]}
