"""Which rewrites the test in the field proves, which it must not, and what it says of a difference."""

import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from kernelgate.structural.divergence import differing_casts, find_parting
from kernelgate.structural.field import Field, draw_prime
from kernelgate.structural.graph import BadGraphError, TooLargeError
from kernelgate.structural.identity import compare_graphs
from tests.support.graphs import capture, identity, with_gradients

X, Y = torch.randn(2, 4, 6, generator=torch.Generator().manual_seed(0))
IDS = torch.tensor([2, 0, 2, 3])
FUTURE = torch.ones(4, 4, dtype=torch.bool).triu(1)
ANGLES = torch.outer(torch.arange(4), 10_000 ** (-torch.arange(0, 6, 2) / 6))
COSINES = ANGLES.cos()


def online_softmax(x, y):
    highest, total = torch.full((4, 1), -torch.inf), torch.zeros(4, 1)
    for part in x.split(2, 1):
        new = highest.maximum(part.amax(1, keepdim=True))
        highest, total = new, total * (highest - new).exp() + (part - new).exp().sum(1, keepdim=True)
    return (x - highest).exp() / total, highest + total.log()


def shifted_softmax(x, y):
    weights = (x - x.max(1, keepdim=True).values).exp()
    return weights / weights.sum(1, keepdim=True)


def fused_attention(x, y):
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        *(t[None, None] for t in (x, y, y)), is_causal=True
    )[0]


def attention(x, y):
    return F.scaled_dot_product_attention(*(t[None, None] for t in (x, y, y)), is_causal=True)


def angles():
    return torch.outer(torch.arange(4), 10_000 ** (-torch.arange(0, 6, 2) / 6))


def complex_rope(x, y):
    return torch.view_as_real(torch.view_as_complex(x.view(4, 3, 2)) * torch.polar(torch.ones(4, 3), angles())).flatten(
        1
    )


def real_rope(x, y):
    turned = torch.arange(4.0)[:, None] * torch.exp(torch.arange(3.0) * (-math.log(10_000) / 3))
    even, odd, cos, sin = x[:, ::2], x[:, 1::2], turned.cos(), turned.sin()
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(1)


def tanh_gelu(x, scale, cubic):
    return 0.5 * x * (1 + torch.tanh(scale * (x + cubic * x**3)))


def adam(step):
    first, second = 1 - 0.9**step, 1 - 0.999**step
    return (
        lambda x, y: x.addcdiv(x, y.sqrt() / math.sqrt(second) + 1e-8, value=-1e-3 / first),
        lambda x, y: x - 1e-3 * (x / first) / ((y / second).sqrt() + 1e-8),
    )


def norm_gradient(x, y):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(F.layer_norm(x, (6,)), x, y)[0]


def norm_gradient_by_variance(x, y):
    centred, variance = x - x.mean(1, keepdim=True), x.var(1, correction=0, keepdim=True) + 1e-5
    return (y - y.mean(1, keepdim=True) - centred * (y * centred).mean(1, keepdim=True) / variance) / variance.sqrt()


def indexed_add(x, y):
    out = x.clone()
    out[IDS] += y
    return out


def online_softmax_in_base_2(x, y):
    highest, total, scaled = torch.full((4, 1), -torch.inf), torch.zeros(4, 1), x * math.log2(math.e)
    for part in scaled.split(2, 1):
        new = highest.maximum(part.amax(1, keepdim=True))
        highest, total = new, total * (highest - new).exp2() + (part - new).exp2().sum(1, keepdim=True)
    return (scaled - (highest + total.log2())).exp2()


def huber(x, y, delta=0.3, inside=torch.lt):
    gap = y - x
    losses = torch.where(inside(gap.abs(), delta), 0.5 * gap * gap, delta * (gap.abs() - 0.5 * delta))
    return losses, -gap.clamp(-delta, delta) * losses.sin()


def huber_by_autograd(x, y):
    return with_gradients(lambda x, y: F.huber_loss(x, y.detach(), reduction="none", delta=0.3))(x, y)


def routed(x, y):
    weights, experts = x[:, :4].softmax(1).topk(2)
    return (y[experts] * weights[..., None]).sum(1)


