import json

import pytest
import safetensors
import torch

from kernelgate.render.text import render
from tests.support.snippets import DOUBLE, RIGHT, WRONG, assert_passed, the_finding

GRID = """
def reference(x):
    return x.float().cumsum(-1).to(x.dtype)

def make_inputs(rows, cols, dtype):
    return (torch.randn(rows, cols, dtype=dtype),)

DOMAIN = {"rows": range(1, 30), "cols": range(1, 200), "dtype": [torch.float32, torch.bfloat16]}
"""

pytestmark = pytest.mark.xdist_group("explanations")


def with_fault(fault):
    return f"def kernel(x):\n    y = x.float().cumsum(-1)\n    {fault}\n    return y.to(x.dtype)"


def test_a_remainder_is_shrunk_and_its_period_found(verify):
    report = verify(with_fault("y[max(4, len(y) // 4 * 4):] = 0"), GRID)
    finding = the_finding(report)
    assert finding.case.point == {"rows": 5, "cols": 1, "dtype": "float32"}
    assert (finding.mismatch.index, finding.mismatch.actual) == ([4, 0], "0")
    assert "right whenever rows is a multiple of 4" in finding.patterns
    lines = render(report).splitlines()
    assert lines[1].startswith("wrong_value  output[4, 0] is 0, expected ")
    assert lines[2] == "  smallest failing case  rows=5 cols=1 float32, plain values, contiguous"
    assert lines[-1].endswith("submission.py --seed 1")


@pytest.mark.parametrize(
    ("fault", "pattern"),
    [
        ("y[:, 128:] += 1", "only the tail: indices 128 and up of dimension 1"),
        ("y[:, 128:] += 1", "right at cols=128, wrong just past it"),
        ("y *= 1 + (not x.is_contiguous())", "only strided"),
        ("y += x.dtype == torch.bfloat16", "only half precision"),
        ("y *= 1.5", "a constant factor: every element is 1.5 times"),
        ("y = x.float().clamp(-500, 500).cumsum(-1)", "right with plain values"),
        ("y = (x.float() / 3).to(x.dtype).float().cumsum(-1) * 3", 'it would pass with PRECISION = "input"'),
    ],
)
def test_the_pattern_is_named(verify, fault, pattern):
    assert any(pattern in line for line in the_finding(verify(with_fault(fault), GRID)).patterns)


def test_a_kernel_that_is_wrong_everywhere_is_given_no_excuse(verify):
    assert the_finding(verify(with_fault("y += 1"), GRID)).patterns == []


def test_a_fault_that_needs_earlier_calls_says_so(verify):
    source = "calls = []\ndef kernel(x):\n    calls.append(1)\n    return x * (2 if len(calls) < 5 else 3)"
    assert "depends on earlier calls" in the_finding(verify(source)).patterns[0]


def test_a_crash_is_shrunk_too(verify):
    finding = the_finding(verify("import os\ndef kernel(x):\n    return x * 2 if len(x) <= 32 else os.abort()"))
    assert (finding.kind, finding.case.point) == ("crashed", {"n": 33})


@pytest.mark.slow
def test_the_seed_replays_the_finding(verify):
    first = verify(WRONG, seed=None)
    assert verify(WRONG, seed=first.seed).findings == first.findings
    assert verify(WRONG, seed=first.seed + 1).findings != first.findings


def test_saved_inputs_reproduce_the_numbers(verify, tmp_path):
    finding = the_finding(verify(with_fault("y += x.dtype == torch.bfloat16"), GRID, save_inputs=tmp_path / "saved"))
    (path,) = (tmp_path / "saved").iterdir()
    with safetensors.safe_open(path, "pt") as saved:
        x = saved.get_tensor("x")
        assert json.loads(saved.metadata()["case"])["point"] == finding.case.point
    assert x.dtype == torch.bfloat16
    expected = x.double().cumsum(-1)[tuple(finding.mismatch.index)].item()
    assert float(finding.mismatch.expected) == pytest.approx(expected, rel=1e-3)


def test_differences_from_run_to_run_are_reported(verify):
    report = verify("def kernel(x):\n    return torch.where(torch.rand(len(x)) < 0.5, x * 2, x / 3 * 6)", DOUBLE)
    assert_passed(report)
    assert any("differs from run to run" in note for note in report.notes)
    assert verify(RIGHT).notes == []


WIDE = """
def reference(x):
    return x * 2

def make_inputs(rows, cols):
    return (torch.randn(rows, cols),)

DOMAIN = {"rows": range(1, 70), "cols": range(1, 200)}
"""
WHOLE_BLOCKS_ONLY = """
def kernel(x):
    y = x * 2
    y[:, x.shape[1] // 16 * 16 :] = float("nan")
    return y
"""


def test_the_error_map_shows_a_bad_tail_in_a_tensor_large_enough_to_see_it(verify):
    finding = the_finding(verify(WHOLE_BLOCKS_ONLY, WIDE))
    picture = finding.error_map
    rows, cols = picture.shape
    assert finding.case.point == {"rows": 1, "cols": 1}
    assert rows * cols >= 256 and picture.case.point == {"rows": rows, "cols": cols}
    assert len(picture.cells) == -(-rows // picture.rows_per_cell) <= 32
    wrong = [start >= cols // 16 * 16 for start in range(0, cols, picture.columns_per_cell)]
    assert all([ratio > 1 for ratio in row] == wrong for row in picture.cells)
    assert max(map(max, picture.cells)) == 1e6


def test_counts_say_which_sizes_values_and_layouts_passed(verify):
    counts = {(c.aspect, c.label): c for c in verify(WHOLE_BLOCKS_ONLY, WIDE).coverage.counts}
    assert counts["cols", "16"].passed and not counts["cols", "16"].failed
    assert counts["cols", "1"].failed and not counts["cols", "1"].passed

    coverage = verify("def kernel(x):\n    assert x.is_contiguous()\n    return x * 2", WIDE).coverage
    counts = {(c.aspect, c.label): c for c in coverage.counts}
    assert counts["layout", "transposed"].skipped and not counts["layout", "contiguous"].skipped
    assert not any(count.failed for count in coverage.counts)


def test_a_benchmark_far_beyond_the_domain_is_not_just_past_it(verify):
    reference = DOUBLE.replace("range(1, 100)", "range(1, 65)")
    finding = the_finding(verify("def kernel(x):\n    return x * (2 if len(x) < 200 else 3)\n", reference))
    assert finding.case.point == {"n": 256}
    assert not any("just past" in pattern for pattern in finding.patterns)
