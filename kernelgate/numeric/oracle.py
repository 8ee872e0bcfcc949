"""The truth of one case, and how far from it each element of a right kernel can be. docs/numerics.md has the rule."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from kernelgate.aten.operations import Kind
from kernelgate.aten.tape import Tape
from kernelgate.devices.tensors import is_inexact, to_array
from kernelgate.errors import is_out_of_memory
from kernelgate.numeric.noise import FLOAT32_UNIT, Noise, finite, is_double
from kernelgate.numeric.replay import Nudge, Replay, widen
from kernelgate.protocol.expectations import Expectation, Expected, Ties
from kernelgate.protocol.faults import ProblemError
from kernelgate.protocol.labels import gradient_label, is_gradient
from kernelgate.report import Rule

# The allowance is twice the root of the summed squared deviations: for 16 runs, 8 times their root mean square.
# The first 4 runs alone give a smaller allowance, so what passes it would pass the full one. Most cases end there.
RUNS, QUICK_RUNS, SPREAD_FACTOR = 16, 4, 2.0
ULPS = 2.0
FLOAT8_ULPS = 0.625  # two of these would be a quarter of the value
OWN_ERROR_FACTOR = 4.0
FLUSH_FACTOR = 2.0**26  # times the smallest normal number: what flushing an intermediate to zero can cost
PROBE_RUNS, PROBE_GAIN, PROBE_FACTOR = 12, 4.0, 1.5
DROWNED_SHARE = 2.0  # an allowance this many times the values says that the case is too ill-conditioned to be linear
DROWNED_FACTOR = 4.0
UNSTABLE_SHARE = 0.1

Results = dict[str, Tensor]


def not_finite(tensor: Tensor) -> Tensor:
    return ~widen(tensor.detach()).isfinite()


def _number(tensor: Tensor) -> Tensor:
    return widen(tensor.detach()) if is_inexact(tensor.dtype) else tensor.double()


def _distance(value: Tensor, truth: Tensor) -> Tensor:
    """Zero where the truth is not finite, since those elements must match exactly; NaN counts as infinite."""
    return torch.where(truth.isfinite(), (_number(value) - truth).abs().nan_to_num(math.inf, math.inf), 0.0)


def _largest(tensor: Tensor) -> float:
    return float(tensor.max()) if tensor.numel() else 0.0


class _Simulation:
    def __init__(self, record: Callable[[list[float]], Tape], rule: Rule, seed: int) -> None:
        self._record, self._rule, self._seed = record, rule, seed
        self.tape = record([])
        self._reads_scalars = any(step.kind is Kind.SCALAR for step in self.tape.steps)
        self.truth = {label: _number(tensor) for label, tensor in self._run(lambda: None).items()}

    def _run(self, noise: Callable[[], Noise | None], nudge: Nudge | None = None) -> Results:
        replay = Replay(self.tape, noise(), nudge)
        results = replay.run()
        if self._reads_scalars:  # Python has computed with the recorded ones, so record again with these
            results = Replay(self._record(replay.scalars), noise(), nudge).run()
        return results

    def results(self, run: int, gain: float = 1.0, nudge: Nudge | None = None) -> Results:
        noise = partial(Noise, self.tape.input_dtypes, self._rule.precision, self._seed * 64 + run, gain)
        try:
            results = self._run(noise if gain else lambda: None, nudge)
        except (RuntimeError, IndexError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            results = {}
        if any(label not in results or results[label].shape != truth.shape for label, truth in self.truth.items()):
            raise ProblemError("skipped", "rounding changes the shapes of the reference's tensors")
        return results

    def deviations(self, run: int, gain: float = 1.0) -> Results:
        return {label: _distance(result, self.truth[label]) for label, result in self.results(run, gain).items()}


def expect(
    record: Callable[[list[float]], Tape], native: Results, rule: Rule, seed: int, thorough: bool
) -> Expectation:
    simulation = _Simulation(record, rule, seed)
    truths = simulation.truth
    _require_comparable(native, truths)
    spreads = {label: torch.zeros_like(truth, dtype=torch.float64) for label, truth in truths.items()}
    for run in range(RUNS if thorough else QUICK_RUNS):
        for label, deviation in simulation.deviations(run).items():
            spreads[label] = spreads[label].hypot(deviation)

    working = torch.float64 if any(map(is_double, simulation.tape.input_dtypes)) else torch.float32
    to_full = 1.0 if thorough else math.sqrt(RUNS / QUICK_RUNS)
    allowances, informative = {}, False
    for label, truth in truths.items():
        spread, dtype = SPREAD_FACTOR * spreads[label], native[label].dtype
        if not is_inexact(dtype):
            allowances[label], informative = spread, True
            continue
        size = finite(truth.abs())
        drowned = to_full * float(spread.norm()) > DROWNED_SHARE * float(size.norm())
        informative |= not drowned or bool(spread.isfinite().all() and not size.any())  # zero is a result too
        if drowned and thorough:
            spread = torch.full_like(spread, DROWNED_FACTOR * _largest(spread))
        ulp, error = _ulp(size, dtype, working), _distance(native[label], truth)
        last_rounding = (FLOAT8_ULPS if dtype.itemsize == 1 else ULPS) * ulp + _floor(dtype, working)
        unexplained = (error - last_rounding - to_full * spread).clamp_min(0).nan_to_num(0.0)
        if _largest(unexplained) > UNSTABLE_SHARE * _largest(size):
            raise ProblemError("skipped", "the reference is ill conditioned")
        # With its own error allowed, a reference always passes against itself.
        own_error = (error - ulp / 2).clamp_min(0)
        if thorough and truth.dim() and truth.numel():
            # What the simulation missed in one element, it may have missed in the neighbours too.
            own_error = own_error + unexplained.amax(-1, keepdim=True)
        allowances[label] = last_rounding + spread + OWN_ERROR_FACTOR * own_error + rule.atol + rule.rtol * size
    ties = {}
    if thorough and simulation.tape.discontinuous:
        _allow_jumps(simulation, allowances)
        ties = _allow_kinks(simulation, allowances)
    tensors = {
        label: Expected(
            native=to_array(native[label]),
            truth=to_array(truth),
            allowance=to_array(allowances[label]),
            ties=ties.get(label),
        )
        for label, truth in truths.items()
    }
    return Expectation(tensors=tensors, constants={}, informative=informative or not truths)


def _require_comparable(native: Results, truths: Results) -> None:
    if native.keys() != truths.keys() or any(native[label].shape != truths[label].shape for label in native):
        raise ProblemError("skipped", "rounding changes the shapes of the reference's tensors")
    for label, truth in truths.items():
        value = _number(native[label])
        if value.isfinite().all() and truth.isfinite().all():
            continue
        agree = (value == truth) | (value.isnan() & truth.isnan()) | (value.isfinite() & truth.isfinite())
        # A NaN gradient is an accident of autograd, and a tensor of nothing but NaN is 0/0.
        if not agree.all() or (truth.isnan().any() if is_gradient(label) else truth.isnan().all()):
            raise ProblemError("skipped", "the reference is not finite")


def _ulp(size: Tensor, dtype: torch.dtype, working: torch.dtype) -> Tensor:
    """A float64 result of float32 inputs is only due in float32."""
    info = torch.finfo(dtype)
    exponent = torch.frexp(size.clamp_min(info.smallest_normal)).exponent
    return max(info.eps, torch.finfo(working).eps) * torch.exp2(exponent.double() - 1)


def _floor(dtype: torch.dtype, working: torch.dtype) -> float:
    return FLUSH_FACTOR * torch.finfo(working if is_double(dtype) else torch.float32).smallest_normal


def _allow_jumps(simulation: _Simulation, allowances: Results) -> None:
    """A comparison of rounded values can go either way. Stronger noise finds all that are close enough to."""
    for run in range(PROBE_RUNS):
        for label, deviation in simulation.deviations(RUNS + run, PROBE_GAIN).items():
            allowances[label] = allowances[label].maximum(PROBE_FACTOR * finite(deviation))


def _allow_kinks(simulation: _Simulation, allowances: Results) -> dict[str, Ties]:
    """At a kink or a tie, many gradients are right. Find them by moving the inputs very slightly."""
    tape, truths = simulation.tape, simulation.truth
    labels = [label for label in allowances if is_gradient(label) and not truths[label].is_complex()]
    runs = [simulation.results(0, 0, partial(_nudged, direction)) for direction in _DIRECTIONS if labels]
    inputs = {gradient_label(name): tape.starts[value] for name, value in tape.inputs.items()}
    ties = {}
    for label in labels:
        moves = finite(torch.stack([run[label] - truths[label] for run in runs]))
        jumped = moves.abs().amax(0) > allowances[label]
        if jumped.any():
            values = widen(inputs[label])
            tied = torch.isin(values, values[jumped])
            ties[label] = _conserving_ties(values, tied, moves, allowances[label])
            allowances[label] = torch.where(tied, allowances[label] + 2 * _largest(moves.abs()), allowances[label])
    return ties


def _conserving_ties(values: Tensor, tied: Tensor, moves: Tensor, allowance: Tensor) -> Ties:
    """The groups within which the gradient only moved, as it does at a maximum and does not at `abs(0)`."""
    distinct, members = torch.unique(values[tied], return_inverse=True)

    def sums(terms: Tensor) -> Tensor:
        return torch.zeros_like(distinct).index_add_(0, members, terms[tied])

    room = sums(allowance)
    conserving = torch.stack([sums(move).abs() <= room for move in moves]).all(0)
    groups = torch.full_like(values, -1, dtype=torch.int64)
    groups[tied] = torch.where(conserving[members], members, -1)
    # Another winner's gradient has a rounding of its own, which the truth's zero there does not show.
    return Ties(groups=to_array(groups), allowance=to_array(2 * room))


_DIRECTIONS: list[Callable[[Tensor], Tensor]] = [lambda ramp: ramp, torch.neg, lambda r: 3 - r, lambda r: r - 3]


def _nudged(direction: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    # Far below any rounding, so that only exact ties and kinks are crossed; the ramp breaks ties in both orders.
    ramp = torch.linspace(1, 2, x.numel(), dtype=torch.float64, device=x.device).view(x.shape)
    return x + direction(ramp) * (finite(x.abs()) * FLOAT32_UNIT * 2.0**-6 + 1e-60)
