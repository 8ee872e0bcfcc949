"""A reference's domain and rule, as data that the judge can hold without running the reference."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from kernelgate.report import Label, Point, Rule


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


class Spec(BaseModel):
    axes: list[Axis]
    benchmarks: list[Point]
    rule: Rule
    is_module: bool
    has_check: bool

    def sizes(self, point: Point) -> dict[str, int]:
        sized = [axis.name for axis in self.axes if axis.is_size]
        return {name: value for name, value in point.items() if name in sized and isinstance(value, int)}