def routed_expert_by_expert(x, y):
    weights, experts = (x[:, :4].exp() / x[:, :4].exp().sum(1, keepdim=True)).topk(2)
    out = torch.zeros_like(y)
    for expert in experts.unique().tolist():
        tokens, slots = (experts == expert).nonzero().unbind(1)
        out.index_add_(0, tokens, weights[tokens, slots, None] * y[expert])
    return out


def keep(x, rate=0.75):
    return torch.empty_like(x).bernoulli_(rate)


EQUAL = {
    "online softmax in base 2": (lambda x, y: x.softmax(1), online_softmax_in_base_2),
    "a mask that another implies": (lambda x, y: x * (x > 0), lambda x, y: x * (x > 0) * (x > -1e-30)),
    "a rounded log2(e) in a product": (
        lambda x, y: (x / 8).exp(),
        lambda x, y: (x * (torch.full((), 0.125) * 1.44269504)).exp2(),
    ),
    "abs by where": (lambda x, y: (x - y).abs().exp(), lambda x, y: torch.where(y - x >= 0, y - x, x - y).exp()),
    "clamps in another order": (lambda x, y: x.clamp(-1, 2) * y, lambda x, y: y * x.clamp(max=2).clamp(min=-1)),
    "Huber's loss": (huber_by_autograd, huber),
    "Huber's loss with its corner on the other side": (huber, lambda x, y: huber(x, y, inside=torch.le)),
    "stable binary cross-entropy": (
        lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="none"),
        lambda x, y: x.clamp(min=0) - x * y + (-x.abs()).exp().log1p(),
    ),
    "binary cross-entropy of a sigmoid": (
        lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="none"),
        lambda x, y: -(y * x.sigmoid().log() + (1 - y) * (1 - x.sigmoid()).log()),
    ),
    "a convolution as a product": (
        with_gradients(lambda x, y: F.conv1d(x[None], y.view(2, 4, 3), stride=3)[0]),
        with_gradients(lambda x, y: torch.einsum("cwk,ock->ow", x.view(4, 2, 3), y.view(2, 4, 3))),
    ),
    "routing expert by expert": (with_gradients(routed), with_gradients(routed_expert_by_expert)),
    "dropout by where": (
        with_gradients(lambda x, y: F.dropout(x, 0.25) + F.dropout(y, 0.25).exp()),
        with_gradients(lambda x, y: torch.where(keep(x).bool(), x / 0.75, 0) + (keep(y) * y * (4 / 3)).exp()),
    ),
    "a product for a quotient": (lambda x, y: x / 3, lambda x, y: x * (1 / 3)),
    "a root for a power": (lambda x, y: x / math.sqrt(58), lambda x, y: x * 29**-0.5 * math.sqrt(0.5)),
    "a float32 constant": (lambda x, y: x * 0.1, lambda x, y: x * torch.tensor(0.1)),
    "a rounded well-known constant": (
        lambda x, y: F.gelu(x, approximate="tanh"),
        lambda x, y: tanh_gelu(x, 0.7978845608, 0.044715),
    ),
    "packed weights": (lambda x, y: torch.cat([x @ x.T, x @ y.T], 1), lambda x, y: x @ torch.cat([x, y]).T),
    "variance from moments": (lambda x, y: x.var(1, correction=0), lambda x, y: (x * x).mean(1) - x.mean(1) ** 2),
    "rsqrt": (lambda x, y: x.rsqrt() ** 3, lambda x, y: 1 / (x.sqrt() * x.sqrt() * x.sqrt())),
    "the square of a root": (lambda x, y: y * x.rsqrt() ** 3, lambda x, y: y * x.rsqrt() / x),
    "a variance for a squared deviation": (norm_gradient, norm_gradient_by_variance),
    "silu": (lambda x, y: F.silu(x), lambda x, y: x * x.exp() / (1 + x.exp())),
    "relu": (with_gradients(lambda x, y: x.relu()), with_gradients(lambda x, y: x * (x > 0))),
    "squared relu": (
        with_gradients(lambda x, y: x.relu() ** 2),
        lambda x, y: (square := x.relu() * x, 2 * x.relu() * square.sin()),
    ),
    "softmax without a shift": (lambda x, y: x.softmax(1), lambda x, y: x.exp() / x.exp().sum(1, keepdim=True)),
    "softmax shifted by max": (with_gradients(lambda x, y: x.softmax(1)), with_gradients(shifted_softmax)),
    "log of softmax": (with_gradients(lambda x, y: x.log_softmax(1)), with_gradients(lambda x, y: x.softmax(1).log())),
    "log of picked probabilities": (
        lambda x, y: F.cross_entropy(x, IDS),
        lambda x, y: -x.softmax(1)[torch.arange(4), IDS].log().mean(),
    ),
    "exp of log_softmax": (
        lambda x, y: x.softmax(0).softmax(1),
        lambda x, y: x.log_softmax(0).exp().log_softmax(1).exp(),
    ),
    "online softmax": (lambda x, y: (x.softmax(1), x.logsumexp(1, keepdim=True)), online_softmax),
    "attention": (
        with_gradients(attention),
        with_gradients(
            lambda x, y: ((x @ y.T / math.sqrt(6)).masked_fill(FUTURE, -torch.inf).softmax(1) @ y)[None, None]
        ),
    ),
    "flash attention": (with_gradients(attention), with_gradients(fused_attention)),
    "complex RoPE": (with_gradients(complex_rope), with_gradients(real_rope)),
    "a table made at import": (lambda x, y: x[:, :3] * angles().cos(), lambda x, y: x[:, :3] * COSINES),
    **{f"Adam at step {step}": adam(step) for step in (1, 2, 3, 7, 50, 1234, 28_800)},
    "casts": (lambda x, y: x * y, lambda x, y: (x.bfloat16() * y.half().float()).double()),
    "one unknown operator": (
        lambda x, y: (x + y).cummax(1).values.atan(),
        lambda x, y: (y + x).cummax(1).values.atan(),
    ),
}

