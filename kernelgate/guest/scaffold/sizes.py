"""Naming the sizes of a call: a few free ones, and the others as products of those.

The relations are guessed from many samples. The printed code tests each one, so a wrong guess cannot go unnoticed.
"""

import itertools
import math
from dataclasses import dataclass, field

from kernelgate.guest.scaffold.names import Names, identifier
from kernelgate.guest.scaffold.samples import Sample, is_setting

MOST_FACTORS = 3

Place = tuple[str, int | None]  # a tensor's path and a dimension, or an integer's path and None


@dataclass(frozen=True)
class Product:
    coefficient: int
    factors: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " * ".join([str(self.coefficient)] * (self.coefficient != 1 or not self.factors) + list(self.factors))


@dataclass(frozen=True)
class Size:
    """A free size: what is at `place`, over `divisor`."""

    place: Place
    divisor: Product
    axis: str | None  # the key of DOMAIN that it equals
    least: int  # of the values seen
    common_factor: int


@dataclass
class Sizes:
    free: dict[str, Size] = field(default_factory=dict)
    products: dict[Place, Product] = field(default_factory=dict)
    named_products: dict[str, Place] = field(default_factory=dict)
    floats: dict[str, str] = field(default_factory=dict)  # a module's that vary, with the first that always equals it

    def values_at(self, sample: Sample) -> dict[str, int]:
        values: dict[str, int] = {}
        for name, size in self.free.items():
            divisor = size.divisor.coefficient * math.prod(values[factor] for factor in size.divisor.factors)
            values[name] = _read(sample, size.place) // divisor
        return values


def _read(sample: Sample, place: Place) -> int:
    path, dimension = place
    return int(sample.leaves[path] if dimension is None else sample.leaves[path].shape[dimension])


def fit_sizes(samples: list[Sample], axes: list[str], names: Names) -> Sizes:
    """The samples have one form."""
    first = samples[0]
    places: list[Place] = [(path, index) for path, tensor in first.tensors.items() for index in range(tensor.dim())]
    places += [(path, None) for path, leaf in first.leaves.items() if type(leaf) is int]
    columns = {place: [_read(sample, place) for sample in samples] for place in places}
    axis_columns = {axis: [int(sample.point[axis] or 0) for sample in samples] for axis in axes}
    variables = {name: [sample.integers.get(name) for sample in samples] for name in first.integers}
    sizes, known = Sizes(), dict[str, list[int]]()
    # Small ones first, as they are the factors of the others.
    for place in sorted(places, key=lambda place: sum(map(abs, columns[place]))):
        column = columns[place]
        called = next((name for name, values in variables.items() if values == column), None)
        if len(set(column)) == 1:
            sizes.products[place] = Product(column[0])
        elif product := _as_product(column, known):
            sizes.products[place] = product
        else:
            axis, divisor = _axis_within(column, known, axis_columns)
            name = _name(place, axis or called, divisor, names)
            known[name] = axis_columns[axis] if axis else column
            sizes.free[name] = Size(place, divisor, axis, min(known[name]), math.gcd(*known[name]))
            sizes.products[place] = Product(divisor.coefficient, (*divisor.factors, name))
        if called and len(sizes.products[place].factors) > 1 and place[1] is not None:
            sizes.named_products[names.fresh(called)] = place
            variables = {name: values for name, values in variables.items() if values != column}
    firsts: dict[tuple[float, ...], str] = {}
    for path in (path for path, leaf in first.leaves.items() if type(leaf) is float and is_setting(path)):
        if len(set(values := tuple(sample.leaves.get(path, 0.0) for sample in samples))) > 1:
            sizes.floats[path] = firsts.setdefault(values, path)
    order = {place: index for index, place in enumerate(places)}
    # A size with a divisor stays behind the sizes that it is made of.
    ranked = sorted(
        sizes.free.items(), key=lambda item: len(order) if item[1].divisor.factors else order[item[1].place]
    )
    sizes.free = dict(ranked)
    return sizes


def _as_product(column: list[int], known: dict[str, list[int]], nonzero: bool = False) -> Product | None:
    usable = [name for name, values in known.items() if not nonzero or min(values) > 0]
    row = max(range(len(column)), key=lambda index: abs(column[index]))
    for count in range(MOST_FACTORS + 1):
        for factors in itertools.combinations_with_replacement(usable, count):
            base = math.prod(known[name][row] for name in factors)
            if not base or column[row] % base or (coefficient := column[row] // base) < 1:
                continue
            rows = enumerate(column)
            if all(value == coefficient * math.prod(known[name][at] for name in factors) for at, value in rows):
                return Product(coefficient, factors)
    return None


def _axis_within(
    column: list[int], known: dict[str, list[int]], axes: dict[str, list[int]]
) -> tuple[str | None, Product]:
    """A key of DOMAIN that the size equals, or that it is a known multiple of."""
    for axis, values in axes.items():
        if values == column:
            return axis, Product(1)
    for axis, values in axes.items():
        pairs = list(zip(column, values, strict=True))
        if len(set(values)) > 1 and all(value > 0 and size % value == 0 for size, value in pairs):
            quotients = [size // value for size, value in pairs]
            if divisor := _as_product(quotients, known, nonzero=True):
                return axis, divisor
    return None, Product(1)


def _name(place: Place, axis: str | None, divisor: Product, names: Names) -> str:
    path, dimension = place
    if dimension is None and divisor == Product(1) and path.isidentifier():
        return path
    if axis is None:
        return names.fresh(identifier(path) if dimension is None else f"{identifier(path)}_size{dimension}")
    return names.fresh(f"n_{axis}" if axis in names else axis)
