"""The truth of a case, and how far from it each element of a right kernel can be. See docs/reference/numerics.md."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.aten.dtypes import is_inexact
from kernelgate.aten.tape import Tape
from kernelgate.model.codes import Reason
from kernelgate.model.report import Rule
from kernelgate.numeric.noise import FLOAT32_UNIT, finite, is_double
from kernelgate.numeric.replay import widen
from kernelgate.numeric.simulation import Results, Simulation, Weighted, as_number
from kernelgate.numeric.softmax import HUGE_MASK
from kernelgate.protocol.expectations import RUNS, Expectation, Expected, Picks, Ties
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.keys import Key

# The allowance is twice the root of the summed squared deviations: for 16 runs, 8 times their root mean square.
SPREAD_FACTOR = 2.0
ULPS = 2.0
FLOAT8_ULPS = 0.625  # two of these would be a quarter of the value
OWN_ERROR_FACTOR = 4.0
FLUSH_FACTOR = 2.0**26  # times the smallest normal number: what flushing an intermediate to zero can cost
PROBE_RUNS, PROBE_GAIN, PROBE_FACTOR = 12, 4.0, 1.5
DROWNED_SHARE = 2.0  # an allowance this many times the values says that the case is too ill-conditioned to be linear
DROWNED_FACTOR = 4.0
UNSTABLE_SHARE = 0.1
ZERO_SHARE = 2.0**-36  # of a case's largest value: more than float64's rounding leaves, and less than float32's


class Oracle:
    """`native` is what the reference itself gave. Asking for more runs builds on those already made."""

    def __init__(
        self, simulation: Simulation | Weighted, native: Results, rule: Rule, *, means_nan: bool = False
    ) -> None:
        self._simulation, self._native, self._rule = simulation, native, rule
        _require_comparable(native, simulation.truth, means_nan)
        self._spreads = {key: torch.zeros_like(t, dtype=torch.float64) for key, t in simulation.truth.items()}
        self.runs = 0

    def expect(self, runs: int) -> Expectation:
        simulation = self._simulation
        for run in range(self.runs, runs):
            for key, deviation in _deviations(simulation, run).items():
                self._spreads[key].hypot_(deviation)
            self.runs = run + 1
        found = {key: self._allowance(key) for key in simulation.truth}
        allowances, ties = {key: allowance for key, (allowance, _) in found.items()}, {}
        if runs == RUNS and simulation.tape.discontinuous:
            _allow_jumps(simulation, allowances)
            ties = _allow_kinks(simulation, allowances)
        parts = {"native": self._native, "truth": simulation.truth, "allowance": allowances}
        shared = devices.current().share({(part, key): parts[part][key] for part in parts for key in found})
        tensors = {
            key: Expected(
                **{part: shared[part, key] for part in parts},
                ties=ties.get(key),
                picks=_picks(simulation.tape, self._native[key]),
                power=(power := _power(self._native[key].dtype, simulation.truth[key], allowances[key])),
                is_zero=power <= 1 and self._is_zero(key, allowances[key]),
                looseness=_looseness(self._native[key].dtype, simulation.truth[key], allowances[key]),
            )
            for key in found
        }
        informative = not found or any(is_telling for _, is_telling in found.values())
        return Expectation(tensors=tensors, constants={}, informative=informative)

    def _is_zero(self, key: Key, allowance: Tensor) -> bool:
        """Such as the gradient of a bias that a softmax cancels. Only a small allowance holds a kernel to that."""
        truths, tape = self._simulation.truth, self._simulation.tape
        others = [*truths.values(), *(as_number(tape.starts[value]) for value in tape.inputs.values())]
        scale = max(_largest(torch.where(each.abs() < HUGE_MASK, each.abs(), 0.0)) for each in others)
        is_held = _largest(allowance) <= max(scale, 1.0) / 2
        return is_held and _largest(finite(truths[key].abs())) <= ZERO_SHARE * scale

    def _allowance(self, key: Key) -> tuple[Tensor, bool]:
        """And whether the tensor is larger than its rounding errors."""
        truth, native, rule = self._simulation.truth[key], self._native[key], self._rule
        spread, dtype, thorough = SPREAD_FACTOR * self._spreads[key], native.dtype, self.runs == RUNS
        if not is_inexact(dtype):
            return spread, bool(native.numel())
        working = torch.float64 if any(map(is_double, self._simulation.tape.input_dtypes)) else torch.float32
        to_full, size = math.sqrt(RUNS / self.runs), finite(truth.abs())
        drowned = to_full * float(spread.norm()) > DROWNED_SHARE * float(size.norm())
        is_telling = not drowned or bool(spread.isfinite().all() and not size.any())  # zero is a result too
        is_telling &= bool(native.numel())
        if drowned and thorough:
            spread = torch.full_like(spread, DROWNED_FACTOR * _largest(spread))
        last_place, error = ulp(size, dtype, working), _distance(native, truth)
        last_rounding = (FLOAT8_ULPS if dtype.itemsize == 1 else ULPS) * last_place + floor(dtype, working)
        unexplained = (error - last_rounding).sub_(spread, alpha=to_full).clamp_min_(0).nan_to_num_(0.0)
        if _largest(unexplained) > UNSTABLE_SHARE * _largest(size):
            raise FaultError(Reason.UNUSABLE_CASE, "the reference is ill conditioned")
        # With its own error allowed, a reference always passes against itself.
        own_error = error.sub_(last_place, alpha=0.5).clamp_min_(0)
        if thorough and truth.dim() and truth.numel():
            # What the simulation missed in one element, it may have missed in the neighbours too.
            own_error += unexplained.amax(-1, keepdim=True)
        allowance = last_rounding.add_(spread).add_(own_error, alpha=OWN_ERROR_FACTOR)
        return allowance.add_(size, alpha=rule.rtol).add_(rule.atol), is_telling


def not_finite(tensor: Tensor) -> Tensor:
    return ~as_number(tensor).isfinite()


def _distance(value: Tensor, truth: Tensor) -> Tensor:
    """Zero where the truth is not finite, since those elements must match exactly; NaN counts as infinite."""
    distance = (as_number(value) - truth).abs()
    if math.isfinite(distance.sum()):
        return distance
    return torch.where(truth.isfinite(), distance.nan_to_num(math.inf, math.inf), 0.0)


def _deviations(simulation: Simulation | Weighted, run: int, gain: float = 1.0) -> Results:
    return {key: _distance(found, simulation.truth[key]) for key, found in simulation.results(run, gain).items()}


def _largest(tensor: Tensor) -> float:
    return float(tensor.max()) if tensor.numel() else 0.0


def _picks(tape: Tape, native: Tensor) -> Picks | None:
    for pick in () if is_inexact(native.dtype) or not native.numel() else tape.picks:
        if native.shape == pick.indices.shape and torch.equal(native.long(), pick.indices):
            source = as_number(pick.source) if pick.source.is_floating_point() else pick.source
            if not pick.is_exact:  # what underflows may be flushed to zero, and then ties
                source = source.masked_fill(source.abs() < floor(pick.source.dtype, pick.source.dtype), 0)
            return Picks(source=devices.current().share({"": source})[""], dim=pick.dim, is_exact=pick.is_exact)
    return None


def _power(dtype: torch.dtype, truth: Tensor, allowance: Tensor) -> float:
    """Half of an integer is rounded toward zero."""
    size = finite(truth.abs())
    error = size / 2 if is_inexact(dtype) or dtype == torch.float8_e8m0fnu else (size / 2).ceil()
    return _largest((error / allowance).nan_to_num(0.0, 1e30))


def _looseness(dtype: torch.dtype, truth: Tensor, allowance: Tensor) -> float | None:
    if dtype.itemsize == 1 or not is_inexact(dtype) or not (size := float(finite(truth.abs()).sum())):
        return None
    return float(torch.where(truth.isfinite(), allowance, 0.0).sum()) / size


def _require_comparable(native: Results, truths: Results, means_nan: bool) -> None:
    if native.keys() != truths.keys() or any(native[key].shape != truths[key].shape for key in native):
        raise FaultError(Reason.UNUSABLE_CASE, "rounding changes the shapes of the reference's tensors")
    for key, truth in truths.items():
        value = as_number(native[key])
        if (value.sum() + truth.sum()).isfinite():
            continue
        agree = (value == truth) | (value.isnan() & truth.isnan()) | (value.isfinite() & truth.isfinite())
        # A NaN gradient is an accident of autograd, and a tensor of nothing but NaN is 0/0.
        is_accident = truth.isnan().any() if key.role == "gradient" else truth.isnan().all()
        if not agree.all() or (is_accident and not means_nan):
            raise FaultError(Reason.UNUSABLE_CASE, "the reference is not finite")


def ulp(size: Tensor, dtype: torch.dtype, working: torch.dtype) -> Tensor:
    """A float64 result of float32 inputs is only due in float32."""
    info = torch.finfo(dtype)
    return power_below(size.clamp_min(info.smallest_normal)).mul_(max(info.eps, torch.finfo(working).eps))


def power_below(size: Tensor) -> Tensor:
    """The largest power of two that is no larger, for normal numbers in float32 or float64."""
    bits, exponent = (torch.int64, 0x7FF << 52) if size.dtype == torch.float64 else (torch.int32, 0xFF << 23)
    return (size.view(bits) & exponent).view(size.dtype)


def floor(dtype: torch.dtype, working: torch.dtype) -> float:
    return FLUSH_FACTOR * torch.finfo(working if is_double(dtype) else torch.float32).smallest_normal


def _allow_jumps(simulation: Simulation | Weighted, allowances: Results) -> None:
    """A comparison of rounded values can go either way. Stronger noise finds all that are close enough to."""
    for run in range(PROBE_RUNS):
        for key, deviation in _deviations(simulation, RUNS + run, PROBE_GAIN).items():
            allowances[key] = allowances[key].maximum(PROBE_FACTOR * finite(deviation))


def _allow_kinks(simulation: Simulation | Weighted, allowances: Results) -> dict[Key, Ties]:
    """At a kink or a tie, many gradients are right. Find them by moving the inputs very slightly."""
    tape, truths = simulation.tape, simulation.truth
    keys = [key for key in allowances if key.role == "gradient" and not truths[key].is_complex()]
    runs = [simulation.results(0, 0, partial(_nudged, direction)) for direction in _DIRECTIONS if keys]
    inputs = {Key("gradient", name): tape.starts[value] for name, value in tape.inputs.items()}
    ties = {}
    for key in keys:
        moves = finite(torch.stack([run[key] - truths[key] for run in runs]))
        jumped = moves.abs().amax(0) > allowances[key]
        if jumped.any():
            values = widen(inputs[key])
            tied = torch.isin(values, values[jumped])
            ties[key] = _conserving_ties(values, tied, moves, allowances[key])
            allowances[key] = torch.where(tied, allowances[key] + 2 * _largest(moves.abs()), allowances[key])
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
    return Ties(**devices.current().share({"groups": groups, "allowance": 2 * room}))


_DIRECTIONS: list[Callable[[Tensor], Tensor]] = [lambda ramp: ramp, torch.neg, lambda r: 3 - r, lambda r: r - 3]


def _nudged(direction: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    # Far below any rounding, so that only exact ties and kinks are crossed; the ramp breaks ties in both orders.
    ramp = torch.linspace(1, 2, x.numel(), dtype=torch.float64, device=x.device).view(x.shape)
    return x + direction(ramp) * (finite(x.abs()) * FLOAT32_UNIT * 2.0**-6 + 1e-60)
