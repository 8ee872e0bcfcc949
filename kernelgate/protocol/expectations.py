"""What the reference allows, and what the comparer makes of a submission's results."""

import itertools
from typing import Literal

from kernelgate.model.report import Mismatch
from kernelgate.model.text import Text
from kernelgate.protocol.calls import Window
from kernelgate.protocol.handles import Values
from kernelgate.protocol.keys import Key
from kernelgate.protocol.message import Message

# Replays with noise. Each adds to the allowance, so what passes after a few would pass after all.
RUNS, QUICK_RUNS = 16, 4


class Ties(Message):
    """Groups of equal inputs that may share their gradient in any way, as long as it adds up."""

    groups: Values  # for each element, its group's number or -1
    allowance: Values  # for each group's sum


class Picks(Message):
    """A result is the indices that `topk` or `sort` gave. Any others that pick equal values are as good."""

    source: Values
    dim: int
    is_exact: bool  # the source is not computed, so no others are


class Expected(Message):
    native: Values
    truth: Values
    allowance: Values
    ties: Ties | None = None
    picks: Picks | None = None
    looseness: float | None = None  # the allowance as a share of the values, where that means anything
    power: float = 0.0  # the ratio of error to allowance that half of the truth would have
    is_zero: bool = False  # but for rounding


class Expectation(Message):
    tensors: dict[Key, Expected]
    constants: dict[Key, str]
    informative: bool  # rounding does not drown every result

    @property
    def natives(self) -> dict[Key, Values]:
        return {key: expected.native for key, expected in self.tensors.items()}


class Rows(Message):
    """A range of the rows that a large case is cut into."""

    start: int
    stop: int


class Cut(Message):
    """How a large case falls apart into rows that the reference treats independently."""

    rows: int = 1
    per_slab: int = 1
    inputs: dict[str, int] = {}  # the dimension along which each is cut; the others go whole into every slab
    results: dict[Key, int] = {}  # the same for the results that are made of their slabs' results
    averaged: list[Key] = []  # of those, the ones that shrink as rows are added, such as a mean's gradient
    summed: list[Key] = []  # results that may be the sum or the mean of their slabs', such as a weight's gradient
    least_noise: dict[Key, float] = {}  # a share of each element that the rule is sure to allow

    @property
    def slabs(self) -> list[Rows]:
        """A last row alone joins the slab before it, since code such as `squeeze()` treats one row differently."""
        starts = range(0, max(self.rows - (self.per_slab > 1), 1), self.per_slab)
        return [Rows(start=start, stop=stop) for start, stop in itertools.pairwise([*starts, self.rows])]

    def window(self, dim: int, shape: tuple[int, ...], rows: Rows) -> Window:
        """A row may span several indices, as when batch and heads share a dimension."""
        span = shape[dim] // self.rows
        return Window(dim=dim, start=rows.start * span, stop=rows.stop * span)


class Screen(Message):
    """The cheap bound on the distance from the reference's own result, beyond the last rounding."""

    relative: dict[Key, float]
    absolute: float


class Screened(Message):
    """One slab of one result."""

    ratio: float  # of the distance to the screen's bound, at the worst element
    distance: float  # the largest, as a share of the largest value


class Distance(Message):
    other_bits: list[Key]  # the tensors that differ at all
    worst: float  # the largest difference in any, as a share of that tensor's largest value


class Picture(Message):
    """Error over allowance, as in `ErrorMap`."""

    shape: list[int]
    rows_per_cell: int
    columns_per_cell: int
    cells: list[list[float]]


class Wrong(Message):
    """The summary of a tensor that is wrong."""

    how: Literal["value", "tie", "bits"]
    key: Key
    mismatch: Mismatch
    picture: Picture | None = None
    shape_patterns: list[Text] = []
    size_patterns: list[Text] = []


class Lean(Message):
    """The mean error in last places, over the elements whose allowance is their last rounding alone."""

    key: Key
    dtype: str
    outward: float  # away from zero
    up: float


class Judgement(Message):
    leans: list[Lean] = []
    other_bits: list[Key] = []
    ratio: float = 0.0  # of error to allowance, at the worst element
    wrong: Wrong | None = None
    doubted: list[Key] = []  # results whose expectation the reference's own full-size result does not meet
