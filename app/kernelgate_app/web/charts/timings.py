"""The rounds of one benchmark, with a strip for each side on a shared axis."""

import statistics
from dataclasses import dataclass

from kernelgate.model.report import Cost, Side, Timing
from kernelgate_app.web.charts.scales import Scale, Tick

SIDE_NAMES: dict[Side, str] = {
    "submission": "Submission",
    "rival": "Rival",
    "compiled": "torch.compile",
    "reference": "Reference",
}
_OUTLYING = 2.0  # times the slowest median; slower rounds are drawn at the edge
_GOLDEN = 0.618  # spreads the dots evenly, and alike on every visit


@dataclass(frozen=True)
class Strip:
    side: Side
    name: str
    cost: Cost
    median: float
    quartiles: tuple[float, float] | None
    dots: list[tuple[float, float]]


@dataclass(frozen=True)
class Distribution:
    timing: Timing
    strips: list[Strip]
    ticks: list[Tick]
    clipped: int  # rounds beyond the axis


def distribution(timing: Timing) -> Distribution:
    costs = {side: timing.costs[side] for side in SIDE_NAMES if side in timing.costs}
    medians = [cost.median_ms for cost in costs.values()]
    rounds = [time for cost in costs.values() for time in cost.rounds_ms]
    scale = Scale.from_zero(time for time in medians + rounds if time <= _OUTLYING * max(medians))
    strips = [_strip(side, cost, scale) for side, cost in costs.items()]
    per_ms, unit = (1e-3, "s") if scale.high > 2000 else (1, "ms") if scale.high > 0.2 else (1e3, "µs")
    ticks = scale.ticks(lambda time: f"{per_ms * time:g} {unit}" if time else "0")
    return Distribution(timing, strips, ticks, sum(time > scale.high for time in rounds))


def _strip(side: Side, cost: Cost, scale: Scale) -> Strip:
    quartiles = None
    if len(cost.rounds_ms) > 1:
        lower, _, upper = statistics.quantiles(cost.rounds_ms, method="inclusive")
        quartiles = scale(lower), scale(upper)
    dots = [(scale(time), round(28 + 44 * (turn * _GOLDEN % 1), 1)) for turn, time in enumerate(cost.rounds_ms)]
    return Strip(side, SIDE_NAMES[side], cost, scale(cost.median_ms), quartiles, dots)
