"""Calls as a training loop makes them."""

import subprocess
import sys
from typing import get_args

import pytest

from kernelgate.model.report import Case, OptionalUse
from kernelgate.render.text import render
from kernelgate.uses import USES
from tests.support.snippets import DOUBLE, RIGHT, assert_passed, the_finding, triton_double

PRODUCT = """
def reference(x, w):
    return x * w

def make_inputs(n):
    return torch.randn(n, requires_grad=True), torch.randn(n, requires_grad=True)

DOMAIN = {"n": range(1, 40)}
"""


def product(forward="ctx.save_for_backward(x, w)", backward="x, w = ctx.saved_tensors", result="grad * w, grad * x"):
    return f"""
KEPT = {{}}
class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        {forward}
        return x * w

    @staticmethod
    def backward(ctx, grad):
        {backward}
        return {result}

def kernel(x, w):
    return Product.apply(x, w)
"""


FAULTS = {
    "frozen": product(result="grad * w * ctx.needs_input_grad[1], grad * x"),
    "late_backward": product("KEPT['saved'] = x, w", "x, w = KEPT['saved']"),
    "inference_mode": product("ctx.save_for_backward(x, w); x = x + torch.is_inference_mode_enabled()"),
}


@pytest.mark.slow
@pytest.mark.parametrize("use", FAULTS)
def test_a_failure_names_its_use_and_is_shrunk_to_a_script_that_fails(verify, use, tmp_path):
    finding = the_finding(verify(FAULTS[use], PRODUCT))
    assert (finding.kind, finding.case.use, finding.case.point) == ("wrong_value", use, {"n": 1})
    assert len(finding.case.sequence) == 1 + (use == "late_backward")

    def run():
        return subprocess.run([sys.executable, "-c", finding.script], capture_output=True, text=True, timeout=120)

    assert "not close" in run().stderr
    (tmp_path / "submission.py").write_text("def kernel(x, w):\n    return w * x\n")
    assert run().returncode == 0


@pytest.mark.slow
def test_a_table_that_inference_mode_made_must_not_be_kept_for_training(verify):
    kept = "ONES = {}\ndef kernel(x, w):\n    return x * w * ONES.setdefault(len(x), torch.ones(len(x)))"
    finding = the_finding(verify(kept, PRODUCT))
    assert [case.use for case in finding.case.sequence] == ["inference_mode", "ordinary"]
    assert_passed(verify(kept, PRODUCT.replace(", requires_grad=True", "")))  # it never trains


@pytest.mark.slow
def test_what_the_reference_gets_wrong_too_is_not_held_against_a_submission(verify):
    table = "ONES = {}\ndef reference(x, w):\n    return x * w * ONES.setdefault(len(x), torch.ones(len(x)))\n"
    reference = table + PRODUCT.partition("return x * w\n")[2]
    assert_passed(verify(table.replace("reference", "kernel"), reference))


@pytest.mark.slow
def test_an_optional_use_shows_in_the_report_and_counts_only_when_required(verify):
    swallowing = "def kernel(x):\n    return (x + x).nan_to_num(0.0, float('inf'), -float('inf'))"
    report = verify(swallowing)
    standings = {use.name: use.standing for use in report.uses}
    assert (report.verdict, standings["nan"], standings["aliasing"]) == ("passed", "differs", "holds")
    assert standings["integers"] == "does_not_apply" and "differs   nan" in render(report)
    assert verify(swallowing, try_uses=False).uses == []
    for required in (verify(swallowing, require=["nan"]), verify(swallowing, DOUBLE + "REQUIRE = ['nan']")):
        assert (the_finding(required).case.use, required.rule.require) == ("nan", ["nan"])


