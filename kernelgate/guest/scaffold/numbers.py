"""The sizes, dtypes and settings in a function that stands for several calls, read from what each call has at hand."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from kernelgate.guest.scaffold.names import identifier, names_in
from kernelgate.guest.scaffold.program import Code, Value, mapped

if TYPE_CHECKING:
    from kernelgate.guest.scaffold.outline import Call

Source = tuple[int | str | None, str]  # the tensor, as an argument's place or a member's path, and what is read of it
_COMMONPLACE = (0, 0.5, 1, 2, -1)
_GLOBALS = {"math", "float", "int", "abs", "min", "max", "round"}


class Numbers:
    """It rewrites the first call's operations. What no call can read for itself becomes a parameter."""

    def __init__(self, calls: "list[Call]", named: dict[Any, str]) -> None:
        self.definitions: dict[str, tuple[Value | None, str]] = {}  # a tensor, and what is read of it
        self.parameters: dict[str, list[Any]] = {}  # with each call's value
        self._first, offers = calls[0], [dict(_offers(call, named)) for call in calls]
        self._sources = {
            source: [offer[source] for offer in offers] for source in offers[0] if all(source in one for one in offers)
        }
        columns = iter(zip(*map(_numbers, calls), strict=True))
        for operation in calls[0].operations:
            operation.args, operation.kwargs = mapped(
                [operation.args, operation.kwargs],
                lambda leaf: self._spelt(list(next(columns))) if self.stands_for(leaf) else leaf,
            )

    @staticmethod
    def stands_for(leaf: object) -> bool:
        return type(leaf) in (int, float, Code)

    def passed(self, call: int) -> list[Any]:
        return [values[call] for values in self.parameters.values()]

    def _spelt(self, column: list[Any]) -> Any:
        first, source = column[0], self._source(column)
        is_same = all(type(value) is type(first) and value == first for value in column)
        is_plain = is_same and (type(first) is int or first in _COMMONPLACE)  # it may equal a setting by chance
        if source and source[0] is None and not is_plain:
            return Code(source[1])
        if is_same and not isinstance(first, Code):
            return first
        if is_same:
            names = {name: self._source([Code(name)] * len(column)) for name in sorted(names_in(first.text) - _GLOBALS)}
            if all(names.values()) or not source:
                for name, found in names.items():
                    self._provide(name, found, [Code(name)] * len(column))
                return first
        known = next((name for name, values in self.parameters.items() if values == column), None)
        name = known or (self._name(source) if source else f"number_{len(self.parameters) + 1}")
        self._provide(name, source, column)
        return Code(name)

    def _source(self, column: list[Any]) -> Source | None:
        def holds(values: list[Any]) -> bool:
            return all(type(a) is type(b) and a == b for a, b in zip(values, column, strict=True))

        return next((source for source, values in self._sources.items() if holds(values)), None)

    def _tensor(self, source: Source) -> Value | None:
        if isinstance(source[0], int):
            return self._first.takes[0][source[0]]
        return next((value for value, path in self._first.scope.members.items() if path == source[0]), None)

    def _name(self, source: Source) -> str:
        tensor = self._tensor(source)
        owner = tensor and (tensor.names.get(self._first.scope) or str(source[0]))
        return identifier(f"{owner or ''} {source[1].replace('shape', 'size')}")

    def _provide(self, name: str, source: Source | None, column: list[Any]) -> None:
        if source is None:
            self.parameters[name] = column
        else:
            self.definitions[name] = self._tensor(source), source[1]


def _numbers(call: "Call") -> list[Any]:
    found: list[Any] = []
    mapped([[one.args, one.kwargs] for one in call.operations], lambda x: Numbers.stands_for(x) and found.append(x))  # type: ignore[func-returns-value]
    return found


def _offers(call: "Call", named: dict[Any, str]) -> Iterator[tuple[Source, Any]]:
    """The likeliest first: the module's own settings, its arguments, its tensors, and its configuration."""
    settings = [((None, path), value) for path, value in call.scope.numbers.items()]
    yield from (setting for setting in settings if setting[0][1].count(".") == 1)
    tensors: list[tuple[int | str, Value]] = [*enumerate(call.takes[0])]
    for place, tensor in [*tensors, *((path, value) for value, path in call.scope.members.items())]:
        yield from (((place, f".shape[{at}]"), size) for at, size in enumerate(tensor.shape))
        if tensor.dtype in named:
            yield (place, ".dtype"), Code(named[tensor.dtype])
        if tensor.shape and torch.device in named:
            yield (place, ".device"), Code(named[torch.device])
    yield from settings
