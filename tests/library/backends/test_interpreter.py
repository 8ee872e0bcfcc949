"""The corrected interpreter against torch, bit for bit. The checks run in a submission, where the interpreter is."""

import pytest

from tests.support.snippets import the_finding

HARNESS = """
from triton.language.extra import libdevice

@triton.jit
def probe(a_ptr, b_ptr, out_ptr, eps, flag):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    a, b = tl.load(a_ptr + at), tl.load(b_ptr + at)
    {body}
    tl.store(out_ptr + at, out)

torch.manual_seed(0)
a, b = (3 * torch.randn(2, 16, 16)).to(torch.{dtype})
expected = ({expected}).expand(16, 16).contiguous()
out = torch.empty_like(expected)
probe[(1,)](a, b, out, 0.1, True)
assert torch.equal(out.view(torch.uint8), expected.view(torch.uint8)), (out, expected)
raise SystemExit("all is equal")  # no case needs to run
"""
TF32 = "(a.view(torch.int32) & ~0x1FFF).view(torch.float32)"
TREE = "sum(sum(sum(sum(a.split(8)).split(4)).split(2)).split(1))"


@pytest.mark.parametrize(
    ("dtype", "body", "expected"),
    [
        ("float32", "out = a.to(tl.bfloat16)", "a.bfloat16()"),
        ("float32", "out = (at * 37).to(tl.bfloat16)", "(torch.arange(256).view(16, 16) * 37).bfloat16()"),
        ("float32", "out = a.to(tl.bfloat16, 'rtz')", "(a.view(torch.int32) >> 16).short().view(torch.bfloat16)"),
        ("float32", "out = (a * 100).to(tl.float8e4nv)", "(a * 100).clamp(-448, 448).to(torch.float8_e4m3fn)"),
        ("float32", "out = a.to(tl.float8e5).to(tl.float32)", "a.to(torch.float8_e5m2).float()"),
        ("bfloat16", "out = -(a * b + a - 1.5)", "0 - (a * b + a - 1.5)"),
        ("bfloat16", "out = tl.where(a < b, tl.abs(a), tl.maximum(a, b))", "torch.where(a < b, a.abs(), a)"),
        ("bfloat16", "out = tl.sum(a, 0)[None, :]", TREE),
        ("float16", "out = tl.sum(a, 0)[None, :]", TREE),
        ("bfloat16", "out = tl.argmin(a, 1)[:, None]", "a.argmin(1, keepdim=True).int()"),
        ("bfloat16", "out = tl.dot(a, (at % 17 == 0).to(tl.bfloat16))", "a.float()"),
        ("bfloat16", "tl.store(out_ptr + at, a); tl.atomic_add(out_ptr + at, b); out = tl.load(out_ptr + at)", "a + b"),
        ("float32", "out = tl.dot(a, (at % 17 == 0).to(tl.float32))", TF32),
        ("float32", "out = tl.dot(a, (at % 17 == 0).to(tl.float32), input_precision='ieee')", "a"),
        ("float32", "out = tl.fma(a, b, -(a * b))", "(a.double() * b - a * b).float()"),
        ("float16", "out = a * eps.to(tl.float32)", "a.float() * 0.1"),
        ("float32", "out = libdevice.tanh(a)", "a.double().tanh().float()"),
        ("float32", "out = tl.extra.cuda.libdevice.rint(a)", "a.round()"),
        ("float32", "out = tl.maximum(a, float('nan'))", "a"),
        ("float32", "out = tl.where((a > 0) & (eps >= 0) & flag, a, b)", "torch.where(a > 0, a, b)"),
        ("float32", "out = (a > 0 and b > 0) or not a > -1", "((a > 0) & (b > 0)) | ~(a > -1)"),
        ("float32", "out = min(a, b)", "a.minimum(b)"),
        ("float32", "for i in range(-3, -2): out = a + (i // 2).to(tl.float32)", "a - 1"),
        ("float32", "out = tl.load(tl.make_block_ptr(a_ptr, (16, 16), (1, 16), (0, 0), (16, 16), (0, 1)))", "a.T"),
    ],
)
def test_it_computes_what_a_gpu_would(verify, dtype, body, expected):
    report = verify(HARNESS.format(dtype=dtype, body=body, expected=expected))
    assert the_finding(report).message == "importing it raised SystemExit: all is equal"
