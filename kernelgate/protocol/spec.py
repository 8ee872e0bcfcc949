"""A reference's domain and rule, as data that the judge can hold without running the reference."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from kernelgate.model.report import Gap, Label, Peer, Point, Resized, Rule
from kernelgate.model.text import Text
from kernelgate.protocol.calls import Mode


class Axis(BaseModel):
    """One key of DOMAIN."""

    name: str
    span: tuple[int, int, int] | None = None  # an ascending range
    labels: list[Label] = []
    is_size: bool = False  # ascending integers
    is_dtype: bool = False

    @property
    def values(self) -> Sequence[Any]:
        return range(*self.span) if self.span else self.labels

    def at_most(self, size: int) -> int:
        """The largest value that does not exceed `size`, or else the smallest."""
        return int(self.values[max(0, bisect_right(self.values, size) - 1)])


class Listed(BaseModel):
    point: Point
    weight: int  # in elements: how long checking one case there takes


class LongPoint(BaseModel):
    """Where one reduced size stays long. Sizes are literals, as `--set` takes them."""

    sizes: dict[str, str]
    control: dict[str, str] | None  # if it parts sizes that were equal: a short point that does so too


class Calling(BaseModel):
    """How a submission is loaded and called. All but `is_module` is for the peers' formats."""

    is_module: bool = False
    format: str | None = None
    modules: dict[str, str] = {}  # the problem's Python files
    sizes: dict[str, Resized] = {}  # its globals that have other values
    mode: Mode | None = None
    output_dtype: str | None = None
    inputs: int = 0
    outputs: dict[str, str] = {}  # their dtypes
    optional: list[str] = []  # the paths of the last outputs, which a submission may leave out
    destinations: dict[str, list[list[int]]] = {}  # the outputs' shapes, by the inputs'


class Loading(BaseModel):
    """How to import a submission."""

    entry: str | None
    calling: Calling


class Spec(BaseModel):
    axes: list[Axis]
    benchmarks: list[Point]
    rule: Rule
    calling: Calling = Calling()
    has_check: bool
    listed: list[Listed] = []  # from the lightest; if there are any, the domain has no other points
    peer: Peer | None = None
    derived_sizes: dict[int, int] = {}  # what dimensions and their products became when sizes were changed
    long_points: list[LongPoint] = []
    most_weight: int = 0  # up to which reduced sizes may be given their own values again
    settings: dict[Text, Text] = {}  # those that name inputs, for people
    notes: list[Text] = []
    gaps: list[Gap] = []

    @property
    def is_module(self) -> bool:
        return self.calling.is_module

    def sizes(self, point: Point) -> dict[str, int]:
        sized = [axis.name for axis in self.axes if axis.is_size]
        return {name: value for name, value in point.items() if name in sized and isinstance(value, int)}
