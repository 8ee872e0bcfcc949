"""The explicit forward and backward pass, with Triton kernels for RMSNorm, SwiGLU and the loss."""

import torch
import triton
import triton.language as tl

EPS = 1e-5
ROPE_BASE = 10_000.0
ROWS = 32  # for each program


@triton.jit
def _tile(rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    col = tl.arange(0, COLS)[None, :]
    return row, col, row * cols + col, (row < rows) & (col < cols)


@triton.jit
def _load(pointer, live, other):
    return tl.load(pointer, mask=live, other=other).to(tl.float32)


def _launch(kernel, matrix, *others):
    rows, cols = matrix.shape
    arguments = [x.contiguous() if isinstance(x, torch.Tensor) else x for x in (matrix, *others)]
    kernel[(triton.cdiv(rows, ROWS),)](*arguments, rows, cols, ROWS=ROWS, COLS=triton.next_power_of_2(cols))


@triton.jit
def _norm_kernel(x_ptr, gain_ptr, y_ptr, eps, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    _, col, at, live = _tile(rows, cols, ROWS, COLS)
    x = _load(x_ptr + at, live, 0.0)
    rstd = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / cols + eps)
    tl.store(y_ptr + at, x * rstd * _load(gain_ptr + col, col < cols, 0.0), mask=live)


def norm(x, gain):
    y = x.new_empty(x.shape)
    _launch(_norm_kernel, x, gain, y, EPS)
    return y


@triton.jit
def _norm_backward_kernel(
    x_ptr, gain_ptr, dy_ptr, dx_ptr, shares_ptr, eps, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr
):
    _, col, at, live = _tile(rows, cols, ROWS, COLS)
    x, dy = _load(x_ptr + at, live, 0.0), _load(dy_ptr + at, live, 0.0)
    rstd = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / cols + eps)
    unit, scaled = x * rstd, dy * _load(gain_ptr + col, col < cols, 0.0)
    tl.store(dx_ptr + at, rstd * (scaled - unit * tl.sum(scaled * unit, 1, keep_dims=True) / cols), mask=live)
    tl.store(shares_ptr + tl.program_id(0) * cols + col, tl.sum(dy * unit, 0, keep_dims=True), mask=col < cols)


def norm_backward(x, gain, dy):
    dx = x.new_empty(x.shape)
    shares = x.new_empty(triton.cdiv(len(x), ROWS), len(gain), dtype=torch.float32)
    _launch(_norm_backward_kernel, x, gain, dy, dx, shares, EPS)
    return dx, shares.sum(0).to(gain.dtype)


@triton.jit
def _swiglu_kernel(gate_ptr, up_ptr, y_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    _, _, at, live = _tile(rows, cols, ROWS, COLS)
    gate = _load(gate_ptr + at, live, 0.0)
    tl.store(y_ptr + at, gate * tl.sigmoid(gate) * _load(up_ptr + at, live, 0.0), mask=live)


def swiglu(gate, up):
    y = gate.new_empty(gate.shape)
    _launch(_swiglu_kernel, gate, up, y)
    return y


@triton.jit
def _swiglu_backward_kernel(
    gate_ptr, up_ptr, dy_ptr, d_gate_ptr, d_up_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr
):
    _, _, at, live = _tile(rows, cols, ROWS, COLS)
    gate, dy = _load(gate_ptr + at, live, 0.0), _load(dy_ptr + at, live, 0.0)
    opening = tl.sigmoid(gate)
    slope = opening * (1 + gate * (1 - opening))
    tl.store(d_gate_ptr + at, dy * _load(up_ptr + at, live, 0.0) * slope, mask=live)
    tl.store(d_up_ptr + at, dy * gate * opening, mask=live)


def swiglu_backward(gate, up, dy):
    d_gate, d_up = gate.new_empty(gate.shape), gate.new_empty(gate.shape)
    _launch(_swiglu_backward_kernel, gate, up, dy, d_gate, d_up)
    return d_gate, d_up


@triton.jit
def _loss_kernel(logits_ptr, targets_ptr, losses_ptr, d_ptr, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    row, col, at, live = _tile(rows, cols, ROWS, COLS)
    logits = tl.where(col < cols, _load(logits_ptr + at, live, 0.0), float("-inf"))
    shifted = logits - tl.max(logits, 1, keep_dims=True)
    weights = tl.exp(shifted)
    total = tl.sum(weights, 1, keep_dims=True)
    is_target = col == tl.load(targets_ptr + row, mask=row < rows, other=0)
    picked = tl.sum(tl.where(is_target, shifted, 0.0), 1, keep_dims=True)
    tl.store(losses_ptr + row, tl.log(total) - picked, mask=row < rows)
    tl.store(d_ptr + at, (weights / total - is_target.to(tl.float32)) / rows, mask=live)


def loss_and_gradient(logits, targets):
    losses, d_logits = logits.new_empty(len(logits), dtype=torch.float32), logits.new_empty(logits.shape)
    _launch(_loss_kernel, logits, targets, losses, d_logits)
    return losses.mean(), d_logits


def rotate(x, cos, sin):
    first, second = x.float().chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def attention(qkv, batch, kv_heads, head_dim, cos, sin):
    """Returns the result, and the function from its gradient to that of `qkv`."""
    seq, scale = len(qkv) // batch, head_dim**-0.5
    heads = qkv.view(batch, seq, -1, head_dim).transpose(1, 2)
    q = rotate(heads[:, : -2 * kv_heads], cos, sin).unflatten(1, (kv_heads, -1))  # [batch, kv_heads, group, seq, dim]
    k = rotate(heads[:, -2 * kv_heads : -kv_heads], cos, sin)[:, :, None]
    v = heads[:, -kv_heads:, None].float()
    future = torch.ones(seq, seq, dtype=torch.bool, device=qkv.device).triu(1)
    weights = (q @ k.mT * scale).masked_fill(future, -torch.inf).softmax(-1)

    def as_rows(x):
        return x.transpose(1, 2).reshape(len(qkv), -1).to(qkv.dtype)

    def backward(d_rows):
        d_out = d_rows.float().view(batch, seq, kv_heads, -1, head_dim).permute(0, 2, 3, 1, 4)
        d_weights = d_out @ v.mT
        d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdim=True)) * scale
        d_q = rotate((d_scores @ k).flatten(1, 2), cos, -sin)
        d_k = rotate((d_scores.mT @ q).sum(2), cos, -sin)
        return as_rows(torch.cat([d_q, d_k, (weights.mT @ d_out).sum(2)], dim=1))

    return as_rows((weights @ v).flatten(1, 2)), backward


