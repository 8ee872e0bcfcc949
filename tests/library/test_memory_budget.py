"""A job that does not fit is refused with the size that it needs."""

import re

import pytest

from tests.support.snippets import DOUBLE, RIGHT, assert_passed

PAIRS = """
def reference(x):
    return (x[:, None] * x).softmax(-1).sum(0)

def make_inputs(n):
    return (torch.randn(n),)

DOMAIN = {"n": range(1, 10)}
BENCHMARKS = [{"n": 4500}]
"""


def test_inputs_that_are_too_large_are_never_made(verify):
    report = verify(RIGHT, DOUBLE.replace("256", "2**36"))
    assert report.verdict == "inconclusive"
    assert f"n={2**36}: checking it needs KERNELGATE_MEMORY_MB=13107201" in report.reason


@pytest.mark.slow
def test_the_size_named_for_large_intermediates_is_enough(verify, monkeypatch):
    monkeypatch.setenv("KERNELGATE_MEMORY_MB", "800")
    report = verify(PAIRS + "kernel = reference", PAIRS)
    assert report.verdict == "inconclusive"
    assert "would do" in report.reason
    monkeypatch.setenv("KERNELGATE_MEMORY_MB", re.search(r"about (\d+) would do", report.reason)[1])
    assert_passed(verify(PAIRS + "kernel = reference", PAIRS))
