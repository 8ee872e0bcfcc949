"""A graph must compute what PyTorch computes. Each is run in float64, forward and backward, against the real thing."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from kernelgate.protocol.faults import FaultError
from kernelgate.structural.capture.recorder import Recorder
from kernelgate.structural.folding import fold
from kernelgate.structural.graph import checked_cost
from tests.support.graphs import capture, with_gradients

aten = torch.ops.aten
IDS = torch.tensor([2, 0, 2, 3])
MASK = torch.arange(24).view(4, 6) % 3 == 0


def heads(x, count):
    return x.view(1, 4, count, -1).transpose(1, 2)


def flash(x, y):
    shared = heads(y[:, :3].contiguous(), 1)
    return aten._scaled_dot_product_flash_attention_for_cpu(heads(x, 2), shared, shared * 2, is_causal=True)[0]


def rotated(x, y):
    turns = torch.polar(torch.ones(4, 3, dtype=x.dtype), torch.arange(12, dtype=x.dtype).view(4, 3))
    return torch.view_as_real(torch.view_as_complex(x.view(4, 3, 2)) * turns).flatten(1) * y


def written_in_parts(x, y):
    out = torch.empty(6, 4, dtype=x.dtype).t()
    out[:2] = x[2:]
    out[2:].copy_(y[:2]).mul_(3)
    out[:, ::2] += 1
    out.diagonal().zero_()
    return out


def reshaped_in_place(x, y):
    return (x * 1).t_().unsqueeze_(0) * y.T


def updated_by_index(x, y):
    out = x * 2
    out[torch.arange(4), IDS] -= 1
    out[MASK] = 5
    return out.index_put_((IDS,), y, accumulate=True)


def masked_by_value(x, y):
    out = x * 2
    out[y > 0] = 0
    return out


DIFFERENTIABLE = {
    "arithmetic": lambda x, y: (2 - x).add(y, alpha=3).sub(x, alpha=0.5) * -y / (1 + x * x) + 1 / y,
    "fused arithmetic": lambda x, y: x.addcmul(x, y, value=2).addcdiv(x, y, value=3).lerp(y, 0.3).lerp(x, y),
    "powers": lambda x, y: x.abs() ** 0.3 + x**3 + y.abs().sqrt() + y.abs().rsqrt() + 2**x + x.abs() ** y,
    "exponentials": lambda x, y: x.exp2() + x.expm1() + y.abs().log2() + y.abs().log1p() + x.logaddexp(y),
    "trigonometry": lambda x, y: x.sin() * y.cos() + x.erf() + y.erfc() + x.tanh(),
    "activations": lambda x, y: F.silu(x) + F.gelu(x) + F.gelu(y, approximate="tanh") + F.logsigmoid(y) + x.sigmoid(),
    "kinks": lambda x, y: x.relu() + F.leaky_relu(y) + F.elu(x) + F.softplus(y) + F.hardtanh(x) + x.sign() * y.abs(),
    "clamps": lambda x, y: x.clamp(-0.3, 0.5) + y.clamp(min=x) + x.clamp_max(0.1) + x.maximum(y) * x.minimum(y),
    "comparisons": lambda x, y: x * ((x > y) & ~(y <= 0) | (x == y)) + torch.where(x >= 0, y, 2) * (x != 1).sum(),
    "sums": lambda x, y: x.sum(0) + y.mean((0, 1)) + x.cumsum(1) + x.sum(-1, keepdim=True) + x.logsumexp(0),
    "moments": lambda x, y: x.var(0) + y.std(0, correction=0) + sum(torch.var_mean(x, 1, keepdim=True)) + y.norm(),
    "extremes": lambda x, y: x.amax(0) + y.amin(1, keepdim=True) + x.max() + y.min(),
    "softmaxes": lambda x, y: x.softmax(0) + y.log_softmax(1) + x.masked_fill(MASK, -torch.inf).softmax(1),
    "products": lambda x, y: torch.addmm(x[:, :4], x, y.T, beta=2, alpha=3) + (x @ y[0]) + x[0] @ y[1],
    "batched products": lambda x, y: torch.einsum("bij,bkj->bik", x.view(2, 2, 6), y.view(2, 2, 6)),
    "layer norm": lambda x, y: F.layer_norm(x, (6,), y[0], y[1]) + F.rms_norm(x, (6,), y[2]) + F.normalize(x),
    "group norm": lambda x, y: F.group_norm(x.view(2, 6, 2), 3, y[0], y[1]),
    "batch norm": lambda x, y: F.batch_norm(x, None, None, y[0], y[1], training=True),
    "cross-entropy": lambda x, y: F.cross_entropy(x, IDS, ignore_index=3, label_smoothing=0.1) + F.cross_entropy(x, y),
    "losses": lambda x, y: F.mse_loss(x, y) + F.binary_cross_entropy_with_logits(x, y.sigmoid()) + F.l1_loss(x, y),
    "attention": lambda x, y: F.scaled_dot_product_attention(heads(x, 2), heads(y, 2), heads(y, 2), is_causal=True),
    "attention with an empty row": lambda x, y: F.scaled_dot_product_attention(x, y, y, MASK[:, :4].triu(1)),
    "flash attention": flash,
    "complex rotation": rotated,
    "joins": lambda x, y: torch.cat([x, y[:1], x.flip(0).roll(1, 1)]) + torch.stack([x[0], y[0]]).repeat(5, 1)[:9],
    "splits": lambda x, y: x.chunk(2, 1)[1] * y.split([1, 3, 2], 1)[1] + x.unbind(1)[2][:, None],
    "pads and triangles": lambda x, y: F.pad(x.triu(1) + y.tril(), (1, 2), value=0.5) + x.diagonal().sum(),
    "lookups": lambda x, y: F.embedding(IDS, x, padding_idx=0) + y[IDS] + x.index_select(0, IDS) + y[:, IDS[0], None],
    "gather and scatter": lambda x, y: x.scatter_add(1, IDS[:, None], y.gather(1, IDS[:, None])).scatter(
        0, IDS[None], 2
    ),
    "index updates": lambda x, y: (
        x.index_add(0, IDS, y, alpha=2).index_copy(1, IDS[1:], y[:, :3]).index_fill(0, IDS[:1], 1)
    ),
    "windows": lambda x, y: x.unfold(1, 3, 2).sum(-1) + y.as_strided((4, 2), (3, 2), 1),
    "convolutions": lambda x, y: F.conv2d(
        x.view(1, 2, 3, 4), y[:2].view(4, 1, 1, 3), y[2, :4], stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2
    ),
    "a convolution of volumes": lambda x, y: F.conv3d(x.view(2, 1, 2, 3, 2), y.view(3, 1, 2, 2, 2), padding=1),
    "transposed convolutions": lambda x, y: F.conv_transpose1d(
        x.view(2, 4, 3), y.view(4, 2, 3), x[0, :4], stride=2, padding=1, output_padding=1, groups=2, dilation=2
    ),
    "picks": lambda x, y: x.topk(2, 0).values.sum(0) * y.gather(1, x.argsort(descending=True)) + y.sort(0).values,
    "writes in parts": written_in_parts,
    "shapes changed in place": reshaped_in_place,
    "updates by index": updated_by_index,
    "a mask from values": masked_by_value,
}


def into_outputs(x, y):
    first, second = torch.empty(0, dtype=x.dtype), x.new_empty(4, 4)
    torch.add(x, y, out=first)
    return first.T, torch.mm(first, y.T, out=second)


def for_each(x, y):
    tensors = [x.clone(), y.clone()]
    torch._foreach_mul_(tensors, [2.0, 3.0])
    torch._foreach_addcdiv_(tensors, [x, y], torch._foreach_exp([y, x]), [0.5, 0.25])
    return tensors


def through_data(x, y):
    x.data.clamp_(max=0.5)
    return x + torch.tensor([1.5, 2, 3, 4, 5, 6]) * torch.arange(6).tolist()[2]


def without_autograd(x, y):
    with torch.inference_mode():
        return F.linear(x.T.reshape(4, 6).to(torch.float64), y).softmax(-1)


def running_statistics(x, y):
    mean, variance = y[0].clone(), y[1].abs()
    return F.batch_norm(x, mean, variance, training=True), mean, variance


FORWARD_ONLY = {f.__name__: f for f in (into_outputs, for_each, through_data, without_autograd, running_statistics)}
PROGRAMS = {name: with_gradients(function) for name, function in DIFFERENTIABLE.items()} | FORWARD_ONLY


@pytest.fixture
def inputs():
    return torch.randn(2, 4, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).unbind()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_graph_computes_what_pytorch_does(name, inputs):
    graph = capture(PROGRAMS[name], *inputs)
    assert graph.unknown_ops == []
    assert checked_cost(graph) > 0
    with np.errstate(all="ignore"):
        values = fold(graph, inputs={str(number): x.numpy() for number, x in enumerate(inputs)})
    expected = PROGRAMS[name](*(x.clone() for x in inputs))
    expected = expected if isinstance(expected, list | tuple) else [expected]
    for index, tensor in zip(graph.outputs.values(), expected, strict=True):
        np.testing.assert_allclose(values[index], tensor.detach().numpy(), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("shapes", [((8, 4), (3, 4, 12)), ((4, 8), (8, 12)), ((3, 4, 12), (12, 8))])
def test_a_grouped_product_is_the_plain_ones(shapes):
    a, b, ends = *map(torch.randn, shapes), torch.tensor([4, 4, 8], dtype=torch.int32)
    graph = capture(lambda a, b: torch._grouped_mm(a, b, ends), a, b)
    found = fold(graph, inputs={"0": a.numpy(), "1": b.numpy()})[graph.outputs["output"]]
    np.testing.assert_allclose(found, torch._grouped_mm(a, b, ends), atol=1e-5)


def assign_data(x):
    y = x * 2
    y.data = x * 3
    return y


def branch_and_catch(x):
    try:
        return x * 3 if x.max() > 1e6 else x * 2
    except BaseException:
        return x * 2


def fall_back(x):
    try:
        torch.utils.dlpack.to_dlpack(x)
    except RuntimeError:
        return x * 2
    return x * 3


def bits_seen_later(x):
    buffer = torch.zeros_like(x)
    bits = buffer.view(torch.int64)
    buffer.copy_(x)
    return x * (bits != 12345)


KEPT = torch.zeros(6, dtype=torch.float64)


@torch.library.custom_op("tests::double", mutates_args=())
def custom_double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


REFUSED = {
    ".numpy()": lambda x: torch.from_numpy(x.numpy()),
    "through .numpy()": lambda x: torch.tensor(np.asarray(x)),
    ".tolist()": lambda x: x * len(x.tolist()),
    "DLPack": lambda x: torch.from_dlpack(x),
    ".data_ptr()": lambda x: x * (x.data_ptr() > 0),
    "assigns to .data": assign_data,
    "a branch depends": branch_and_catch,
    "Python value": lambda x: x * x[0, 0].item(),
    "through equal": lambda x: x * torch.equal(x, x),
    "catches an error": fall_back,
    "a shape depends": lambda x: x[x > 0],
    "through nonzero": lambda x: x.nonzero(),
    "random numbers": lambda x: x + 0 * torch.bernoulli(x.sigmoid()),
    "bits of values": lambda x: x.view(torch.int64),
    "as another dtype": bits_seen_later,
    "outside the call": lambda x: KEPT.add_(x[0]),
    "made outside": lambda x: torch.from_numpy(np.zeros(6)).copy_(x[0]),
    "not PyTorch's own": lambda x: custom_double(x),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_a_graph_cannot_hold_is_refused_with_its_line(words, inputs):
    with pytest.raises(FaultError) as refusal:
        capture(REFUSED[words], inputs[0])
    fault = refusal.value.fault
    assert (fault.kind, fault.file) == ("not_capturable", "test_capture.py")
    assert words in fault.message


def test_values_left_by_an_earlier_call_are_undefined_and_cached_constants_are_not(inputs):
    recorder, cache = Recorder(), {}

    def cached(x):
        return cache.setdefault("values", x * 2) + 0, cache.setdefault("constant", torch.ones(2) / 3) + 0

    capture(cached, inputs[0], recorder=recorder)
    graph = capture(cached, inputs[0], recorder=recorder)
    values, constant = (fold(graph)[index] for index in graph.outputs.values())
    assert np.isnan(values).all()
    assert constant.tolist() == [1 / 3, 1 / 3]
