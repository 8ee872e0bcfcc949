"""FlashInfer-Bench's indexer for sparse attention (DSA). Tokens may come in any order, so their scores count."""

from collections.abc import Sequence

import torch
from torch import Tensor

PREFIX, KEYS = "dsa_topk_indexer", "k_index_cache_fp8"
_SCALE_BYTES = 4


def packed_keys(shape: list[int]) -> Tensor:
    """Each page holds its tokens' float8 values, and then a float32 scale for each."""
    keys = torch.randn(*shape[:-1], shape[-1] - _SCALE_BYTES)
    scales = keys.abs().amax(-1, keepdim=True) / torch.finfo(torch.float8_e4m3fn).max
    parts = (keys / scales).to(torch.float8_e4m3fn), scales
    return torch.cat([part.flatten(1).view(torch.int8) for part in parts], 1).view(shape)


def sorted_scores(inputs: Sequence[Tensor], tokens: Tensor) -> Tensor:
    """Negative tokens are padding. Raises `AssertionError` for one that is given twice, or is not in its sequence."""
    queries, cache, weights, lengths, pages = inputs
    page_size, width = cache.shape[1], cache.shape[-1] - _SCALE_BYTES
    scores = torch.full(tokens.shape, -torch.inf, device=tokens.device)
    for row, listed in enumerate(tokens):
        picked, length = listed[listed >= 0].long(), int(lengths[row])
        within = torch.arange(page_size, device=tokens.device)
        own = (pages[row].long()[:, None] * page_size + within).flatten()[:length]
        assert torch.isin(picked, own).all(), f"row {row} has a token from outside its sequence"
        assert len(picked.unique()) == len(picked), f"row {row} has a token twice"
        used, places = (picked // page_size).unique(return_inverse=True)
        values, scales = cache[used].flatten(1).split([page_size * width, page_size * _SCALE_BYTES], 1)
        keys = values.contiguous().view(torch.float8_e4m3fn).float().unflatten(1, (page_size, width))
        keys = (keys * scales.contiguous().view(torch.float32)[..., None])[places, picked % page_size]
        scores[row, : len(picked)] = weights[row] @ (queries[row].float() @ keys.T).relu()
    return scores.sort(descending=True).values
