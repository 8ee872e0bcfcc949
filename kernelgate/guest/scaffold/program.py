"""One trace of a reference, as a list of operations on numbered values."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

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


@dataclass(eq=False)
class Value:
    shape: list[int | Code]
    dtype: torch.dtype
    name: str | None = None  # what the reference calls it
    gradient_of: list["Value"] = field(default_factory=list)
    part_of: "Value | None" = None  # it is one of the terms of this value's gradient


@dataclass(eq=False)
class Operation:
    """`target` is an ATen operator, or the name of a form that chooses its operators at run time."""

    target: Any
    args: list[Any]
    kwargs: dict[str, Any]
    result: Any  # a nesting of values
    line: Line | None
    backward: bool = False

    @property
    def operands(self) -> list[Value]:
        return list(values_in([self.args, self.kwargs]))

    @property
    def results(self) -> list[Value]:
        return list(values_in(self.result))

    @property
    def writes(self) -> bool:
        if isinstance(self.target, str):
            return False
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
