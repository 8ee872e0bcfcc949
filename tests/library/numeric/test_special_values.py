"""Errors that lean, ties, and the dtypes of MX and NVFP4."""

import pytest

from tests.support.snippets import assert_passed, the_finding

PRODUCT = """
def reference(x, y):
    return (x.float() * y.float()).bfloat16()

def make_inputs(n):
    return torch.randn(n, dtype=torch.bfloat16), torch.randn(n, dtype=torch.bfloat16)

DOMAIN = {"n": range(1, 300)}
"""


def stored(added):
    return f"""
def kernel(x, y):
    bits = (x.float() * y.float()).view(torch.int32)
    return ((bits + {added}) >> 16).short().view(torch.bfloat16)
"""


@pytest.mark.slow
def test_a_store_that_truncates_fails_unless_the_rule_allows_it(verify):
    assert "toward zero" in the_finding(verify(stored(0), PRODUCT)).message
    assert_passed(verify(stored(0), PRODUCT + "PRECISION = 'input'"))


@pytest.mark.parametrize("added", ["2**15", "torch.randint_like(bits, 2**16)"], ids=["halves up", "at random"])
def test_other_ways_of_rounding_pass(verify, added):
    assert_passed(verify(stored(added), PRODUCT))


TOP = """
def reference(x, payload):
    values, indices = x.topk(3)
    return values, indices.int(), payload.gather(1, indices)

def make_inputs(n):
    return torch.randn(4, n), torch.randn(4, n)

DOMAIN = {"n": range(3, 20)}
"""


def top(indices):
    return f"""
def kernel(x, payload):
    indices = {indices}
    return x.gather(1, indices), indices.int(), payload.gather(1, indices)
"""


@pytest.mark.slow
def test_ties_may_go_to_the_last_and_may_not_go_to_one_twice(verify):
    assert_passed(verify(top("len(x.T) - 1 - x.flip(1).sort(descending=True, stable=True).indices[:, :3]"), TOP))
    first_equal = "(x[:, None] == x.topk(3).values[..., None]).int().argmax(-1)"
    assert the_finding(verify(top(first_equal), TOP)).mismatch.tensor == "output[1]"


def test_a_stable_sort_has_one_right_order(verify):
    stable = TOP.replace("x.topk(3)", "(each[:, :3] for each in x.sort(descending=True, stable=True))")
    last = top("len(x.T) - 1 - x.flip(1).sort(descending=True, stable=True).indices[:, :3]")
    assert the_finding(verify(last, stable)).kind == "wrong_value"


MX = """
LEVELS = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])

def reference(packed, scale):
    codes = torch.stack([packed.view(torch.uint8) & 15, packed.view(torch.uint8) >> 4], -1).flatten(1).long()
    values = LEVELS[codes & 7] * (1 - 2 * (codes >> 3)) * scale.float()
    return values, packed.view(torch.uint8).flip(1).view(torch.float4_e2m1fn_x2), (scale.float() * 4).to(scale.dtype)

def make_inputs(n):
    packed = torch.randint(256, (n, 16), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    return packed, torch.randint(120, 130, (n, 1), dtype=torch.uint8).view(torch.float8_e8m0fnu)

DOMAIN = {"n": range(1, 9)}
"""


@pytest.mark.parametrize(
    ("old", "new", "wrong"),
    [("1 - 2 *", "1 - 2.0 *", None), (".flip(1)", ".roll(1, 1)", "output[1]"), ("() * 4)", "() * 2)", "output[2]")],
)
def test_packed_float4_and_powers_of_two_are_inputs_and_results(verify, old, new, wrong):
    report = verify(MX.replace("def reference", "def kernel").replace(old, new), MX)
    assert (report.verdict, [each.mismatch.tensor for each in report.findings]) == (
        ("failed", [wrong]) if wrong else ("passed", [])
    )
