"""A module's trace as functions: one pair for all calls of a class that run the same operations."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch

from kernelgate.guest.scaffold.loops import roll
from kernelgate.guest.scaffold.numbers import Numbers
from kernelgate.guest.scaffold.program import GRADS, Callee, Code, Operation, Program, Scope, Value, mapped, values_in


@dataclass(eq=False)
class Call:
    """The operations of one call of a module, with each call that it makes as a single one."""

    scope: Scope
    passes: tuple[list[Operation], list[Operation]]  # forward and backward
    takes: tuple[list[Value], list[Value]]
    gives: tuple[list[Value], list[Value]]

    @property
    def operations(self) -> list[Operation]:
        return [*self.passes[0], *self.passes[1]]

    def form(self) -> str:
        """All but its numbers."""
        numbers: dict[Value, int] = {}

        def plain(leaf: Any) -> Any:
            if isinstance(leaf, Value):
                return self.scope.members.get(leaf) or numbers.setdefault(leaf, len(numbers))
            return "number" if Numbers.stands_for(leaf) else leaf

        steps = [[one.target, one.args, one.kwargs, one.result] for one in self.operations]
        return repr([self.scope.kind, len(self.passes[0]), mapped([self.takes, steps, self.gives], plain)])


@dataclass(eq=False)
class Function:
    """`call` is the first of those that it stands for, with numbers that hold for all."""

    call: Call
    numbers: Numbers
    callees: tuple[Callee, Callee] = field(init=False)

    def __post_init__(self) -> None:
        writes = [any(operation.writes for operation in each) for each in self.call.passes]
        self.callees = Callee(self, False, writes[0]), Callee(self, True, writes[1])

    @property
    def takes_grads(self) -> bool:
        return any(GRADS in one.args for one in self.call.passes[1] if one.has_effect)


class Outline:
    """`named` spells the dtypes and the device that are read from the arguments."""

    def __init__(self, program: Program, named: dict[Any, str]) -> None:
        assert program.root is not None
        self._program, self._root = program, program.root
        self.functions: list[Function] = []  # each before those that call it
        self._operations = [self._spelt(operation, named) for operation in program.operations]
        self._named = named
        while innermost := self._innermost():
            self._outline(innermost)
        self.root = self._call(self._root)

    def _spelt(self, operation: Operation, named: dict[Any, str]) -> Operation:
        def spelt(leaf: Any) -> Any:
            key = torch.device if isinstance(leaf, torch.device) else leaf if isinstance(leaf, torch.dtype) else None
            return Code(named[key]) if key in named else leaf

        return operation.but(
            args=mapped(operation.args, spelt),
            kwargs=mapped(operation.kwargs, spelt),
            scope=operation.scope or self._root,
        )

    def _innermost(self) -> list[Scope]:
        scopes = [scope for scope in dict.fromkeys(one.scope for one in self._operations) if scope and scope.parent]
        return [scope for scope in scopes if not any(other is not scope and scope.contains(other) for other in scopes)]

    def _outline(self, scopes: list[Scope]) -> None:
        alike: defaultdict[str, list[Call]] = defaultdict(list)
        for call in map(self._call, scopes):
            alike[call.form()].append(call)
        invoked: dict[Scope, list[Operation | None]] = {}
        for calls in alike.values():
            self.functions.append(function := Function(calls[0], Numbers(calls, self._named)))
            for at, call in enumerate(calls):
                invoked[call.scope] = self._invocations(function, call, function.numbers.passed(at))
        operations = []
        for operation in self._operations:
            if operation.scope not in invoked:
                operations.append(operation)
            elif invocation := (pair := invoked[operation.scope])[operation.backward]:
                operations.append(invocation)
                pair[operation.backward] = None
        self._operations = operations

    def _call(self, scope: Scope) -> Call:
        inside = [operation for operation in self._operations if operation.scope is scope]
        outside = {value for one in self._operations if one.scope is not scope for value in one.operands}
        outside.update(values_in([self._program.result, self._program.gradients]))
        forward, backward = ([one for one in inside if one.backward == way] for way in (False, True))
        passes = roll(scope, forward, backward, outside)
        made = [[value for operation in each for value in operation.results] for each in passes]
        known = {*scope.members, *made[0], *made[1]}
        needed = [value for each in passes for one in each for value in one.operands if value not in known]
        late = {value for one in self._operations if one.backward for value in one.results}
        takes = [[value for value in dict.fromkeys(needed) if (value in late) == way] for way in (False, True)]
        gives = [[value for value in each if value in outside] for each in made]
        return Call(scope, passes, (takes[0], takes[1]), (gives[0], gives[1]))

    @staticmethod
    def _invocations(function: Function, call: Call, numbers: list[Any]) -> list[Operation | None]:
        scope, line = call.scope, call.scope.line
        assert scope.parent is not None
        saved = Value([], torch.uint8, names={scope.parent: f"{scope.name}_saved"})
        gives = [*call.gives[0], *[saved] * bool(call.passes[1])]
        forward = Operation(function.callees[0], [scope.reached, *call.takes[0], *numbers], {}, _packed(gives), line)
        given = [scope.reached, saved, *[GRADS] * function.takes_grads, *call.takes[1]]
        backward = Operation(function.callees[1], given, {}, _packed(call.gives[1]), line, backward=True)
        forward.scope = backward.scope = scope.parent
        return [forward, backward]


def _packed(values: list[Value]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)
