"""References that draw random numbers."""

import pytest

from tests.support.snippets import assert_passed, the_finding

DROPOUT = """
def reference(x, residual):
    return torch.nn.functional.layer_norm(torch.nn.functional.dropout(x, 0.25) + residual, x.shape[1:])

def make_inputs(rows):
    return torch.randn(rows, 32, requires_grad=True), torch.randn(rows, 32)

DOMAIN = {"rows": range(1, 17)}
"""


def dropout(keep="torch.rand_like(x) >= 0.25", dropped="x * keep / 0.75"):
    return f"""
def kernel(x, residual):
    keep = {keep}
    return torch.nn.functional.layer_norm({dropped} + residual, x.shape[1:])
"""


@pytest.mark.slow
def test_dropout_is_judged_under_the_kernels_own_mask(verify):
    report = verify(dropout(), DROPOUT, try_uses=False)
    assert_passed(report)
    assert "distribution" in [gap.code for gap in report.coverage.gaps]


@pytest.mark.slow
@pytest.mark.parametrize(
    "dropped",
    ["x * keep / 0.76", "(x * keep / 0.75).detach() + (x - x.detach()) * keep.roll(1) / 0.75"],
    ids=["a wrong scale", "another mask in the backward pass"],
)
def test_wrong_values_under_the_mask_fail(verify, dropped):
    assert the_finding(verify(dropout(dropped=dropped), DROPOUT)).kind == "wrong_value"


@pytest.mark.slow
@pytest.mark.parametrize(
    "keep",
    [
        "torch.rand_like(x) >= 0.2",
        "torch.rand(32) >= 0.25",
        "torch.rand(x.shape, generator=torch.Generator().manual_seed(torch.initial_seed())) >= 0.25",
    ],
    ids=["a wrong rate", "one mask for all rows", "a seed that never moves"],
)
def test_masks_must_be_drawn_as_the_references_are(verify, keep):
    assert the_finding(verify(dropout(keep), DROPOUT)).kind == "wrong_distribution"


@pytest.mark.slow
def test_a_mask_that_no_result_tells_is_inconclusive(verify):
    report = verify(dropout(), DROPOUT.replace(", requires_grad=True", ""))
    assert (report.verdict, report.reason_code) == ("inconclusive", "random")


NOISY = """
def reference(x):
    return (x + torch.randn_like(x)).sin().cumsum(0)

make_inputs = lambda n: (torch.randn(n),)
DOMAIN = {"n": range(1, 9)}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "equivalence", "verdict"),
    [
        ("torch.empty(len(x), 1, device=x.device).normal_()[:, 0]", "structural", "passed"),
        ("torch.randn_like(x).flip(0)", "numeric", "inconclusive"),
        ("torch.randn_like(x).flip(0)", "structural", "failed"),
        ("torch.empty_like(x).normal_(0, 1.1)", "numeric", "inconclusive"),
        ("(torch.manual_seed(5), torch.randn_like(x))[1]", "numeric", "inconclusive"),
    ],
    ids=["alike", "put to another use", "where that is a fault", "another law", "a seed that never moves"],
)
def test_draws_that_no_result_tells_are_shared_in_order(verify, noise, equivalence, verdict):
    source = f"def kernel(x):\n    return torch.cumsum(torch.sin({noise} + x), 0)"
    assert verify(source, NOISY, equivalence=equivalence).verdict == verdict


SAMPLER = """
def reference(logits):
    top = logits.topk(4)
    return top.indices.gather(1, torch.multinomial(top.values.softmax(-1), 1))[:, 0]

def make_inputs(rows):
    return (torch.randn(rows, 12),)

DOMAIN = {"rows": range(1, 9)}
FIXED_VALUES = ["logits"]
"""


def sampler(count=4, scale=1.0):
    return f"""
def kernel(logits):
    kept = logits.masked_fill(logits < logits.topk({count}).values[:, -1:], -float("inf"))
    return (kept * {scale} - torch.empty_like(logits).exponential_().log()).argmax(-1)
"""


@pytest.mark.slow
def test_a_sampler_may_use_another_method(verify):
    assert_passed(verify(sampler(), SAMPLER))


@pytest.mark.slow
@pytest.mark.parametrize("fault", [{"count": 5}, {"scale": 1.5}, {"scale": 1e6}], ids=["top 5", "too cold", "greedy"])
def test_a_sampler_with_another_distribution_fails(verify, fault):
    assert the_finding(verify(sampler(**fault), SAMPLER)).kind == "wrong_distribution"
