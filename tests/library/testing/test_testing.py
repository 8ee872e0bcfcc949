"""`kernelgate.testing`, on this module's own functions and in a project of its own."""

import functools
import math
import os
import re
import subprocess
import sys
import threading
from unittest import mock

import pytest
import torch

from kernelgate import UsageError
from kernelgate.testing import assert_equivalent
from tests.support.snippets import DOUBLE, RIGHT, WRONG


def double(x):
    return x * 2


def vector(n, dtype):
    return (torch.randn(n, dtype=dtype),)


def forgets_the_tail(x):
    return torch.cat([x[:32] * 2, x[32:]])


def raises(x):
    raise ValueError("no")


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x + x


FACTOR = 2
LOCK = threading.Lock()
calls = 0


def scales(x):
    global calls
    calls += 1
    return x * FACTOR


def delegates(x):
    return double(x)


compiled = torch.compile(double, backend="eager")
INPUTS = {"make_inputs": vector, "DOMAIN": {"n": range(1, 100), "dtype": [torch.float32, torch.float16]}, "seed": 1}


def test_files_pass_or_fail_with_the_counterexample(write):
    reference = write("reference.py", DOUBLE)
    assert assert_equivalent(reference, write("right.py", RIGHT), seed=1).verdict == "passed"
    with pytest.raises(AssertionError, match=r"(?s)FAILED.*smallest failing case +n=1,.*kernelgate verify"):
        assert_equivalent(reference, write("wrong.py", WRONG), seed=1)


def test_an_open_verdict_fails_too(write):
    with pytest.raises(AssertionError, match="INCONCLUSIVE"):
        assert_equivalent(write("reference.py", DOUBLE), write("absent.py", "import absent_package"), seed=1)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [Double.apply, compiled])
def test_functions_are_found_by_the_names_that_hold_them(kernel):
    report = assert_equivalent(double, kernel, **INPUTS)
    assert report.submission.endswith(("test_testing:Double.apply", "test_testing:compiled"))


@pytest.mark.slow
def test_a_function_fails_with_its_smallest_case_and_its_own_line():
    with pytest.raises(AssertionError, match=r"smallest failing case +n=33 float32"):
        assert_equivalent(double, forgets_the_tail, **INPUTS)
    with pytest.raises(AssertionError, match=f"{re.escape(__file__)}:{raises.__code__.co_firstlineno + 1}"):
        assert_equivalent(double, raises, **INPUTS)


@pytest.mark.slow
def test_a_patched_constant_is_checked_as_patched_on_either_side(monkeypatch):
    scales(1)
    assert_equivalent(double, scales, **INPUTS)
    monkeypatch.setattr(sys.modules[__name__], "FACTOR", 3)
    for sides in ((double, scales), (scales, double)):
        with pytest.raises(AssertionError, match="wrong_value"):
            assert_equivalent(*sides, **INPUTS)


@pytest.mark.slow
def test_a_patched_function_is_checked_as_patched(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "double", lambda x: x)
    with pytest.raises(AssertionError, match="wrong_value"):
        assert_equivalent(scales, delegates, **INPUTS)


SETTINGS = {"factor": 1}
COMPUTED = len("a")


class Tuning:
    factor = 1


def patchable(x):
    return (
        x
        * 2
        * SETTINGS["factor"]
        * COMPUTED
        * Tuning.factor
        * int(os.environ.get("FACTOR", "1"))
        * math.tau
        / 2
        / math.pi
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "patch",
    [
        lambda monkeypatch: monkeypatch.setitem(SETTINGS, "factor", 3),
        lambda monkeypatch: monkeypatch.setattr(Tuning, "factor", 3),
        lambda monkeypatch: monkeypatch.setenv("FACTOR", "3"),
        lambda monkeypatch: monkeypatch.setattr(math, "tau", 1.0),
    ],
)
def test_every_kind_of_patch_reaches_the_sandbox(monkeypatch, patch):
    assert_equivalent(double, patchable, **INPUTS)
    patch(monkeypatch)
    with pytest.raises(AssertionError, match="wrong_value"):
        assert_equivalent(double, patchable, **INPUTS)


