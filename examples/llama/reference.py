"""A Llama-style model and its loss: RMSNorm, RoPE, grouped-query attention, SwiGLU and cross-entropy."""

import torch
import torch.nn.functional as F

EPS = 1e-5
ROPE_BASE = 10_000.0


def rms_norm(x, gain):
    h = x.float()
    return (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + EPS) * gain.float()).to(x.dtype)


def rope(x):
    seq, head_dim = x.shape[-2:]
    frequencies = ROPE_BASE ** (-torch.arange(0, head_dim, 2, device=x.device) / head_dim)
    angles = torch.outer(torch.arange(seq, device=x.device), frequencies)
    cos, sin = angles.cos(), angles.sin()
    first, second = x.float().chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


def block(x, layer, head_dim):
    normed = rms_norm(x, layer["attention_gain"])
    q = F.linear(normed, layer["w_q"]).unflatten(-1, (-1, head_dim)).transpose(1, 2)
    k = F.linear(normed, layer["w_k"]).unflatten(-1, (-1, head_dim)).transpose(1, 2)
    v = F.linear(normed, layer["w_v"]).unflatten(-1, (-1, head_dim)).transpose(1, 2)
    attended = F.scaled_dot_product_attention(rope(q), rope(k), v, is_causal=True, enable_gqa=True)
    x = x + F.linear(attended.transpose(1, 2).flatten(2), layer["w_o"])
    normed = rms_norm(x, layer["mlp_gain"])
    mixed = F.silu(F.linear(normed, layer["w_gate"])) * F.linear(normed, layer["w_up"])
    return x + F.linear(mixed, layer["w_down"])


def reference(tokens, targets, embedding, layers, gain, w_head, head_dim):
    x = F.embedding(tokens, embedding)
    for layer in layers:
        x = block(x, layer, head_dim)
    logits = F.linear(rms_norm(x, gain), w_head)
    return F.cross_entropy(logits.float().flatten(0, 1), targets.flatten())


def make_inputs(batch, seq, depth, kv_heads, group, head_dim, vocab, dtype):
    kv_dim, dim = kv_heads * head_dim, group * kv_heads * head_dim
    hidden = 2 * dim + 3

    def matrix(rows, cols):
        return (torch.randn(rows, cols) / cols**0.5).to(dtype).requires_grad_()

    def gain():
        return (1 + 0.1 * torch.randn(dim)).to(dtype).requires_grad_()

    def layer():
        attention = {"w_q": matrix(dim, dim), "w_k": matrix(kv_dim, dim), "w_v": matrix(kv_dim, dim)}
        mlp = {"w_gate": matrix(hidden, dim), "w_up": matrix(hidden, dim), "w_down": matrix(dim, hidden)}
        return {"attention_gain": gain(), **attention, "w_o": matrix(dim, dim), "mlp_gain": gain(), **mlp}

    tokens, targets = torch.randint(vocab, (2, batch, seq))
    return tokens, targets, matrix(vocab, dim), [layer() for _ in range(depth)], gain(), matrix(vocab, dim), head_dim


DOMAIN = {
    "batch": [1, 2],
    "seq": [1, 5, 9],
    "depth": [1, 2],
    "kv_heads": [1, 2],
    "group": [1, 3],
    "head_dim": [4, 6],
    "vocab": [7, 19],
    "dtype": [torch.float32, torch.bfloat16],
}
BENCHMARKS = [
    {"batch": 2, "seq": 32, "depth": 2, "kv_heads": 2, "group": 2, "head_dim": 16, "vocab": 64, "dtype": torch.float32}
]
EQUIVALENCE = "structural"
