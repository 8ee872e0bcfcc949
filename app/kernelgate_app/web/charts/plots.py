"""The two plots on a reference's page: its record over time, and the roofline."""

import itertools
from dataclasses import dataclass, field
from datetime import UTC, datetime

from kernelgate.model.report import Roofline
from kernelgate_app.web import phrases
from kernelgate_app.web.charts.scales import Scale, Tick, drawable

_LABEL_GAP = 7.5  # percent of the plot's height: one line of text
_TIME_TICKS = (0, 1 / 3, 2 / 3, 1)
_SHORTEST_SPAN_S = 240
_DAY_S = 86_400


@dataclass(frozen=True)
class Mark:
    """Something to plot: a speed-up at a time, or a call's milliseconds."""

    value: float
    name: str
    link: str | None = None
    at: datetime | None = None


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    title: str
    link: str | None
    label: str = ""
    label_y: float = 0


@dataclass(frozen=True)
class Line:
    kind: str
    x1: float
    y1: float
    x2: float
    y2: float


@dataclass(frozen=True)
class Plot:
    description: str
    across: list[Tick]
    up: list[Tick]
    lines: list[Line] = field(default_factory=list)
    dots: list[Dot] = field(default_factory=list)


def record_plot(records: list[Mark], now: datetime) -> Plot | None:
    """`records` are in order of time. The line holds each one's level until the next."""
    dated = [(mark.at.timestamp(), mark) for mark in records if mark.at]
    if not dated:
        return None
    end = max(now.timestamp(), dated[-1][0])
    span = 1.04 * max(end - dated[0][0], _SHORTEST_SPAN_S)
    x, y = Scale(end - span, end), Scale.from_zero([1.1, *(1.08 * mark.value for mark in records)], upward=True)
    dots = [
        Dot(x(time), y(mark.value), f"{phrases.times(mark.value)}, {mark.name}, {mark.at:%Y-%m-%d %H:%M}", mark.link)
        for time, mark in dated
    ]
    lines = [Line("baseline", 0, y(1), 100, y(1)), Line("series", dots[-1].x, dots[-1].y, 100, dots[-1].y)]
    for old, new in itertools.pairwise(dots):
        lines += [Line("series", old.x, old.y, new.x, old.y), Line("series", new.x, old.y, new.x, new.y)]
    form = (
        "%H:%M" if span < _DAY_S else "%a %H:%M" if span < 4 * _DAY_S else "%b %d" if span < 300 * _DAY_S else "%b %Y"
    )
    moments = [x.low + share * span for share in _TIME_TICKS]
    across = [Tick(x(moment), datetime.fromtimestamp(moment, UTC).strftime(form)) for moment in moments]
    description = f"The record over time, now {phrases.times(dated[-1][1].value)}"
    return Plot(description, across, y.ticks(lambda value: f"{value:g}{phrases.TIMES}"), lines, dots)


def roofline_plot(roof: Roofline, calls: list[Mark]) -> Plot | None:
    """Every call does the same work, so all stand at one intensity, and a faster one stands higher."""
    numbers = [roof.operations, roof.bytes, roof.operations_per_s, roof.bytes_per_s, *(call.value for call in calls)]
    if len(drawable(numbers)) < len(numbers):
        return None
    intensity, ridge = roof.operations / roof.bytes, roof.operations_per_s / roof.bytes_per_s
    calls = sorted(calls, key=lambda call: call.value)
    rates = [1e3 * roof.operations / call.value for call in calls]
    x = Scale.around([intensity, ridge], 4)
    y = Scale.around(
        [*(rate / 1.5 for rate in rates), *rates, roof.operations_per_s, x.low * roof.bytes_per_s], 1.4, True
    )
    top = y(roof.operations_per_s)
    lines = [
        Line("baseline", x(intensity), 100, x(intensity), y(min(intensity, ridge) * roof.bytes_per_s)),
        Line("roof", 0, y(x.low * roof.bytes_per_s), x(ridge), top),
        Line("roof", x(ridge), top, 100, top),
    ]
    dots = [
        Dot(x(intensity), y(rate), f"{roof.floor_ms / call.value:.0%} of the limit", call.link, call.name, label_y)
        for call, rate, label_y in zip(calls, rates, _spread([y(rate) for rate in rates]), strict=True)
    ]
    description = f"Roofline: at {intensity:.3g} operations a byte, this benchmark is {roof.bound}-bound"
    return Plot(description, x.ticks(lambda value: f"{value:g}"), y.ticks(phrases.si), lines, dots)


def _spread(positions: list[float]) -> list[float]:
    """Ascending positions, moved apart until labels at them neither overlap nor leave the plot."""
    pushed = list(itertools.accumulate(positions, lambda above, position: max(position, above + _LABEL_GAP)))
    return [round(min(position, 96 - _LABEL_GAP * below), 2) for below, position in enumerate(pushed[::-1])][::-1]
