"""Wrong: the running sum is not rescaled when the maximum rises. Within one tile of keys, it is right."""

import torch
import triton
import triton.language as tl

TILE = 64


@triton.jit
def attention(q_ptr, k_ptr, v_ptr, out_ptr, length, scale, WIDTH: tl.constexpr, TILE: tl.constexpr):
    lanes = tl.program_id(1).to(tl.int64) * length * WIDTH + tl.arange(0, WIDTH)[None, :]
    query = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    q = tl.load(q_ptr + lanes + query * WIDTH, mask=query < length, other=0.0)
    peak = tl.full((TILE, 1), -float("inf"), tl.float32)
    mass = tl.zeros((TILE, 1), tl.float32)
    out = tl.zeros((TILE, WIDTH), tl.float32)
    for tile in range(tl.program_id(0) + 1):
        key = tile * TILE + tl.arange(0, TILE)[:, None]
        k = tl.load(k_ptr + lanes + key * WIDTH, mask=key < length, other=0.0)
        v = tl.load(v_ptr + lanes + key * WIDTH, mask=key < length, other=0.0)
        scores = tl.where(query >= key.T, tl.dot(q, k.T, input_precision="ieee") * scale, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        weights, decay = tl.exp(scores - higher), tl.exp(peak - higher)
        mass += tl.sum(weights, 1, keep_dims=True)
        out = out * decay + tl.dot(weights.to(v.dtype), v, input_precision="ieee")
        peak = higher
    tl.store(out_ptr + lanes + query * WIDTH, out / mass, mask=query < length)


def kernel(q, k, v):
    heads, length, width = q.shape
    q, k, v = (tensor.contiguous() for tensor in (q, k, v))
    out = torch.empty_like(q)
    attention[(triton.cdiv(length, TILE), heads)](q, k, v, out, length, width**-0.5, WIDTH=width, TILE=TILE)
    return out
