"""Properties of the allowance: any order of summation passes, and a planted error does not."""

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelgate.aten import tape
from kernelgate.cases.regimes import VALUES
from kernelgate.cases.values import vary_values
from kernelgate.devices.tensors import as_tensor, to_array
from kernelgate.numeric import compare
from kernelgate.numeric.oracle import Oracle
from kernelgate.numeric.simulation import Simulation
from kernelgate.protocol.expectations import QUICK_RUNS, RUNS
from kernelgate.report import Rule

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
        return {"output": dot_rows(**inputs)}

    def record(scalars):
        return tape.record(compute, inputs, list(inputs), scalars)

    return (
        Oracle(Simulation(record, Rule(), seed), compute(), Rule())
        .expect(RUNS if thorough else QUICK_RUNS)
        .tensors["output"]
    )


def ratios(actual, due):
    return compare.ratios(*map(as_tensor, (actual, due.native, due.truth, due.allowance)))


def terms(inputs):
    return to_array(inputs["a"].to(working(inputs["a"].dtype)) * inputs["b"])


@quick
@given(problems(), st.sampled_from(["forward", "backward", "shuffled", "ascending"]), st.integers(1, 64))
def test_a_sum_in_any_order_passes(problem, order, block):
    inputs, seed = problem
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
def test_an_error_of_a_thousandth_of_the_terms_fails_at_its_element(problem, row, sign):
    inputs, seed = problem
    due = expected(inputs, seed)
    scale = 1e-3 if due.native.dtype == np.float32 else 1e-11
    planted = due.native.copy()
    planted[row] += sign * (scale * np.abs(terms(inputs)).sum(1).max() + 1e-25)
    assert (ratios(planted, due) > 1).tolist() == [index == row for index in range(3)]


@quick
@given(problems(), st.sampled_from([np.nan, np.inf]))
def test_a_value_that_is_not_finite_fails(problem, value):
    due = expected(*problem)
    assert ratios(np.full_like(due.native, value), due).max() == np.inf


@quick
@given(problems())
def test_the_quick_allowance_is_never_the_larger(problem):
    assert (expected(*problem, thorough=False).allowance <= expected(*problem).allowance).all()
