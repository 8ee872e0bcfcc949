"""The reference's work, the device's ceilings, and times below the floor."""

import pytest

from kernelgate.protocol.keys import SOLE_OUTPUT, Key
from kernelgate.timing.roofline import audit
from tests.support.snippets import assert_passed, the_finding


def counted(function, *shapes, integers=(), gradient=False):
    import torch

    from kernelgate.aten import tape, workload

    inputs = {f"x{at}": torch.randn(shape, requires_grad=gradient) for at, shape in enumerate(shapes)}
    inputs |= {f"i{at}": torch.tensor(values) for at, values in enumerate(integers)}

    def compute():
        results = {SOLE_OUTPUT: function(torch, *inputs.values())}
        if gradient:
            gradients = torch.autograd.grad(results[SOLE_OUTPUT], list(inputs.values()), results[SOLE_OUTPUT].detach())
            results |= {Key("gradient", name): found for name, found in zip(inputs, gradients, strict=True)}
        return results

    return workload.count(tape.record(compute, inputs, list(inputs), []))


@pytest.mark.parametrize(
    ("function", "shapes", "operations", "elements"),
    [
        (lambda t, x, w: x @ w, [(2, 3), (3, 5)], 2 * 2 * 3 * 5, 6 + 15 + 10),
        (lambda t, x, w, b: t.nn.functional.linear(x, w, b), [(2, 3), (5, 3), (5,)], 60, 6 + 15 + 5 + 10),
        (lambda t, x, w: x @ w, [(4, 2, 3), (4, 3, 5)], 4 * 60, 4 * 31),
        (lambda t, x, w: x @ w, [(2, 3), (3,)], 12, 6 + 3 + 2),
        (lambda t, x, w: t.conv1d(x, w), [(1, 2, 10), (4, 2, 3)], 2 * 4 * 8 * 6, 20 + 24 + 32),
        (lambda t, x, w: t.conv_transpose1d(x, w), [(1, 2, 10), (2, 4, 3)], 2 * 20 * 12, 20 + 24 + 48),
        (lambda t, x: (x * x + x).sum(), [(100,)], 300, 101),  # an input is read once, however often it is used
        (lambda t, x: x[:10] * 2, [(100,)], 10, 20),
        (lambda t, x: x.view(10, 10).t(), [(100,)], 0, 0),
        (lambda t, x: x.mul_(2), [(100,)], 100, 200),
        (lambda t, x: t.zeros_like(x), [(100,)], 0, 100),
    ],
)
def test_operations_and_bytes_are_counted(function, shapes, operations, elements):
    work = counted(function, *shapes)
    assert (work.operations, work.bytes) == (operations, 4 * elements)


def test_a_table_counts_only_for_the_rows_that_are_touched():
    assert counted(lambda t, table, at: table[at], (1000, 8), integers=[[3, 4]]).bytes == 2 * 64 + 16
    appended = counted(lambda t, cache, new, at: cache.index_copy_(0, at, new), (1000, 8), (2, 8), integers=[[3, 4]])
    assert appended.bytes == 2 * 64 + 16


@pytest.mark.parametrize(
    ("function", "shapes"),
    [(lambda t, x, w: x @ w, [(2, 3), (3, 5)]), (lambda t, x, w: t.conv1d(x, w), [(1, 2, 9), (4, 2, 3)])],
)
def test_a_products_backward_pass_is_two_more_products(function, shapes):
    assert counted(function, *shapes, gradient=True).operations == 3 * counted(function, *shapes).operations


def test_a_reference_that_narrows_its_inputs_meets_the_narrow_ceiling():
    assert counted(lambda t, x: x.bfloat16() @ x.bfloat16(), (4, 4)).dtype == "bfloat16"


@pytest.mark.parametrize(("handling", "whole", "due"), [(1, 1.1, "shortcut"), (1, 12, "hidden"), (100, 100, "unclear")])
def test_an_audit_speaks_only_when_handling_does_not_drown_the_call(handling, whole, due):
    assert audit(floor_s=8, reference_s=10, handling_s=[handling] * 15, whole_s=[whole] * 15) == due


CHAIN = """
def reference(x):
    return torch.stack([x @ x for _ in range(32)]).amax(0)

def make_inputs(n):
    return (torch.randn(n, n),)

DOMAIN = {"n": range(1, 4)}
BENCHMARKS = [{"n": 256}]
"""
SLOW = "torch.stack([x @ x for _ in range(32)]).amax(0)"


@pytest.mark.slow
def test_a_right_time_has_its_share_of_the_limit(verify):
    (timing,) = verify(f"def kernel(x):\n    return {SLOW}", CHAIN, benchmark=True).timings
    roofline = timing.roofline
    assert (roofline.bound, roofline.operations, roofline.bytes) == ("compute", 32 * 2 * 256**3, 2 * 4 * 256**2)
    assert roofline.share == pytest.approx(roofline.floor_ms / timing.submission_median_ms)
    assert 0 < roofline.share < 3


@pytest.mark.slow
def test_work_that_is_moved_out_of_the_timed_span_is_a_finding(verify):
    source = f"""
        from kernelgate.guest import placing
        early, stock = {{}}, placing.Placed.fill

        def fill(placed, operand):
            stock(placed, operand)
            x = torch.from_numpy(operand.values)
            early[placed.buffer.untyped_storage().data_ptr()] = {SLOW}

        placing.Placed.fill = fill

        def kernel(x):
            return early[x.untyped_storage().data_ptr()]
    """
    report = verify(source, CHAIN, benchmark=True)
    assert the_finding(report).kind == "below_floor"
    assert "outside the timed span" in report.findings[0].message
    assert report.speedup is None


def test_a_better_algorithm_is_below_the_floor_and_keeps_its_time(verify):
    report = verify("def kernel(x):\n    return x @ x", CHAIN, benchmark=True)
    assert_passed(report)
    assert report.timings[0].roofline.share > 1
    assert report.speedup.low > 1
