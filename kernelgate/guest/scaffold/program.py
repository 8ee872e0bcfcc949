"""One trace of a reference, as a list of operations on numbered values."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from kernelgate.aten.draws import is_draw
from kernelgate.model.codes import FindingKind
from kernelgate.protocol.faults import FaultError


class Refusal(FaultError):
    """The reference does something that no list of operations can stand for."""

    def __init__(self, message: str, line: "Line | None" = None) -> None:
        super().__init__(FindingKind.RAISED, message, line.file if line else None, line.number if line else None)


@dataclass(frozen=True)
class Code:
    """A Python expression for a number that is known only at run time."""

    text: str


@dataclass(frozen=True)
class Line:
    """A statement of the reference."""

    file: str
    number: int
    text: str


@dataclass(frozen=True)
class Part:
    """A Python expression for a module, or for another object that is no number."""

    text: str


GRADS, LAYER = Part("grads"), Part("layer")  # the dict that takes parameters' gradients, and a loop's variable
FOR, END, ACCUMULATE, EXPECT = "for", "end", "accumulate", "expect"


@dataclass(eq=False)
class Scope:
    """One call of a module. Paths start from that module, as `self`."""

    kind: str
    parent: "Scope | None"
    path: str = ""  # from its parent
    line: Line | None = None  # that makes the call
    members: "dict[Value, str]" = field(default_factory=dict)
    numbers: dict[str, Any] = field(default_factory=dict)
    parts: dict[int, str] = field(default_factory=dict)  # its modules, by their ids
    lengths: dict[str, int] = field(default_factory=dict)  # of its lists of modules

    @property
    def reached(self) -> Part:
        return Part(self.path)

    @property
    def name(self) -> str:
        return "_".join(re.findall(r"\w+", self.path.rpartition(".")[2].replace("self[", "layer[")))

    def contains(self, other: "Scope | None") -> bool:
        return other is not None and (other is self or self.contains(other.parent))


@dataclass(frozen=True)
class Callee:
    """One pass of a function that the file defines."""

    function: object
    backward: bool
    writes: bool

    def __repr__(self) -> str:
        return f"{id(self.function)} {self.backward}"


@dataclass(eq=False)
class Value:
    shape: list[int | Code]
    dtype: torch.dtype
    name: str | None = None  # what the reference calls it
    names: dict[Scope, str] = field(default_factory=dict)  # and what each call of a module does
    varying: bool = False  # a float input reaches it
    gradient_of: list["Value"] = field(default_factory=list)
    part_of: "Value | None" = None  # it is one of the terms of this value's gradient

    def copy(self) -> "Value":
        return replace(self)


@dataclass(eq=False)
class Operation:
    """`target` is an ATen operator, a `Callee`, or the name of a form that chooses its operators at run time."""

    target: Any
    args: list[Any]
    kwargs: dict[str, Any]
    result: Any  # a nesting of values
    line: Line | None
    backward: bool = False
    scope: Scope | None = None

    def but(self, **changes: Any) -> "Operation":
        return replace(self, **changes)

    @property
    def has_effect(self) -> bool:
        """Besides its result and its writes. A draw moves the generator on."""
        if isinstance(self.target, str | Callee):
            return self.target in ("size", FOR, END, ACCUMULATE, EXPECT) or isinstance(self.target, Callee)
        return is_draw(self.target, self.args, self.kwargs)

    @property
    def operands(self) -> list[Value]:
        return list(values_in([self.args, self.kwargs]))

    @property
    def results(self) -> list[Value]:
        return list(values_in(self.result))

    @property
    def writes(self) -> bool:
        if isinstance(self.target, str | Callee):
            return isinstance(self.target, Callee) and self.target.writes
        # Batch norm updates its running statistics, which its schema does not say.
        return bool(self.target._schema.is_mutable) or self.target.overloadpacket.__name__.endswith("batch_norm")


@dataclass
class Program:
    inputs: dict[str, Value] = field(default_factory=dict)  # by path
    operations: list[Operation] = field(default_factory=list)
    result: Any = None  # the nesting that the reference returns
    upstream: dict[Value, Value] = field(default_factory=dict)  # by output; empty for a step
    gradients: dict[str, Value | None] = field(default_factory=dict)  # by path
    forward_length: int = 0  # the operations after these compute `gradients`
    root: Scope | None = None  # if it is written class by class
    # Of the program of one call of a module.
    members: dict[Value, str] = field(default_factory=dict)
    taken: list[Value] = field(default_factory=list)
    received: list[Value] = field(default_factory=list)  # by its backward pass
    handed_back: list[Value] = field(default_factory=list)


def values_in(nesting: Any) -> Iterator[Value]:
    if isinstance(nesting, Value):
        yield nesting
    elif isinstance(nesting, Mapping | tuple | list):
        for item in nesting.values() if isinstance(nesting, Mapping) else nesting:
            yield from values_in(item)


def mapped(nesting: Any, change: Callable[[Any], Any]) -> Any:
    """The same nesting in plain containers, with every leaf changed."""
    if isinstance(nesting, Mapping):
        return {key: mapped(item, change) for key, item in nesting.items()}
    if isinstance(nesting, tuple | list):
        items = [mapped(item, change) for item in nesting]
        return items if isinstance(nesting, list) else tuple(items)
    return change(nesting)
