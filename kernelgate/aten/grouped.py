"""The grouped matrix product of mixtures of experts, as plain ones. PyTorch has it only in a few dtypes."""

import itertools

import torch
from torch import Tensor


def grouped_product(
    a: Tensor, b: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, out_dtype: torch.dtype | None = None
) -> Tensor:
    """`offs` are the ends of the groups along the dimension that only a 2-D operand has, or that two of them share."""
    if offs is None:
        result = torch.bmm(a, b)
    else:
        groups = list(itertools.starmap(slice, itertools.pairwise([0, *map(int, offs)])))
        if a.dim() == b.dim():
            result = torch.stack([torch.mm(a[:, group], b[group]) for group in groups])
        elif a.dim() == 2:
            parts = [torch.mm(a[group], b[at]) for at, group in enumerate(groups)]
            result = torch.cat([*parts, a.new_empty(len(a) - groups[-1].stop, b.shape[-1])])
        else:
            parts = [torch.mm(a[at], b[:, group]) for at, group in enumerate(groups)]
            result = torch.cat([*parts, a.new_empty(a.shape[1], b.shape[-1] - groups[-1].stop)], 1)
    return (result if bias is None else result + bias).to(out_dtype or a.dtype)