DIFFERENT = {
    "another corner": (huber, lambda x, y: huber(x, y, delta=0.3000001)),
    "one point of abs": (lambda x, y: x.abs(), lambda x, y: torch.where(x == 0, 1e-30, x.abs())),
    "one stretch of a clamp": (lambda x, y: x.clamp(-1, 2), lambda x, y: x.clamp(-1, 2) * (x < 1e20)),
    "softplus of the other sign": (lambda x, y: x.exp().log1p(), lambda x, y: (-x).exp().log1p()),
    "softplus without its corner": (lambda x, y: x.exp().log1p(), lambda x, y: (-x.abs()).exp().log1p()),
    "masks in another order": (lambda x, y: keep(x) * x + keep(y) * y, lambda x, y: keep(y) * y + keep(x) * x),
    "one mask twice": (lambda x, y: keep(x) * x + keep(y) * y, lambda x, y: keep(x) * (x + y)),
    "another rate": (lambda x, y: keep(x) * x, lambda x, y: keep(x, 0.7501) * x),
    "a clamp that only routing meets": (
        lambda x, y: y[x[:, :4].topk(1).indices],
        lambda x, y: y[x[:, :4].clamp(max=3e9).topk(1).indices],
    ),
    "routing that the reference does not do": (
        lambda x, y: x[:, 0],
        lambda x, y: x[:, 0] + 0 * x.topk(1).indices[:, 0],
    ),
    "a rare clamp": (lambda x, y: x, lambda x, y: x.clamp(max=1e30)),
    "a second mask": (lambda x, y: x * (x > 0), lambda x, y: x * (x > 0) * (x > 1e-30)),
    "a quotient of masks": (lambda x, y: x * (x > 0), lambda x, y: x * (x > 0) / (x > 0)),
    "roots of other values": (lambda x, y: x, lambda x, y: x.sqrt() * y.sqrt()),
    "one rare value": (lambda x, y: x, lambda x, y: torch.where(x == 12345, 0, x)),
    "a rare sum": (lambda x, y: x, lambda x, y: x * (1 + (x.sum() > 1e9))),
    ">= for >": (lambda x, y: y * (x > 0), lambda x, y: y * (x >= 0)),
    "a constant, slightly": (lambda x, y: x * 2, lambda x, y: x * 2.0000001),
    "a tensor constant, slightly": (lambda x, y: x * 2, lambda x, y: x * torch.tensor(2.000001)),
    "large integers": (lambda x, y: x + 10**15, lambda x, y: x + (10**15 + 1)),
    "a cubic term": (lambda x, y: F.gelu(x, approximate="tanh"), lambda x, y: tanh_gelu(x, 0.7978845608, 0.04472)),
    "the root of a square": (lambda x, y: x, lambda x, y: (x * x).sqrt()),
    "-1e9 for -inf": (
        lambda x, y: x[:, :4].masked_fill(FUTURE, -torch.inf).softmax(1),
        lambda x, y: x[:, :4].masked_fill(FUTURE, -1e9).softmax(1),
    ),
    "the other infinity": (lambda x, y: x.where(y > 0, torch.inf), lambda x, y: x.where(y > 0, -torch.inf)),
    "another dimension": (lambda x, y: x[:, :4].softmax(0), lambda x, y: x[:, :4].softmax(1)),
    "max for min": (lambda x, y: x.amax(1), lambda x, y: x.amin(1)),
    "unwritten memory": (lambda x, y: x, lambda x, y: x + 0 * torch.empty_like(x)),
    "two writes to one element": (lambda x, y: x.index_add(0, IDS, y), indexed_add),
    "the last write winning": (lambda x, y: y[2], lambda x, y: x.index_put((IDS,), y)[2]),
    "truncation": (lambda x, y: x, lambda x, y: x.int().float()),
    "truncation by a fill": (
        lambda x, y: x[0, 0],
        lambda x, y: torch.zeros((), dtype=torch.int64).fill_(x[0, 0]).float(),
    ),
    "bits of a truth": (lambda x, y: (x > 0) * 2.0, lambda x, y: ((x > 0) & 2).float()),
    "floor division": (lambda x, y: x / 2, lambda x, y: x.div(2, rounding_mode="floor")),
    "integers that wrap": (lambda x, y: x.char().float() * 100, lambda x, y: (x.char() * 100).float()),
    "truths that saturate": (lambda x, y: (x > 0).float() + (y > 0), lambda x, y: ((x > 0) + (y > 0)).float()),
    "the other order": (lambda x, y: x.sort(1).values, lambda x, y: x.sort(1, descending=True).values),
    "an unknown operator's setting": (lambda x, y: x.cummax(1).values, lambda x, y: x.cummax(0).values),
    "an unknown operator's results": (lambda x, y: x.cummax(1).values, lambda x, y: x.cummax(1).indices.float()),
    "indices for values": (lambda x, y: x.sort(1).values, lambda x, y: x.sort(1).indices.float()),
}