def block(x, layer, batch, head_dim, cos, sin):
    """Returns the result, and the function from its gradient to those of `x` and of the layer."""
    projections = [layer["w_q"], layer["w_k"], layer["w_v"]]
    w_qkv = torch.cat(projections)
    first_normed = norm(x, layer["attention_gain"])
    kv_heads = len(layer["w_k"]) // head_dim
    attended, attention_backward = attention(first_normed @ w_qkv.T, batch, kv_heads, head_dim, cos, sin)
    middle = x + attended @ layer["w_o"].T
    second_normed = norm(middle, layer["mlp_gain"])
    gate, up = second_normed @ layer["w_gate"].T, second_normed @ layer["w_up"].T
    mixed = swiglu(gate, up)

    def backward(d_out):
        d = {"w_down": d_out.T @ mixed}
        d_gate, d_up = swiglu_backward(gate, up, d_out @ layer["w_down"])
        d["w_gate"], d["w_up"] = d_gate.T @ second_normed, d_up.T @ second_normed
        d_normed = d_gate @ layer["w_gate"] + d_up @ layer["w_up"]
        d_middle, d["mlp_gain"] = norm_backward(middle, layer["mlp_gain"], d_normed)
        d_middle = d_middle + d_out
        d["w_o"] = d_middle.T @ attended
        d_qkv = attention_backward(d_middle @ layer["w_o"])
        d["w_q"], d["w_k"], d["w_v"] = (d_qkv.T @ first_normed).split([len(w) for w in projections])
        d_x, d["attention_gain"] = norm_backward(x, layer["attention_gain"], d_qkv @ w_qkv)
        return d_x + d_middle, [d[name] for name in layer]

    return middle + mixed @ layer["w_down"].T, backward


def forward_backward(tokens, targets, embedding, layers, gain, w_head, head_dim):
    batch, seq = tokens.shape
    frequencies = ROPE_BASE ** (-torch.arange(0, head_dim, 2, device=tokens.device) / head_dim)
    angles = torch.arange(seq, device=tokens.device)[:, None] * frequencies
    cos, sin = angles.cos(), angles.sin()

    x, backwards = embedding[tokens.flatten()], []
    for layer in layers:
        x, backward = block(x, layer, batch, head_dim, cos, sin)
        backwards.append(backward)
    normed = norm(x, gain)
    loss, d_logits = loss_and_gradient(normed @ w_head.T, targets.flatten())

    d_x, d_gain = norm_backward(x, gain, d_logits @ w_head)
    d_layers = []
    for backward in reversed(backwards):
        d_x, d_layer = backward(d_x)
        d_layers[:0] = d_layer
    d_embedding = d_x.new_zeros(embedding.shape, dtype=torch.float32).index_add_(0, tokens.flatten(), d_x.float())
    return loss, (d_embedding.to(embedding.dtype), *d_layers, d_gain, d_logits.T @ normed)
