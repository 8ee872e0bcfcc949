import torch


def reference(x, angle):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angle), angle)).flatten(-2).to(x.dtype)


def make_inputs(rows, pairs, dtype):
    return torch.randn(rows, 2 * pairs, dtype=dtype, requires_grad=True), 6 * torch.rand(rows, pairs)


FIXED_VALUES = ["angle"]
DOMAIN = {"rows": range(1, 9), "pairs": range(1, 40), "dtype": [torch.float32, torch.bfloat16]}
