"""A job that does not fit is refused with the size that it needs."""

import re

import pytest

from kernelgate.sandbox.memory import available_bytes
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
    assert report.at_fault is None
    assert f"n={2**36}: checking it needs KERNELGATE_MEMORY_MB=1049601" in report.reason


@pytest.mark.slow
def test_operations_count_as_time_and_not_as_memory(verify, monkeypatch):
    monkeypatch.setenv("KERNELGATE_REFERENCE_TIMEOUT", "60")
    power = DOUBLE.replace("x * 2", "functools.reduce(torch.mm, [x] * (400 if len(x) > 99 else 2))")
    power = "import functools\n" + power.replace("randn(n)", "randn(n, n)").replace("256", "4000")
    report = verify(power + "kernel = reference", power)
    assert report.verdict == "inconclusive"
    assert "KERNELGATE_REFERENCE_TIMEOUT" in report.reason and "MEMORY" not in report.reason


def test_a_containers_limit_counts_where_it_is_less_than_the_machines(tmp_path):
    (group := tmp_path / "pod" / "worker").mkdir(parents=True)
    (group / "memory.max").write_text("max\n")
    (membership := tmp_path / "cgroup").write_text("0::/pod/worker\n")
    assert available_bytes(tmp_path, membership) > 2**29
    (group.parent / "memory.max").write_text(f"{2**29}\n")
    assert available_bytes(tmp_path, membership) == 2**29

    (tmp_path / "memory").mkdir()
    (tmp_path / "memory" / "memory.limit_in_bytes").write_text(f"{2**28}\n")
    membership.write_text("5:cpu:/\n4:memory:/not/visible/from/inside\n")
    assert available_bytes(tmp_path, membership) == 2**28


@pytest.mark.slow
def test_the_size_named_for_large_intermediates_is_enough(verify, monkeypatch):
    monkeypatch.setenv("KERNELGATE_MEMORY_MB", "1100")
    report = verify(PAIRS + "kernel = reference", PAIRS)
    assert report.verdict == "inconclusive"
    monkeypatch.setenv("KERNELGATE_MEMORY_MB", re.search(r"KERNELGATE_MEMORY_MB=(\d+)", report.reason)[1])
    assert_passed(verify(PAIRS + "kernel = reference", PAIRS))
