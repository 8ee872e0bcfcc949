"""Expressions over the graph's primitives, and their export as data."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, ClassVar

import numpy as np

from kernelgate.model.report import Place
from kernelgate.structural import graph
from kernelgate.structural.graph import Graph, Op

Shape = tuple[int, ...]
_order = count()


@dataclass(eq=False, slots=True)
class Node:
    op: Op
    inputs: tuple["Node", ...]
    shape: Shape
    ints: tuple[int, ...] = ()
    name: str = ""
    number: float = 0.0
    array: np.ndarray | None = None
    place: Place | None = field(default_factory=lambda: Node.here)
    order: int = field(default_factory=lambda: next(_order))

    here: ClassVar[Place | None] = None  # the line whose operation is being recorded

    def __add__(self, other: "Operand") -> "Node":
        return elementwise("add", self, other)

    def __sub__(self, other: "Operand") -> "Node":
        return elementwise("sub", self, other)

    def __rsub__(self, other: float) -> "Node":
        return elementwise("sub", other, self)

    def __mul__(self, other: "Operand") -> "Node":
        return self if other == 1 else elementwise("mul", self, other)

    def __truediv__(self, other: "Operand") -> "Node":
        return elementwise("div", self, other)

    def __rtruediv__(self, other: float) -> "Node":
        return elementwise("div", other, self)

    def __neg__(self) -> "Node":
        return self * -1

    def __pow__(self, exponent: float) -> "Node":
        return Node("power", (self,), self.shape, number=float(exponent))

    __radd__ = __add__
    __rmul__ = __mul__

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def exp(self) -> "Node":
        return elementwise("exp", self)

    def log(self) -> "Node":
        return elementwise("log", self)

    def dims(self, dim: int | Sequence[int] | None) -> tuple[int, ...]:
        """As reductions read them: none means all."""
        listed = [dim] if isinstance(dim, int) else dim or range(len(self.shape))
        return tuple(sorted({d % len(self.shape) for d in listed})) if self.shape else ()

    def count(self, dim: int | Sequence[int] | None) -> int:
        return math.prod(self.shape[d] for d in self.dims(dim))

    def reduce(self, op: Op, dim: int | Sequence[int] | None, keepdim: bool = True) -> "Node":
        if not (dims := self.dims(dim)):
            return self
        shape = tuple(1 if d in dims else n for d, n in enumerate(self.shape) if keepdim or d not in dims)
        return Node(op, (self,), shape, dims)

    def sum(self, dim: int | Sequence[int] | None = None, keepdim: bool = True) -> "Node":
        return self.reduce("sum", dim, keepdim)

    def mean(self, dim: int | Sequence[int] | None = None, keepdim: bool = True) -> "Node":
        return self.sum(dim, keepdim) / self.count(dim)

    def reshape(self, shape: Sequence[int]) -> "Node":
        source = self.inputs[0] if self.op == "reshape" else self
        return source if source.shape == tuple(shape) else Node("reshape", (source,), tuple(shape))

    def view(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "Node":
        """As `as_strided` reads this node's elements in row-major order."""
        if offset == 0 and math.prod(shape) == self.size and is_row_major(shape, strides):
            return self.reshape(shape)
        return Node("take", (self,), tuple(shape), (offset, *strides))

    def expand(self, shape: Sequence[int]) -> "Node":
        if math.prod(shape) == self.size:
            return self.reshape(shape)
        strides = [0 if n == 1 else stride for n, stride in zip(self.shape, row_major(self.shape), strict=True)]
        return self.view(shape, [0] * (len(shape) - len(strides)) + strides)

    def select(self, index: int) -> "Node":
        """Along the last dimension."""
        return self.view(self.shape[:-1], row_major(self.shape)[:-1], index)


Operand = Node | float


def row_major(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]


def is_row_major(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return all(n == 1 or given == due for n, given, due in zip(shape, strides, row_major(shape), strict=True))


def node(operand: Operand) -> Node:
    return operand if isinstance(operand, Node) else full((), operand)


def full(shape: Sequence[int], number: float) -> Node:
    return Node("constant", (), tuple(shape), number=float(number))


def constant(array: np.ndarray) -> Node:
    return full(array.shape, array.item()) if array.size == 1 else Node("constant", (), array.shape, array=array)


def elementwise(op: Op, *operands: Operand, name: str = "") -> Node:
    inputs = tuple(map(node, operands))
    shapes = {source.shape for source in inputs} - {()}
    return Node(op, inputs, np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ()), name=name)


def where(choice: Node, a: Operand, b: Operand) -> Node:
    return elementwise("where", choice, a, b)


def greater(a: Operand, b: Operand) -> Node:
    return elementwise("greater", a, b)


def differs(a: Operand, b: Operand) -> Node:
    return greater(a, b) + greater(b, a)


def maximum(a: Operand, b: Operand) -> Node:
    return elementwise("maximum", a, b)


def minimum(a: Operand, b: Operand) -> Node:
    return -maximum(-a, -b)


def matmul(a: Node, b: Node) -> Node:
    return Node("matmul", (a, b), (*a.shape[:-1], b.shape[-1]))


def take(sources: Sequence[Node], positions: np.ndarray) -> Node:
    return Node("take", tuple(sources), positions.shape, array=positions)


def pairs(first: Node, second: Node) -> Node:
    """Stacked along a new last dimension, which is how complex tensors are held."""
    shape = np.broadcast_shapes(first.shape, second.shape)
    strides = (*row_major(shape), math.prod(shape))
    return Node("take", (first.expand(shape), second.expand(shape)), (*shape, 2), (0, *strides))


def _reachable(last: Iterable[Node]) -> list[Node]:
    found, waiting = set(), list(last)
    while waiting:
        if (current := waiting.pop()) not in found:
            found.add(current)
            waiting += current.inputs
    return sorted(found, key=lambda item: item.order)


def export(outputs: dict[str, Node], choices: Sequence[Node], *, has_float64: bool) -> Graph:
    """In program order, without what no output needs."""
    nodes = _reachable([*outputs.values(), *choices])
    numbers = {item: index for index, item in enumerate(nodes)}
    arrays: list[np.ndarray] = []
    places: dict[Place, int] = {}
    exported: list[Any] = []
    for item in nodes:
        array = -1 if item.array is None else len(arrays)
        arrays += [] if item.array is None else [item.array]
        place = -1 if item.place is None else places.setdefault(item.place, len(places))
        inputs = tuple(numbers[source] for source in item.inputs)
        exported.append(graph.Node(item.op, inputs, item.shape, item.ints, item.name, item.number, array, place))
    unknown = {item.name.partition("(")[0] for item in nodes if item.op in ("apply", "opaque") and "(" in item.name}
    return Graph.model_construct(
        nodes=exported,
        arrays=arrays,
        places=list(places),
        outputs={label: numbers[item] for label, item in outputs.items()},
        unknown_ops=sorted(unknown),
        has_float64=has_float64,
    )
