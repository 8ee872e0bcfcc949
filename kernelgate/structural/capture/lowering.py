"""One call of an operator as expressions: by a rule if one fits, and else as an unknown function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernelgate.aten.dtypes import dtype_name, is_inexact
from kernelgate.aten.tape import flat, map_leaves
from kernelgate.structural.capture import indexing, nodes, rules
from kernelgate.structural.capture.memory import window
from kernelgate.structural.capture.nodes import Node
from kernelgate.structural.capture.schemas import Schema, keeps_value, narrows
from kernelgate.structural.capture.traced import Traced


def tensors_in(value: Any) -> list[Any]:
    return [leaf for leaf in flat(value) if isinstance(leaf, Tensor)]


def plain(value: Any) -> Any:
    return map_leaves(Traced, lambda tensor: tensor.eager, value)


@dataclass
class Operation:
    """It must be lowered before it runs, while its operands still have their values."""

    schema: Schema
    arguments: dict[str, Any]  # with every tensor traced
    read_tensor: Callable[[Traced], Node]

    def __post_init__(self) -> None:
        self._names = self.schema.operands(self.arguments)
        self.operands: list[Traced] = tensors_in([self.arguments[name] for name in self._names])

    def read(self, name: str) -> Any:
        return map_leaves(Traced, self.read_tensor, self.arguments[name])

    @property
    def ignores_values(self) -> bool:
        """`zeros_like(x)` does not depend on `x`."""
        name = self.schema.name
        return name in rules.COPIES and (name.startswith("new_") or name.endswith("_like"))

    def by_rule(self, *, lists_casts: bool) -> list[Node | None] | None:
        try:
            return self._by_rule(lists_casts)
        except (ValueError, IndexError):  # operands that do not fit, which the operator itself will say better
            return None

    def _by_rule(self, lists_casts: bool) -> list[Node | None] | None:
        name = self.schema.name
        if name in ("_to_copy", "copy"):
            return self._converted(lists_casts)
        stated = self._stated_dtypes()
        dtypes = stated or [tensor.dtype for tensor in self.operands]
        has_complex = any(dtype.is_complex for dtype in (*stated, *(tensor.dtype for tensor in self.operands)))
        if has_complex or any(isinstance(value, complex) for value in self.arguments.values()):
            pairs = [self.arguments[key] for key in ("self", "other") if key in self.arguments]
            return self._apply(rules.COMPLEX) if all(isinstance(x, Tensor) and x.is_complex() for x in pairs) else None
        # Integers wrap, and sums of truths saturate, which the field's arithmetic does not.
        is_real = (all if stated else any)(map(is_inexact, dtypes))
        if name in indexing.OPERATORS:
            return self._indexed() if is_real or name in indexing.GATHERS else None
        becomes_real = not stated and (name == "div" or any(type(self.arguments[key]) is float for key in self._names))
        are_truths = {tensor.dtype for tensor in self.operands} == {torch.bool} and set(stated) <= {torch.int64}
        tables = (
            (rules.COMPARISONS, True),
            (rules.COMPLEX, name in ("polar", "complex")),
            (rules.COPIES, is_real or name in ("clone", "where") or not self.operands or self.ignores_values),
            (rules.ARITHMETIC, is_real or becomes_real),
            (rules.LOGIC, are_truths and (name == "mul" or type(self.arguments.get("other")) is not int)),
        )
        return next(filter(None, (self._apply(table) for table, holds in tables if holds)), None)

    def _stated_dtypes(self) -> list[torch.dtype]:
        """Of the results, where they do not follow from promoting the operands."""
        holders = [*self.schema.outs, *(["self"] if self.schema.name.endswith("fill") else [])]
        given = [self.arguments.get("dtype"), *(x.dtype for x in tensors_in([self.arguments[key] for key in holders]))]
        return [dtype for dtype in given if dtype is not None]

    def _apply(self, table: dict[str, rules.Rule]) -> list[Node | None] | None:
        if (rule := self.schema.rule(table, self._names)) is None:
            return None
        result = rule(**{name: self.read(name) for name in self._names if name != "self" or not self.ignores_values})
        return None if result is None else flat(result)

    def _converted(self, lists_casts: bool) -> list[Node | None] | None:
        key = "src" if self.schema.name == "copy" else "self"
        if not isinstance(self.arguments[key], Tensor):
            return [nodes.node(self.arguments[key])]
        source, value = self.arguments[key].dtype, self.read(key)
        target = self.arguments.get("dtype") or self.arguments["self"].dtype
        if lists_casts and narrows(source, target):
            return [nodes.elementwise("cast", value, name=dtype_name(target))]
        if keeps_value(source, target) and source.is_complex == target.is_complex:
            return [value]
        return [nodes.differs(value, 0)] if target == torch.bool and not source.is_complex else None

    def _indexed(self) -> list[Node | None] | None:
        arguments = plain({name: self.arguments[name] for name in self._names})
        if self.has_varying_indices:
            result = indexing.chosen(self.schema.name, arguments, self.read)
        else:
            result = indexing.moved(self.schema.pure, self.schema.name, arguments, self.read)
        return None if result is None else [result]

    @property
    def has_varying_indices(self) -> bool:
        return any(tensor.cell.varying for tensor in tensors_in([self.arguments.get(key) for key in indexing.INDICES]))

    def as_unknown(self) -> Callable[[int, Tensor], Node]:
        """Gives the expression for each of its results. It equals only the same call on the same values."""
        inputs = tuple(map(self.read_tensor, self.operands))
        settings = [f"{name}={map_leaves(Tensor, _kind, self.arguments[name])!r}" for name in self._names]
        is_pointwise = self.schema.is_pointwise or self.schema.name == "_to_copy"

        def result(number: int, tensor: Tensor) -> Node:
            name = f"{self.schema.name}({', '.join(settings)}) {number} {_kind(tensor)}"
            if is_pointwise and not any(x.is_complex() for x in (tensor, *self.operands)):
                return nodes.elementwise("apply", *inputs, name=name)
            return Node("opaque", inputs, window(tensor)[0], name=name)

        return result


def _kind(tensor: Tensor) -> str:
    return "real" if tensor.is_floating_point() else dtype_name(tensor.dtype)
