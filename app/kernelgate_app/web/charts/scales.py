"""From values to positions along an axis."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

MOST_TICKS = 6
_ROUND_FACTORS = (1, 2, 5)


@dataclass(frozen=True)
class Tick:
    at: float
    label: str


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    log: bool = False
    upward: bool = False  # SVG's y runs down

    @classmethod
    def from_zero(cls, values: Iterable[float], upward: bool = False) -> "Scale":
        return cls(0, 1.06 * (max(drawable(values), default=0) or 1), upward=upward)

    @classmethod
    def around(cls, values: Iterable[float], margin: float, upward: bool = False) -> "Scale":
        """Logarithmic, reaching a factor of `margin` beyond the values."""
        kept = drawable(values) or [1.0]
        return cls(min(kept) / margin, max(kept) * margin, log=True, upward=upward)

    def __call__(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        stretch: Callable[[float], float] = math.log if self.log else float
        share = (stretch(value) - stretch(self.low)) / (stretch(self.high) - stretch(self.low))
        return round(100 * (1 - share if self.upward else share), 2)

    def ticks(self, label: Callable[[float], str]) -> list[Tick]:
        values = self._powers() if self.log else self._multiples()
        return [Tick(self(value), label(value)) for value in values]

    def _multiples(self) -> list[float]:
        least = (self.high - self.low) / (MOST_TICKS - 1)
        decade = 10.0 ** math.floor(math.log10(least))
        step = next(factor * decade for factor in (*_ROUND_FACTORS, 10) if factor * decade >= least)
        return [count * step for count in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]

    def _powers(self) -> list[float]:
        decades = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        for factors in (_ROUND_FACTORS, (1, 3), (1,)):
            values = [factor * 10.0**decade for decade in decades for factor in factors]
            values = [value for value in values if self.low <= value <= self.high]
            if len(values) <= MOST_TICKS:
                return values
        return values[:: math.ceil(len(values) / MOST_TICKS)]


def drawable(values: Iterable[float]) -> list[float]:
    return [value for value in values if 0 < value < math.inf]
