"""Calls of the layers in a list, one after another, as a loop."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from kernelgate.guest.scaffold.names import identifier
from kernelgate.guest.scaffold.program import END, FOR, LAYER, Callee, Operation, Part, Scope, Value, mapped

_ITEM = re.compile(r"(.*)\[(\d+)\]")
Passes = tuple[list[Operation], list[Operation]]


@dataclass
class _Loop:
    """Each turn is some operations and then the call."""

    turns: list[list[Operation]]
    carried: dict[int, int]  # for a place among the call's arguments, the place among its results that it gets next

    def rolled(self, over: list[Any], gives: list[Value], scope: Scope) -> list[Operation]:
        *before, call = self.turns[0]
        final = [self.turns[-1][-1].results[place] for place in self.carried.values()]
        entering = {place: Value(call.args[place].shape, call.args[place].dtype) for place in self.carried}
        leaving = {value: value.copy() for value in call.results}
        args = [LAYER, *(entering.get(place, arg) for place, arg in list(enumerate(call.args))[1:])]
        inner = call.but(args=args, result=mapped(call.result, leaving.get))
        kept = [inner.results[-1]] if gives else []
        starts = [call.args[place] for place in self.carried]
        bound = [args[1]] if call.backward else []
        opening = Operation(FOR, [over, starts], {}, [list(entering.values()), bound], call.line, call.backward)
        ends = [inner.results[place] for place in self.carried.values()]
        closing = Operation(END, [ends, kept], {}, [final, gives], call.line, call.backward)
        opening.scope = closing.scope = scope
        return [opening, *before, inner, closing]


def roll(scope: Scope, forward: list[Operation], backward: list[Operation], outside: set[Value]) -> Passes:
    """`outside` are the values that other calls need."""
    for path, calls in list(_runs(forward)):
        first, last = (int(_place(call)[1]) for call in (calls[0], calls[-1]))
        is_whole = len(calls) == scope.lengths.get(path)
        if len(calls) < 2 and not is_whole:
            continue
        saved = {call.results[-1] for call in calls if call.results}
        undoing = [one for one in backward if isinstance(one.target, Callee) and one.args[1] in saved]
        rest = [*forward, *backward]
        loops = [_loop(each, own, rest, outside, saved) for each, own in ((forward, calls), (backward, undoing)) if own]
        if None in loops or len(undoing) not in (0, len(calls)):
            continue
        end = "" if last + 1 == scope.lengths.get(path) else last + 1
        stack = [Value([], torch.uint8, names={scope: f"{identifier(path) or 'layers'}_saved"})] * bool(undoing)
        overs: list[list[Any]] = [[Part(path if is_whole else f"{path}[{first or ''}:{end}]")], [*stack]]
        for operations, loop, over, gives in zip((forward, backward), loops, overs, (stack, []), strict=False):
            assert loop is not None
            start, stop = operations.index(loop.turns[0][0]), operations.index(loop.turns[-1][-1]) + 1
            operations[start:stop] = loop.rolled(over, gives, scope)
    return forward, backward


def _place(call: Operation) -> tuple[str, str]:
    found = _ITEM.fullmatch(call.args[0].text) if isinstance(call.target, Callee) else None
    return (found[1], found[2]) if found else ("", "0")


def _runs(forward: list[Operation]) -> Iterator[tuple[str, list[Operation]]]:
    """Neighbours in a list that one function stands for."""
    calls = [operation for operation in forward if _place(operation)[0]]

    def key(item: tuple[int, Operation]) -> tuple[str, object, int]:
        path, index = _place(item[1])
        return path, item[1].target, int(index) - item[0]

    for (path, _, _), run in itertools.groupby(enumerate(calls), key):
        yield path, [call for _, call in run]


def _loop(
    operations: list[Operation], calls: list[Operation], every: list[Operation], outside: set[Value], saved: set[Value]
) -> _Loop | None:
    ends = [operations.index(call) + 1 for call in calls]
    length = ends[1] - ends[0] if len(calls) > 1 else 1
    if length < 1 or ends[0] < length or ends != list(range(ends[0], ends[-1] + 1, length)):
        return None
    turns = [operations[end - length : end] for end in ends]
    first, second = calls[0], calls[min(1, len(calls) - 1)]
    carried = {at: first.results.index(arg) for at, arg in enumerate(second.args) if arg in first.results}
    if len(calls) == 1 and first.results:  # nothing shows what is handed on, and nothing depends on it
        alike = [at for at, arg in enumerate(first.args) if isinstance(arg, Value) and arg not in saved]
        carried = {at: 0 for at in alike[::-1] if first.args[at].shape == first.results[0].shape != []}
        carried = dict(list(carried.items())[-1:])
    is_handed_on = all(b.args[at] is a.results[to] for a, b in itertools.pairwise(calls) for at, to in carried.items())
    inside = {operation for turn in turns for operation in turn}
    used = outside | {value for operation in every if operation not in inside for value in operation.operands}
    escaping = {value for operation in inside for value in operation.results} & used - saved
    is_closed = escaping <= {calls[-1].results[place] for place in carried.values()}
    is_alike = len({_form(turn, carried, saved) for turn in turns}) == 1 and len(set(carried.values())) == len(carried)
    return _Loop(turns, carried) if is_handed_on and is_closed and is_alike else None


def _form(turn: list[Operation], carried: dict[int, int], saved: set[Value]) -> str:
    made = {value: at for at, value in enumerate(value for operation in turn for value in operation.results)}

    def plain(leaf: Any) -> Any:
        return ("saved" if leaf in saved else made.get(leaf, id(leaf))) if isinstance(leaf, Value) else leaf

    *before, call = turn
    passed = [arg for place, arg in enumerate(call.args) if place and place not in carried]
    return repr(mapped([[[one.target, one.args, one.kwargs] for one in before], passed], plain))
