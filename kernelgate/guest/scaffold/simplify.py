"""Rewrites that keep every bit, and that free a trace from the layouts and sizes that it was taken at."""

from typing import Any

import torch

from kernelgate.guest.scaffold.program import Operation, Program, Value, mapped, values_in

aten = torch.ops.aten

_ALIASES = (aten.detach.default, aten.alias.default, aten.lift_fresh.default)
_SAME_IF_SHAPE_IS = ("reshape", "view", "sum_to_size", aten.expand.default)
_WHOLE = 2**63 - 1  # the end of a slice that has none


def simplify(program: Program) -> None:
    made: dict[Value, Operation] = {}
    same: dict[Value, Value] = {}

    def resolved(nesting: Any) -> Any:
        return mapped(nesting, lambda leaf: same.get(leaf, leaf) if isinstance(leaf, Value) else leaf)

    forward = set(program.operations[: program.forward_length])
    kept = []
    for operation in program.operations:
        operation.args, operation.kwargs = resolved(operation.args), resolved(operation.kwargs)
        _generalise(operation, made)
        # Each output of a Function has an upstream gradient of its own.
        if operation.result not in list(program.upstream) and (original := _unchanged(operation, made)):
            same[operation.result] = original
            original.name = original.name or operation.result.name
            original.names = operation.result.names | original.names
            original.gradient_of += operation.result.gradient_of
            original.part_of = operation.result.part_of or original.part_of
        else:
            kept.append(operation)
            made |= dict.fromkeys(operation.results, operation)
    program.result, program.gradients = resolved(program.result), resolved(program.gradients)
    program.operations = _needed(kept, set(values_in([program.result, program.gradients])))
    program.forward_length = sum(operation in forward for operation in program.operations)
    for value in [*made, *program.upstream.values()]:
        value.gradient_of, value.part_of = resolved(value.gradient_of), resolved(value.part_of)


def _generalise(operation: Operation, made: dict[Value, Operation]) -> None:
    target, args = operation.target, operation.args
    if not isinstance(target, str) and torch.Tag.inplace_view in target.tags:
        # The tensor may be one that an alias was dropped for, whose own shape must stay.
        functional = getattr(aten, target.overloadpacket.__name__.removesuffix("_"), None)
        operation.target = target = getattr(functional, target._overloadname, target)
    if target in (aten.view.default, aten._unsafe_view.default, aten._reshape_alias.default):
        source = made.get(args[0])
        is_copy = target is aten._unsafe_view.default and source is not None and source.target is aten.clone.default
        operation.target, operation.args = "reshape", [source.args[0] if source and is_copy else args[0], args[1]]
    if target is aten.slice_backward.default and args[3:] == [0, _WHOLE, 1]:
        operation.target, operation.args = "contiguous", args[:1]
    keeps_layout = operation.kwargs.get("memory_format", torch.preserve_format) == torch.preserve_format
    if target is aten._to_copy.default and args[0].dtype != operation.result.dtype and keeps_layout:
        operation.target, operation.args, operation.kwargs = "to", [args[0], operation.result.dtype], {}


def _unchanged(operation: Operation, made: dict[Value, Operation]) -> Value | None:
    """The value that the operation gives back as it was."""
    target, args = operation.target, operation.args
    source: Any = args[0] if args else None
    if target in _ALIASES or (target in _SAME_IF_SHAPE_IS and source.shape == operation.result.shape):
        return source
    if target is aten.slice.Tensor and args[2:] == [0, _WHOLE]:
        return source
    earlier = made.get(source) if isinstance(source, Value) else None
    if target == "contiguous" and earlier and earlier.target == target:
        return source
    if target in (aten.t.default, aten.transpose.int) and earlier and earlier.target is target:
        twice: Value = earlier.args[0]
        return twice if earlier.args[1:] == args[1:] else None
    return None


def _needed(operations: list[Operation], live: set[Value]) -> list[Operation]:
    needed = []
    for operation in reversed(operations):
        if operation.writes or operation.has_effect or live.intersection(operation.results):
            needed.append(operation)
            live.update(operation.operands)
    return needed[::-1]
