"""What the recorder needs to know of an operator, read once from its schema."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from kernelgate.aten.dtypes import is_inexact

# They say where and how a result is stored, and not what it is over the reals.
_STORAGE_OPTIONS = frozenset(("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"))
_UNMARKED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk")


@dataclass(frozen=True)
class Schema:
    name: str  # without the underscore of an in-place form
    overload: str
    parameters: list[str]
    defaults: dict[str, Any]
    written: list[str]
    outs: list[str]
    is_view: bool
    changes_view: bool
    is_pointwise: bool
    pure: Any  # the form that writes to no argument

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return self.defaults | dict(zip(self.parameters, args, strict=False)) | kwargs

    def operands(self, arguments: dict[str, Any]) -> list[str]:
        return [name for name in arguments if name not in _STORAGE_OPTIONS and name not in self.outs]

    def rule(self, table: dict[str, Callable[..., Any]], operands: list[str]) -> Callable[..., Any] | None:
        rule = table.get(f"{self.name}.{self.overload}") or table.get(self.name)
        return rule if rule is not None and _accepts(rule, tuple(operands)) else None


@functools.cache
def _accepts(rule: Callable[..., Any], names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(rule).bind(**dict.fromkeys(names))
    except TypeError:
        return False
    return True


@functools.cache
def schema_of(func: Any) -> Schema:
    arguments, full_name = func._schema.arguments, func._schema.name.partition("::")[2]
    name = full_name if full_name.endswith("__") else full_name.removesuffix("_")
    written = [argument.name for argument in arguments if argument.is_write]
    return Schema(
        name=name if func.namespace == "aten" else f"{func.namespace}.{name}",
        overload=func._overloadname,
        parameters=[argument.name for argument in arguments],
        defaults={argument.name: argument.default_value for argument in arguments if argument.has_default_value()},
        written=written,
        outs=[argument.name for argument in arguments if argument.is_write and argument.kwarg_only],
        is_view=func.is_view or name in _UNMARKED_VIEWS,
        changes_view=torch.Tag.inplace_view in func.tags,
        is_pointwise=torch.Tag.pointwise in func.tags,
        pure=getattr(torch.ops.aten, name, None) if written else func,
    )


def keeps_value(source: torch.dtype, target: torch.dtype) -> bool:
    """Whether a conversion is the identity over the reals."""
    return source == target or source == torch.bool or (is_inexact(target) and source.is_complex == target.is_complex)


def narrows(source: torch.dtype, target: torch.dtype) -> bool:
    return (
        source.is_floating_point
        and target.is_floating_point
        and source != target
        and source.itemsize >= target.itemsize
    )