@pytest.mark.parametrize("name", EQUAL)
def test_a_true_rewrite_is_proved_in_every_field(name):
    for seed in range(4):
        result = identity(*EQUAL[name], X, Y, seed=seed)
        assert (result.faults, result.undefined, result.picks_alike) == (0, [], True)


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_false_rewrite_is_never_proved(name):
    for seed in range(4):
        assert identity(*DIFFERENT[name], X, Y, seed=seed).faults


def test_float64_constants_are_read_strictly():
    pair = EQUAL["a rounded well-known constant"]
    assert identity(*pair, X, Y).constants.readings == ["0.7978845608 is read as sqrt(2/pi)"]
    assert identity(*pair, X.double(), Y.double()).differing


def test_unknown_operators_and_lone_casts_are_listed():
    assert capture(EQUAL["one unknown operator"][0], X, Y).unknown_ops == ["atan", "cummax"]
    result = identity(lambda x, y: x.half() * y.bfloat16().float(), lambda x, y: (x.half() * y).half(), X, Y)
    assert [(cast.side, cast.dtype) for cast in differing_casts(result)] == [
        ("submission", "float16"),
        ("reference", "bfloat16"),
    ]


def layers(x, y):
    hidden = (x * y).tanh()
    return hidden.sin() * x + y.exp() + hidden.softmax(1)


