"""No pass without a check that could have failed."""

import pytest

from tests.support.snippets import DOUBLE, RIGHT, assert_passed, the_finding

ATTENTION = """
def reference(q, k, v):
    hidden = torch.ones(len(q), len(q), dtype=torch.bool).triu({first})
    scores = q.float() @ k.float().T + torch.zeros(hidden.shape).masked_fill(hidden, {mask})
    return (scores.softmax(-1) @ v.float()).to(q.dtype)

def make_inputs(n):
    return tuple(torch.randn(n, 4, dtype=torch.{dtype}, requires_grad=True) for _ in range(3))

DOMAIN = {{"n": range(3, 9)}}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "mask", "dtype"),
    [
        (1, "torch.finfo(torch.float32).min", "float32"),
        (0, "torch.finfo(torch.float32).min", "float32"),
        (1, "torch.finfo(q.dtype).min", "bfloat16"),
        (1, "-1e9", "float32"),
    ],
    ids=["lowest float", "a row that sees nothing", "bfloat16", "minus a billion"],
)
def test_a_huge_mask_leaves_the_gradients_checked(verify, first, mask, dtype):
    reference = ATTENTION.format(first=first, mask=mask, dtype=dtype)
    right = reference.replace("def reference", "def kernel").replace(
        "q.float() @ k.float().T", "(k.float() @ q.float().T).T"
    )
    assert_passed(verify(right, reference))
    wrong = right.replace("    hidden =", "    k = k.detach() + 0.75 * (k - k.detach())\n    hidden =")
    assert the_finding(verify(wrong, reference)).mismatch.tensor == "gradient of k"


@pytest.mark.parametrize(
    "loosening", ["TOLERANCE = {'atol': 1e9}", "TOLERANCE = {'rtol': 0.6}", "def check(i, o): pass"]
)
def test_a_result_that_nothing_could_refuse_is_inconclusive(verify, loosening):
    report = verify(RIGHT, DOUBLE + loosening)
    assert (report.verdict, report.reason_code) == ("inconclusive", "vacuous") and "output" in report.reason


@pytest.mark.slow
def test_a_gradient_that_is_zero_but_for_rounding_needs_no_power(verify):
    reference = """
def reference(x, shift):
    return (x + shift).softmax(-1)

def make_inputs(n):
    return torch.randn(n, requires_grad=True), torch.randn((), requires_grad=True)

DOMAIN = {"n": range(2, 30)}
"""
    assert_passed(verify("def kernel(x, shift):\n    return x.softmax(-1) + 0 * shift", reference))


def test_points_without_elements_show_nothing(verify):
    report = verify(
        "def kernel(x):\n    return x.sum()", DOUBLE.replace("x * 2", "x.sum()").replace("range(1, 100)", "[0]")
    )
    assert report.verdict == "error" and "no elements" in report.reason


NORMED = """
class reference(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.LayerNorm(6), torch.nn.LayerNorm(6)

    def forward(self, x):
        return self.first(x) * self.second(x.flip(-1))

def make_inputs(n):
    return (torch.randn(n, 6),)

DOMAIN = {"n": range(1, 9)}
"""
RENAMED = NORMED.replace("class reference", "class kernel").replace("first", "a").replace("second", "b")


@pytest.mark.slow
def test_weights_under_other_names_are_matched_and_moved(verify):
    report = verify(RENAMED, NORMED)
    assert_passed(report)
    assert not report.coverage.gaps and not report.warnings
    assert the_finding(verify(RENAMED.replace("self.a(x) *", "self.a(x) +"), NORMED)).kind == "wrong_value"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("self.a, self.b =", "self.b, self.a ="),
        ("self.a(x)", "(self.a(x) - self.a.bias.detach())"),
        ("torch.nn.LayerNorm(6), ", "torch.nn.LayerNorm(6, bias=False), "),
    ],
    ids=["made in another order", "a forgotten bias", "no bias at all"],
)
def test_a_match_that_may_be_wrong_neither_passes_nor_fails(verify, old, new):
    report = verify(RENAMED.replace(old, new), NORMED)
    assert (report.verdict, report.reason_code) == ("inconclusive", "unmatched_weights")
