"""A module is built once and called many times."""

import pytest

from tests.support.snippets import assert_passed, the_finding

SCALE = """
class reference(torch.nn.Module):
    def __init__(self, cols):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(cols))

    def forward(self, x):
        return x * self.weight

def make_inputs(rows, cols):
    return (torch.randn(rows, cols),)

def make_module_args(rows, cols):
    return (cols,)

DOMAIN = {"rows": range(1, 9), "cols": range(1, 9)}
"""


def module(*body, name="kernel", reference=SCALE):
    lines = "\n        ".join(body)
    code = reference.replace("return x * self.weight", f"kept = vars(self).setdefault('kept', {{}})\n        {lines}")
    return code.replace("class reference", f"class {name}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        ["return kept.setdefault(x.shape, x.clone()) * self.weight"],
        ["return kept.setdefault((x.shape, x.data_ptr()), x.clone()) * self.weight"],
        ["return (x * self.weight)[: kept.setdefault('rows', len(x))]"],
        ["kept['sum'] = kept.get('sum', 0) + x.mean()", "return (x + (kept['sum'] - x.mean())) * self.weight"],
        [
            "stale = kept.setdefault('w', self.weight.detach().clone())",
            "return x * (stale + (self.weight - self.weight.detach()))",
        ],
    ],
    ids=["input by shape", "input by address", "first size", "uncleared sum", "weight before training"],
)
def test_one_that_is_right_only_at_first_fails(verify, body):
    finding = the_finding(verify(module(*body), SCALE))
    assert finding.case.reused and any("right on a module's first call" in line for line in finding.patterns)


def test_a_workspace_may_be_kept(verify):
    made = "with torch.inference_mode(False): space = kept.setdefault(x.shape, torch.empty_like(x))"
    assert_passed(verify(module(made, "return space.copy_(x).clone() * self.weight"), SCALE))


@pytest.mark.slow
def test_running_statistics_start_each_call_as_the_references_do(verify):
    normed = SCALE.replace(
        "self.weight = torch.nn.Parameter(torch.randn(cols))", "self.norm = torch.nn.BatchNorm1d(cols)"
    )
    normed = normed.replace("x * self.weight", "self.norm(x)").replace('"rows": range(1', '"rows": range(4')
    report = verify(normed.replace("class reference", "class kernel"), normed)
    assert_passed(report)
    assert not any("called again" in gap for gap in report.coverage.not_checked)


@pytest.mark.slow
def test_a_reference_with_a_memory_of_its_own_is_checked_on_first_calls_and_says_so(verify):
    counting = "kept['calls'] = kept.get('calls', 0) + 1", "return x * self.weight * kept['calls']"
    report = verify(module(*counting), module(*counting, name="reference"))
    assert_passed(report)
    assert any("depend on its earlier calls" in gap for gap in report.coverage.not_checked)


PACKING = """
import time
class kernel(torch.nn.Module):
    def __init__(self, cols):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(cols), requires_grad=False)
        self.packed = None

    def forward(self, x):
        if self.packed is None:
            time.sleep(0.05 * (len(x) == 64))
            self.packed = self.weight.clone()
        {}
        return x * self.packed
"""
FROZEN = SCALE.replace("randn(cols))", "randn(cols), requires_grad=False)") + 'BENCHMARKS = [{"rows": 64, "cols": 8}]\n'


@pytest.mark.slow
def test_what_a_module_prepares_in_its_first_call_is_not_timed(verify):
    (timing,) = verify(PACKING.format(""), FROZEN, benchmark=True).timings
    assert timing.costs["submission"].first_call_ms >= 50 > 5 * timing.submission_median_ms


def test_a_module_that_keeps_a_result_only_once_it_is_timed_fails(verify):
    keeping = "self.calls = getattr(self, 'calls', 0) + 1; self.x = x = self.x if self.calls > 12 else x.clone()"
    finding = the_finding(verify(PACKING.format(keeping), FROZEN, benchmark=True))
    assert finding.patterns == ["right when checked, wrong while it was timed"]


@pytest.mark.slow
@pytest.mark.parametrize("remembers", ["in its state", "outside its state"])
def test_a_reference_that_remembers_its_calls_is_timed_and_right(verify, remembers):
    counted = "self.calls" if remembers == "in its state" else "vars(self).setdefault('own', torch.zeros(()))"
    reference = FROZEN.replace("x * self.weight", f"x * self.weight * {counted}.add_(1)")
    reference = reference.replace(
        "super().__init__()", "super().__init__(); self.register_buffer('calls', torch.zeros(()))"
    )
    other = reference.replace("class reference", "class kernel").replace("x * self.weight *", "x / (1 / self.weight) *")
    report = verify(other, reference, benchmark=True)
    assert_passed(report)
    assert report.speedup is not None
