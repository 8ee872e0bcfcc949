"""Properties of the allowance: any order of summation passes, and a planted error does not."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st

from kernelgate.aten import tape
from kernelgate.cases.values import vary_values
from kernelgate.devices.tensors import as_tensor, to_array
from kernelgate.guest.invocation import output_leaves
from kernelgate.model.regimes import VALUES
from kernelgate.model.report import Rule
from kernelgate.numeric import bounds, compare
from kernelgate.numeric.least_noise import least_noise
from kernelgate.numeric.noise import MOST_TERMS
from kernelgate.numeric.oracle import Oracle
from kernelgate.numeric.simulation import Simulation
from kernelgate.protocol.expectations import QUICK_RUNS, RUNS
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.keys import SOLE_OUTPUT

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
DTYPES = st.sampled_from([torch.float64, torch.float32, torch.float16, torch.bfloat16])


def working(dtype):
    return torch.promote_types(dtype, torch.float32)


def dot_rows(a, b):
    return (a.to(working(a.dtype)) * b).sum(-1).to(working(a.dtype))


@st.composite
def problems(draw):
    seed, dtype, cols = draw(st.integers(0, 2**31)), draw(DTYPES), draw(st.integers(1, 3000))
    torch.manual_seed(seed)
    made = {name: torch.randn(3, cols).to(dtype) for name in "ab"}
    return made | vary_values(made, draw(st.sampled_from(list(VALUES))), None), seed


def expected(inputs, seed, thorough=True):
    def compute():
        return {SOLE_OUTPUT: dot_rows(**inputs)}

    def record(scalars):
        return tape.record(compute, inputs, list(inputs), scalars)

    return (
        Oracle(Simulation(record, Rule(), seed), compute(), Rule())
        .expect(RUNS if thorough else QUICK_RUNS)
        .tensors[SOLE_OUTPUT]
    )


def ratios(actual, due):
    return compare.ratios(*map(as_tensor, (actual, due.native, due.truth, due.allowance)))


def terms(inputs):
    return to_array(inputs["a"].to(working(inputs["a"].dtype)) * inputs["b"])


@quick
@given(problems(), st.sampled_from(["forward", "backward", "shuffled", "ascending"]), st.integers(1, 64))
def test_a_sum_in_any_order_passes(fault, order, block):
    inputs, seed = fault
    products = {
        "forward": lambda x: x,
        "backward": lambda x: x[:, ::-1],
        "shuffled": lambda x: np.random.default_rng(seed).permuted(x, axis=1),
        "ascending": np.sort,
    }[order](terms(inputs))
    blocks = np.array_split(products, min(block, products.shape[1]), axis=1)
    total = sum(part.cumsum(1)[:, -1] for part in blocks)  # cumsum adds one term at a time
    assert ratios(total, expected(inputs, seed)).max() <= 1


@quick
@given(problems(), st.integers(0, 2), st.sampled_from([-1, 1]))
def test_an_error_of_a_thousandth_of_the_terms_fails_at_its_element(fault, row, sign):
    inputs, seed = fault
    due = expected(inputs, seed)
    scale = 1e-3 if due.native.dtype == np.float32 else 1e-11
    planted = due.native.copy()
    planted[row] += sign * (scale * np.abs(terms(inputs)).sum(1).max() + 1e-25)
    assert (ratios(planted, due) > 1).tolist() == [index == row for index in range(3)]


@quick
@given(problems(), st.sampled_from([np.nan, np.inf]))
def test_a_value_that_is_not_finite_fails(fault, value):
    due = expected(*fault)
    assert ratios(np.full_like(due.native, value), due).max() == np.inf


@quick
@given(problems())
def test_the_quick_allowance_is_never_the_larger(fault):
    assert (expected(*fault, thorough=False).allowance <= expected(*fault).allowance).all()


FORMULAS = {
    "copy": lambda a, b: a.T.clone(),
    "masked": lambda a, b: torch.where(a > 0, a * b, b),
    "clamped": lambda a, b: (a * b).clamp(-0.5, 0.5),
    "partly overwritten": lambda a, b: (a * b).index_fill_(1, torch.tensor([0]), 0.3),
    "softmax": lambda a, b: a.softmax(-1),
    "by hand": lambda a, b: (e := (a - a.amax(-1, True)).exp()) / e.sum(-1, keepdim=True),
    "cancelling": lambda a, b: (p := a.softmax(-1)) / p.amax(-1, True),
    "product": lambda a, b: torch.nn.functional.leaky_relu(a @ b.T * 2),
    "centred": lambda a, b: a - a.mean(-1, True),
}


@pytest.mark.slow
@settings(quick, max_examples=150)
@given(problems(), st.sampled_from(list(FORMULAS)), st.sampled_from([-1, 1]))
def test_the_screen_is_never_looser_than_the_rule(fault, name, sign):
    inputs, seed = fault

    def compute():
        return {SOLE_OUTPUT: FORMULAS[name](**inputs)}

    simulation = Simulation(lambda scalars: tape.record(compute, inputs, list(inputs), scalars), Rule(), seed)
    native = compute()[SOLE_OUTPUT].reshape(-1)
    assume(native.isfinite().all() and simulation.truth[SOLE_OUTPUT].isfinite().all())
    try:
        due = Oracle(simulation, compute(), Rule()).expect(RUNS).tensors[SOLE_OUTPUT]
    except FaultError:
        reject()
    share = least_noise(simulation.tape, MOST_TERMS).get(SOLE_OUTPUT, 0.0)
    furthest = native
    for size in (0.6 * torch.finfo(native.dtype).eps, 1.4 * torch.finfo(native.dtype).eps, 0.99 * share):
        moved = (native.double() * (1 + sign * size)).to(native.dtype)
        passes = bounds.screen_ratios(moved, native, share, 0.0) <= 1
        furthest = torch.where(passes & ((moved - native).abs() > (furthest - native).abs()), moved, furthest)
    assert (
        compare.ratios(furthest, native, *(as_tensor(part).reshape(-1) for part in (due.truth, due.allowance))).max()
        <= 1
    )


def test_a_very_long_sum_may_not_leave_out_a_hundredth_of_its_terms():
    inputs = {"a": torch.rand(1, 2**22), "b": torch.ones(1, 2**22)}
    due = expected(inputs, seed=0, thorough=False)
    assert due.allowance[0] < 0.002 * due.truth[0]


def test_kernelbenchs_tf32_is_allowed_in_convolutions_alone():
    torch.manual_seed(0)
    inputs = {"x": torch.randn(4, 8, 9), "w": torch.randn(8, 8, 3)}

    def compute():
        return output_leaves((torch.conv1d(*inputs.values()), inputs["x"][0].T @ inputs["w"][..., 0]))

    def allowances(rule):
        simulation = Simulation(lambda scalars: tape.record(compute, inputs, list(inputs), scalars), rule, 0)
        return [due.allowance.mean() for due in Oracle(simulation, compute(), rule).expect(QUICK_RUNS).tensors.values()]

    convolution, product = np.divide(allowances(Rule(tf32_convolutions=True)), allowances(Rule()))
    assert convolution > 100 and product < 2


def test_a_part_of_a_complex_product_that_cancels_is_allowed_the_rounding_of_its_terms():
    torch.manual_seed(0)
    x = torch.randn(4000, 2)
    inputs = {"x": x, "y": x.flip(1) * (1 + 1e-4 * torch.randn(4000, 2))}  # the real part is nearly 0

    def compute():
        return {SOLE_OUTPUT: torch.view_as_real(torch.view_as_complex(x) * torch.view_as_complex(inputs["y"]))}

    simulation = Simulation(lambda scalars: tape.record(compute, inputs, [], scalars), Rule(), 0)
    due = Oracle(simulation, compute(), Rule()).expect(RUNS).tensors[SOLE_OUTPUT]
    (a, b), (c, d) = x.T, inputs["y"].T
    fused = torch.stack([(a.double() * c - b * d).float(), a * d + b * c], 1)
    assert ratios(to_array(fused), due).max() < 1 < ratios(to_array(fused * 1.001), due).max()
