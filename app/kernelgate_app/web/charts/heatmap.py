"""Error over allowance in a failing tensor."""

import itertools
import math
from bisect import bisect_left
from dataclasses import dataclass

from kernelgate.model.report import ErrorMap
from kernelgate_app.web.charts.scales import Tick

# The top of each shade but the last. The two within the allowance are grey, so that colour always means wrong.
SHADES = (0.25, 1.0, 10.0, 100.0, 1e3, 1e4)
_SHADE_LABELS = ("0", "¼", "1", "10", "100", "10³", "10⁴")
_MOST_TICKS = 6
_MOST_RUNS_NAMED = 3
_MOST_RULED = 48  # with more cells than this along a side, lines between them would hide them


@dataclass(frozen=True)
class HeatMap:
    source: ErrorMap
    width: int
    height: int
    paths: dict[int, str]  # for each shade, its cells
    rules: str
    across: list[Tick]
    down: list[Tick]
    summary: str
    legend: tuple[str, ...] = _SHADE_LABELS

    @property
    def height_px(self) -> int:
        return min(288, max(44, 22 * self.height))


def heat_map(errors: ErrorMap | None) -> HeatMap | None:
    """None for a single number, which shows no pattern."""
    if errors is None or sum(map(len, errors.cells)) < 2:
        return None
    width, height = len(errors.cells[0]), len(errors.cells)
    columns, rows = errors.shape[-1], math.prod(errors.shape[:-1])
    paths: dict[int, str] = {}
    for y, row in enumerate(errors.cells):
        x = 0
        for shade, run in itertools.groupby(bisect_left(SHADES, ratio) for ratio in row):
            length = len(list(run))
            paths[shade] = paths.get(shade, "") + f"M{x} {y}h{length}v1h-{length}z"
            x += length
    rules = [f"M{x} 0v{height}" for x in range(1, width) if width <= _MOST_RULED]
    rules += [f"M0 {y}h{width}" for y in range(1, height) if height <= _MOST_RULED]
    across, down = _ticks(width, errors.columns_per_cell), _ticks(height, errors.rows_per_cell)
    return HeatMap(errors, width, height, paths, "".join(rules), across, down, _summary(errors, rows, columns))


def _ticks(cells: int, per_cell: int) -> list[Tick]:
    """At powers of two, where tiles begin."""
    extent = cells * per_cell
    step = 2 ** max(0, math.ceil(math.log2(extent / _MOST_TICKS)))
    return [Tick(round(100 * (index + 0.5) / extent, 2), str(index)) for index in range(0, extent, step)]


def _summary(errors: ErrorMap, rows: int, columns: int) -> str:
    wrong = [(y, x) for y, row in enumerate(errors.cells) for x, ratio in enumerate(row) if ratio > 1]
    if not wrong:
        return "Every element is within its allowance"
    noun = "column" if rows > 1 else "element"
    where = _span(noun, {x for _, x in wrong}, errors.columns_per_cell, columns)
    if rows > 1:
        where += f", and in {_span('row', {y for y, _ in wrong}, errors.rows_per_cell, rows)}"
    return f"Errors lie in {where}"


def _span(noun: str, cells: set[int], per_cell: int, size: int) -> str:
    starts = sorted(cell for cell in cells if cell - 1 not in cells)
    ends = sorted(cell for cell in cells if cell + 1 not in cells)
    runs = [(start * per_cell, min(size, (end + 1) * per_cell) - 1) for start, end in zip(starts, ends, strict=True)]
    if runs == [(0, size - 1)] and size > 1:
        return f"all {size:,} {noun}s" if per_cell == 1 else f"every stretch of {per_cell:,} {noun}s"
    if len(runs) > _MOST_RUNS_NAMED:
        return f"{len(runs)} separate stretches of {noun}s"
    named = ", ".join(str(first) if first == last else f"{first} to {last}" for first, last in runs)
    return f"{noun}{'' if named.isdecimal() else 's'} {named} of {size:,}"
