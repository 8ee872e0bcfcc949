"""A failing tensor's errors at the size of a picture."""

import numpy as np

from kernelgate.numeric.mismatch import Comparison
from kernelgate.protocol.expectations import Picture

MOST_ROWS, MOST_COLUMNS = 32, 64
LARGEST_RATIO = 1e6  # JSON has no infinity


def picture(comparison: Comparison) -> Picture:
    shape = list(comparison.ratios.shape)
    ratios = comparison.ratios.reshape(-1, shape[-1] if shape else 1)
    rows, columns = _cell_size(ratios.shape[0], MOST_ROWS), _cell_size(ratios.shape[1], MOST_COLUMNS)
    for axis, size in enumerate((rows, columns)):
        ratios = np.maximum.reduceat(ratios, np.arange(0, ratios.shape[axis], size), axis)
    cells = [[_brief(ratio) for ratio in row] for row in ratios.tolist()]
    return Picture(shape=shape, rows_per_cell=rows, columns_per_cell=columns, cells=cells)


def _cell_size(size: int, most_cells: int) -> int:
    """A power of two, so that the edges of a kernel's tiles fall between cells."""
    return 1 << ((size - 1) // most_cells).bit_length()


def _brief(ratio: float) -> float:
    """Two digits, without rounding a wrong element down to the limit."""
    brief = float(f"{min(ratio, LARGEST_RATIO):.2g}") if ratio >= 0.005 else 0.0
    return max(brief, 1.1) if ratio > 1 else brief