def wrong_line(x, y):
    hidden = (x * y).tanh()
    waves = (hidden + 12.5).sin()
    return waves * x + y.exp() + hidden.softmax(1)


def test_a_difference_names_both_lines_and_its_constant():
    parting = find_parting(identity(layers, wrong_line, X, Y))
    assert parting.divergence.reference[0].line == layers.__code__.co_firstlineno + 2
    assert parting.divergence.submission[0].line == wrong_line.__code__.co_firstlineno + 2
    assert parting.constants == [12.5]


def test_a_finite_mask_is_named_with_its_line():
    remark = find_parting(identity(*DIFFERENT["-1e9 for -inf"], X, Y)).remark
    assert "only the submission has 1000000000 (test_identity.py:" in remark and "a finite mask" in remark


def wrong_base(x, y):
    turned = torch.outer(torch.arange(4), 500 ** (-torch.arange(0, 6, 2) / 6))
    return x[:, :3] * turned.cos()


def test_a_wrong_table_is_named_where_it_is_made():
    divergence = find_parting(identity(lambda x, y: x[:, :3] * angles().cos(), wrong_base, X, Y)).divergence
    assert divergence.submission[0].line == wrong_base.__code__.co_firstlineno + 1


def test_a_result_that_no_input_reaches_and_nothing_wrote_is_called_undefined():
    parting = find_parting(identity(lambda x, y: x.T, lambda x, y: (torch.empty_like(x) * 2).T, X, Y))
    assert parting.divergence.message.startswith("output is undefined")


def test_attention_rounds_alike_on_every_backend():
    assert differing_casts(identity(*EQUAL["flash attention"], X.bfloat16(), Y.bfloat16())) == []


@pytest.mark.parametrize(
    ("submission", "message"),
    [
        (lambda x, y: layers(x, y) * 3 / 7, "output is 3/7 times the reference's"),
        (lambda x, y: -layers(x, y), "output is -1 times the reference's"),
        (lambda x, y: layers(x, y) / math.sqrt(6), "output is ±sqrt(1/6) times the reference's"),
        (
            lambda x, y: (x * y).tanh().sin() * x + (x * y).tanh().softmax(1),
            "output lacks a term that the reference has",
        ),
        (lambda x, y: layers(x, y) + x.cos(), "output has a term that the reference lacks"),
    ],
)
def test_a_difference_says_what_is_off(submission, message):
    assert find_parting(identity(layers, submission, X, Y)).divergence.message == message


@pytest.mark.parametrize("size", [1, 16, 17, 18, 1000])
@np.errstate(over="ignore")
def test_the_field_computes_as_python_integers_do(size):
    rng = random.Random(size)
    field = Field(p := draw_prime(rng, [29, 31]), rng)
    a, b = (np.array([p - 1, *(rng.randrange(1, p) for _ in range(size - 1))]) for _ in range(2))
    pairs = list(zip(a.tolist(), b.tolist(), strict=True))
    assert field.mul(a, b).tolist() == [x * y % p for x, y in pairs]
    assert field.inverse(a).tolist() == [pow(x, -1, p) for x, _ in pairs]
    assert field.power(a, -5).tolist() == [pow(x, -5, p) for x, _ in pairs]
    assert field.summed(a, np.sum) == sum(a.tolist()) % p
    assert field.matmul(np.tile(a, 40)[None], np.tile(b, 40)[:, None]) == 40 * sum(x * y for x, y in pairs) % p
    assert all(pow(n, p // 2, p) == 1 for n in range(2, 33))


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"inputs": (99, 0)}, BadGraphError),
        ({"inputs": ()}, BadGraphError),
        ({"shape": (4, 7)}, BadGraphError),
        ({"op": "take", "ints": (0, 10**9, 1)}, BadGraphError),
        ({"op": "take", "ints": (0, 0, 0), "shape": (2**20, 2**20)}, TooLargeError),
    ],
)
def test_a_malformed_graph_is_refused(change, error):
    graph = capture(lambda x, y: x * y, X, Y)
    broken = graph.model_copy(update={"nodes": [*graph.nodes[:-1], graph.nodes[-1]._replace(**change)]})
    with pytest.raises(error):
        compare_graphs(graph, broken, random.Random(0))