def test_only_the_two_second_uses_may_be_declined(verify):
    once = product(backward="x, w = ctx.saved_tensors; assert not hasattr(ctx, 'done'); ctx.done = True")
    once = once.replace("    def backward", "    @torch.autograd.function.once_differentiable\n    def backward")
    report = verify(once, PRODUCT, require=["second_backward", "second_order"])
    assert_passed(report)
    assert [use.standing for use in report.uses if use.required] == ["declines", "declines"]
    refusing = "def kernel(x):\n    assert not torch.is_autocast_enabled('cpu')\n    return x + x"
    assert the_finding(verify(refusing, require=["autocast"])).kind == "raised"


def test_a_crash_in_a_use_that_is_not_required_costs_neither_the_verdict_nor_the_timing(verify):
    crashing = "import os\ndef kernel(x):\n    return os.abort() if x.isnan().any() else x + x"
    report = verify(crashing, benchmark=True)
    standings = {use.name: use.standing for use in report.uses}
    assert (report.verdict, standings["nan"], standings["default_dtype"]) == ("passed", "differs", "holds")
    assert report.speedup is not None


def test_an_unknown_use_is_refused(verify):
    report = verify(RIGHT, DOUBLE + "REQUIRE = ['autocats']")
    assert report.reason_code == "bad_setting" and "autocast" in report.reason


@pytest.mark.parametrize(
    ("line", "precision", "verdict"),
    [
        ("torch.backends.cuda.matmul.allow_tf32 = True", "full", "failed"),
        ("torch.set_float32_matmul_precision('high')", "tf32", "passed"),
        ("torch.set_float32_matmul_precision('medium')", "tf32", "failed"),
        ("torch.set_default_dtype(torch.float64)", "full", "failed"),
        ("torch.backends.cudnn.allow_tf32 = False", "full", "passed"),
    ],
)
def test_settings_of_the_process_are_left_as_they_were_found(verify, line, precision, verdict):
    report = verify(f"{line}\n{RIGHT}", f"{DOUBLE}PRECISION = {precision!r}")
    assert (report.verdict, [each.kind for each in report.findings]) == (
        verdict,
        ["setting_changed"] * (verdict == "failed"),
    )


def test_a_setting_that_the_reference_changes_too_is_no_fault(verify):
    line = "torch.set_float32_matmul_precision('high')\n"
    assert_passed(verify(line + RIGHT, line + DOUBLE))


SHIFT = """
def reference(source, target):
    target.copy_(source.clone() * 2)

def make_inputs(n):
    whole = torch.randn(n + 1)
    return whole[:-1], whole[1:]

DOMAIN = {"n": range(2, 20)}
"""


def test_inputs_that_overlap_as_made_overlap_when_called(verify):
    forward = "def kernel(source, target):\n    for at in range(len(source)):\n        target[at] = source[at] * 2"
    assert the_finding(verify(forward, SHIFT)).kind == "wrong_value"
    assert_passed(verify(forward.replace("range(len(source))", "reversed(range(len(source)))"), SHIFT))


def test_the_calls_of_a_sequence_follow_its_case_to_other_sizes_and_seeds():
    first, other = Case(point={"n": 8, "m": 3}, seed=10), Case(point={"n": 4, "m": 3}, seed=14)
    moved = Case.within([first, other, first], -1).but(point={"n": 2, "m": 1}, seed=11)
    assert [(case.point, case.seed) for case in moved.earlier] == [({"n": 2, "m": 1}, 11), ({"n": 4, "m": 1}, 15)]


def test_each_optional_name_is_a_use():
    assert set(get_args(OptionalUse)) == {name for name, use in USES.items() if "optional" in type(use).__module__}


@pytest.mark.slow
def test_a_kernel_that_only_inference_launches_is_checked_and_compiled(verify):
    stored = ["tl.store(y_ptr + at, 2 * tl.load(x_ptr + at, live), live)"]
    choosing = "def kernel(x):\n    if torch.is_grad_enabled():\n        return x * 2\n"
    report = verify(triton_double(stored).replace("def kernel(x):\n", choosing))
    assert_passed(report)
    assert [kernel.name for kernel in report.kernels] == ["double"]
