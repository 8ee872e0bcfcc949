"""The explicit step on a 2 x 2 mesh: data parallel over the batch, and tensor parallel over heads and hidden units.

Every rank is given the whole inputs. Its part of a dimension may be shorter than another's, or empty.
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Shard

RANKS = [4]
EPS = 1e-5
ROPE_BASE = 10_000.0
MESH = init_device_mesh("cuda", (2, 2), mesh_dim_names=("data", "tensor"))


def own(whole, axis):
    """This rank's part of the first dimension, cut as DTensor cuts it."""
    size = -(-len(whole) // MESH[axis].size())
    return whole[size * MESH.get_local_rank(axis) :][:size]


def summed(part, axis):
    dist.all_reduce(part := part.contiguous(), group=MESH.get_group(axis))
    return part


def assembled(part, like):
    """From each rank's gradient for its part of `like`, over its part of the batch."""
    strides = like.contiguous().stride()
    return DTensor.from_local(part, MESH, [Partial(), Shard(0)], shape=like.shape, stride=strides).full_tensor()


def norm(x, gain):
    """Like the functions below, it returns its result, and the function from that one's gradient to the others."""
    rstd = torch.rsqrt(x.square().mean(-1, keepdim=True) + EPS)
    unit = x * rstd

    def backward(dy):
        scaled = dy * gain
        return rstd * (scaled - unit * (scaled * unit).mean(-1, keepdim=True)), summed((dy * unit).sum((0, 1)), "data")

    return unit * gain, backward


def rotate(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def attention(x, layer, head_dim, cos, sin):
    """b: batch, h: key heads, g: queries for each, s and t: positions, d: a head's width, e: the model's."""
    matrices = {"w_q": layer["w_q"], "w_k": layer["w_k"], "w_v": layer["w_v"], "w_o": layer["w_o"].T}
    wholes = {name: w.unflatten(0, (len(layer["w_k"]) // head_dim, -1, head_dim)) for name, w in matrices.items()}
    w_q, w_k, w_v, w_o = (own(whole, "tensor") for whole in wholes.values())
    q, k, v = (torch.einsum("bse,hgde->bhgsd", x, w) for w in (w_q, w_k, w_v))
    q, k = rotate(q, cos, sin), rotate(k, cos, sin)
    future = torch.ones(len(cos), len(cos), dtype=torch.bool, device=x.device).triu(1)
    weights = (q @ k.mT * head_dim**-0.5).masked_fill(future, -torch.inf).softmax(-1)
    attended = weights @ v

    def backward(dy):
        d_attended = torch.einsum("bse,hgde->bhgsd", dy, w_o)
        d_weights = d_attended @ v.mT
        d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdim=True)) * head_dim**-0.5
        d_q, d_k = rotate(d_scores @ k, cos, -sin), rotate((d_scores.mT @ q).sum(2, keepdim=True), cos, -sin)
        d_v = (weights.mT @ d_attended).sum(2, keepdim=True)
        pairs = {"w_q": (d_q, x), "w_k": (d_k, x), "w_v": (d_v, x), "w_o": (attended, dy)}
        d = {n: assembled(torch.einsum("bhgsd,bse->hgde", *pair), wholes[n]).flatten(0, 2) for n, pair in pairs.items()}
        d_x = sum(torch.einsum("bhgsd,hgde->bse", *pair) for pair in ((d_q, w_q), (d_k, w_k), (d_v, w_v)))
        return summed(d_x, "tensor"), d | {"w_o": d["w_o"].T}

    return summed(torch.einsum("bhgsd,hgde->bse", attended, w_o), "tensor"), backward


def mlp(x, layer):
    wholes = {"w_gate": layer["w_gate"], "w_up": layer["w_up"], "w_down": layer["w_down"].T}
    w_gate, w_up, w_down = (own(whole, "tensor") for whole in wholes.values())
    gate, up = x @ w_gate.T, x @ w_up.T
    mixed = F.silu(gate) * up

    def backward(dy):
        d_mixed = dy @ w_down.T
        d_gate, d_up = torch.ops.aten.silu_backward(d_mixed * up, gate), d_mixed * F.silu(gate)
        pairs = {"w_gate": (d_gate, x), "w_up": (d_up, x), "w_down": (mixed, dy)}
        d = {name: assembled(torch.einsum("bsh,bse->he", *pair), wholes[name]) for name, pair in pairs.items()}
        return summed(d_gate @ w_gate + d_up @ w_up, "tensor"), d | {"w_down": d["w_down"].T}

    return summed(mixed @ w_down, "tensor"), backward


def forward_backward(tokens, targets, embedding, layers, gain, w_head, head_dim):
    count, tokens, targets = targets.numel(), own(tokens, "data"), own(targets, "data")
    frequencies = ROPE_BASE ** (-torch.arange(0, head_dim, 2, device=tokens.device) / head_dim)
    angles = torch.arange(tokens.shape[1], device=tokens.device)[:, None] * frequencies
    cos, sin = angles.cos(), angles.sin()

    x, halves = embedding.float()[tokens], []
    for index, layer in enumerate({name: w.float() for name, w in layer.items()} for layer in layers):
        for name in ("attention_gain", "mlp_gain"):
            normed, norm_backward = norm(x, layer[name])
            y, backward = mlp(normed, layer) if name == "mlp_gain" else attention(normed, layer, head_dim, cos, sin)
            x = x + y
            halves.append((index, name, norm_backward, backward))
    normed, last_backward = norm(x, gain.float())
    log_probs = (normed @ w_head.float().T).log_softmax(-1)
    loss = summed(-log_probs.gather(-1, targets[..., None]).sum() / count, "data")

    d_logits = (log_probs.exp() - F.one_hot(targets, len(w_head))) / count
    d_head = summed(torch.einsum("bsv,bse->ve", d_logits, normed), "data")
    d_x, d_gain = last_backward(d_logits @ w_head.float())
    d_layers = [{} for _ in layers]
    for index, name, norm_backward, backward in reversed(halves):
        d_normed, d_weights = backward(d_x)
        d_before, d_layers[index][name] = norm_backward(d_normed)
        d_layers[index] |= d_weights
        d_x = d_x + d_before
    d_embedding = summed(d_x.new_zeros(embedding.shape).index_add_(0, tokens.flatten(), d_x.flatten(0, 1)), "data")
    in_order = [d[name] for d, layer in zip(d_layers, layers, strict=True) for name in layer]
    return loss, [d.to(embedding.dtype) for d in (d_embedding, *in_order, d_gain, d_head)]