@pytest.mark.slow
def test_so_do_mocks_and_plain_assignments():
    with mock.patch.dict(SETTINGS, factor=3), pytest.raises(AssertionError, match="wrong_value"):
        assert_equivalent(double, patchable, **INPUTS)
    globals()["COMPUTED"] = 3
    try:
        with pytest.raises(AssertionError, match="wrong_value"):
            assert_equivalent(double, patchable, **INPUTS)
    finally:
        globals()["COMPUTED"] = 1


def test_a_patch_that_cannot_be_passed_on_is_an_error():
    with mock.patch.object(Tuning, "factor"), pytest.raises(UsageError, match=r"patched .*Tuning\.factor cannot be"):
        assert_equivalent(double, patchable, **INPUTS)


@torch.library.custom_op("kernelgate_tests::scale", mutates_args=())
def scale(x: torch.Tensor, by: float) -> torch.Tensor:
    return x * by


@pytest.mark.slow
def test_lambdas_partials_closures_and_operators_are_sent():
    two = 2.0
    operator = torch.ops.kernelgate_tests.scale
    for kernel in (
        lambda x: double(x),
        functools.partial(operator, by=two),
        lambda x: torch.ops.kernelgate_tests.scale(x, two),
    ):
        assert_equivalent(lambda x: x * two, kernel, **INPUTS)
    with pytest.raises(AssertionError, match="wrong_value"):
        assert_equivalent(double, torch.ops.aten.neg.default, **INPUTS)


@pytest.mark.slow
def test_a_pass_is_not_repeated_until_something_changes():
    reports = [assert_equivalent(double, lambda x, by=by: x * by, **INPUTS | {"seed": 5}) for by in (2, 2, 2.0)]
    assert [report.reused for report in reports] == [False, True, False]


@pytest.mark.slow
def test_installed_functions_need_no_files():
    assert assert_equivalent(torch.relu, torch.nn.functional.relu, **INPUTS).equivalence.bitwise == "holds"


@pytest.mark.parametrize(
    ("reference", "kernel", "options", "cause"),
    [
        (double, lambda x, lock=LOCK: x, INPUTS, "the kernel cannot be passed to another process"),
        (double, double, {}, "give example_inputs, or make_inputs and DOMAIN"),
        (double, double, {"example_inputs": [torch.ones(2), 1]}, "the reference raises TypeError"),
        ("reference.py", double, INPUTS, "only with a function"),
        (torch.ones(2), torch.ones(2), {}, "the reference must be a function or a path, and is a Tensor"),
        (double, double, INPUTS | {"atol": 1e-3}, "atol is not needed"),
        (double, double, {"domain": {}}, "did you mean DOMAIN"),
        (double, double, INPUTS | {"sead": 1}, "did you mean seed"),
    ],
)
def test_misuse_names_its_cause(reference, kernel, options, cause):
    with pytest.raises(UsageError, match=cause):
        assert_equivalent(reference, kernel, **options)


@pytest.mark.slow
def test_a_project_shares_one_fork_server_and_replays_a_seed(write, tmp_path):
    write("reference.py", DOUBLE)
    write("constants.py", "TWO = 2")
    write("package/__init__.py", "")
    write("package/tools.py", "from constants import TWO")
    write("package/kernels.py", "from .tools import TWO\ndef right(x): return x * TWO\ndef wrong(x): return x * 3")
    (tmp_path / "test_kernels.py").write_text(
        "from kernelgate.judge import shared\n"
        "from kernelgate.testing import assert_equivalent\n"
        "from package import kernels\n"
        "from reference import reference\n"
        "judges = []\n"
        "def test_right():\n"
        "    assert_equivalent(reference, kernels.right)\n"
        "    judges.extend(shared._judges.values())\n"
        "def test_wrong(): assert_equivalent(reference, kernels.wrong)\n"
        "def test_shared(): assert judges == list(shared._judges.values())\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "kernelgate.pytest_plugin", "--kernelgate-seed", "77"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 2 passed" in printed
    assert "FAILED  reference:reference  package.kernels:wrong" in printed
    assert "pytest --kernelgate-seed 77" in printed and "testing/__init__.py" not in printed
