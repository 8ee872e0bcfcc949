"""Operators in terms of other operators: PyTorch's own table, and what it lacks."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernelgate.aten.grouped import grouped_product

aten = torch.ops.aten


def _scores(query: Tensor, key: Tensor, is_causal: bool, attn_mask: Tensor | None, scale: float) -> Tensor:
    scores = query @ key.mT * scale
    if is_causal:
        future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
        scores = scores.masked_fill(future, -math.inf)
    return scores if attn_mask is None else scores + attn_mask


def _widened(query: Tensor, *others: Tensor) -> list[Tensor]:
    """In the dtype of the kernel's sums, with one head for each of the query's."""
    dtype = torch.promote_types(query.dtype, torch.float32)
    return [x.to(dtype).repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (query, *others)]


def _laid_out_as_kernel(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype).transpose(1, 2).contiguous().transpose(1, 2)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    q, k, v = _widened(query, key, value)
    scores = _scores(q, k, is_causal, attn_mask, q.shape[-1] ** -0.5 if scale is None else scale)
    return torch.empty_like(query).copy_(aten._safe_softmax(scores, -1) @ v), scores.logsumexp(-1)


def _attention_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    q, k, v, grad_out, out = _widened(query, key, value, grad_out, out)
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    weights = (_scores(q, k, is_causal, attn_mask, scale) - logsumexp[..., None]).exp()
    d_scores = weights * (grad_out @ v.mT - (grad_out * out).sum(-1, keepdim=True)) * scale
    shared = [grad.unflatten(1, (key.shape[1], -1)).sum(2) for grad in (d_scores.mT @ q, weights.mT @ grad_out)]
    return tuple(_laid_out_as_kernel(grad, query.dtype) for grad in (d_scores @ k, *shared))


def _for_each(name: str) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        results = []
        for index in range(len(args[0])):
            own = [arg[index] if isinstance(arg, list) else arg for arg in args]
            factor = {"value": own.pop()} if name.startswith("addc") and len(own) == 4 else {}
            results.append(getattr(aten, name)(*own, **kwargs, **factor))
        return None if name.endswith("_") else results

    return run


ATTENTION: dict[Any, Callable[..., Any]] = {
    aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_backward,
}


@functools.cache
def decomposition(func: Any) -> Callable[..., Any] | None:
    from torch._decomp import decomposition_table

    name = func._schema.name.partition("::")[2]
    if func.namespace == "prims":
        return getattr(func, "impl_aten", None)
    if name.startswith("_foreach_") and hasattr(aten, single := name.removeprefix("_foreach_")):
        return _for_each(single)
    if name == "_grouped_mm":
        return grouped_product
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd")
    return ATTENTION.get(func) or (func.decompose if is_composite else decomposition_table.get(func))
