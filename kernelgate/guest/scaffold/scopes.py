"""Which call of which module each operation belongs to, so that a step can be written class by class."""

import contextlib
import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from unittest import mock

from torch import SymInt, Tensor, nn

from kernelgate.guest.scaffold.program import Operation, Scope
from kernelgate.guest.scaffold.samples import SELF, Walk, member_path

if TYPE_CHECKING:
    from kernelgate.guest.scaffold.recording import Recorder


@contextlib.contextmanager
def following_modules(recorder: "Recorder", walk: Walk, is_unread: Callable[[str], bool]) -> Iterator[None]:
    paths, stock = {id(module): path for path, module in walk.modules.items()}, nn.Module._call_impl

    def call_module(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if id(module) not in (recorder.scope.parts if recorder.scope else paths):  # it is then part of its caller
            return stock(module, *args, **kwargs)
        parent, scope = recorder.scope, Scope(type(module).__name__, recorder.scope)
        with recorder.lines.naming(on=False):
            scope.line = recorder.lines.current(calls=1)
            scope.path = parent.parts[id(module)] if parent else SELF
            _describe(scope, module, SELF, recorder)
            for name, argument in [
                *zip(inspect.signature(module.forward).parameters, args, strict=False),
                *kwargs.items(),
            ]:
                if isinstance(argument, Tensor):
                    recorder.value(argument).names.setdefault(scope, name)
        recorder.scope, recorder.program.root = scope, recorder.program.root or scope
        try:
            return stock(module, *args, **kwargs)
        finally:
            recorder.scope = parent or scope
            with recorder.lines.naming(on=False):
                scope.numbers = numbers_of(paths[id(module)])

    def numbers_of(owner: str) -> dict[str, Any]:
        """An integer that was not read may still name a size. Any other could equal a number only by chance."""
        found = {}
        for path, leaf in walk.swapped.items():
            name = path.removeprefix(f"{owner}.")
            is_size = name.isidentifier() and isinstance(leaf, int | SymInt)
            if name.removeprefix("config.").isidentifier() and _is_number(leaf) and (is_size or not is_unread(path)):
                found[f"{SELF}.{name}"] = recorder.scalars.code(leaf)
        return found

    with mock.patch.object(nn.Module, "_call_impl", call_module):
        yield


def _is_number(leaf: object) -> bool:
    return type(leaf).__name__ in ("int", "float", "SymInt", "SymFloat")


def _describe(scope: Scope, module: nn.Module, path: str, recorder: "Recorder") -> None:
    """Its own tensors first, since a tied one has several paths."""
    for name, member in (vars(module) | module._parameters | module._buffers).items():
        if isinstance(member, Tensor) and id(member) in recorder.given:
            scope.members.setdefault(recorder.given[id(member)], member_path(module, path, name))
    if isinstance(module, nn.ModuleList | nn.Sequential):
        scope.lengths[path] = len(module)
    parts = {member_path(module, path, name): part for name, part in module._modules.items() if part is not None}
    for inner, part in parts.items():
        scope.parts.setdefault(id(part), inner)
    for inner, part in parts.items():
        _describe(scope, part, inner, recorder)


@dataclass
class Gradient:
    """Of one tensor of the forward pass: the calls that contribute a term, and the sums of those terms."""

    maker: Scope | None
    contributors: list[Scope] = field(default_factory=list)
    sums: list[Operation] = field(default_factory=list)


def place_sums(gradients: list[Gradient]) -> None:
    """Autograd adds a term as soon as it has it, in the midst of whichever module gave it. The sum belongs to the
    call that uses the tensor more than once. A class hands back separate terms in all its calls, or in none."""
    split = {
        scope.kind
        for gradient in gradients
        for scope, count in Counter(gradient.contributors).items()
        if count > 1 and scope is not _around(gradient.contributors) and not scope.contains(gradient.maker)
    }
    for gradient in (gradient for gradient in gradients if gradient.sums):
        home = _around(gradient.contributors)
        if home.kind in split and home.parent and not home.contains(gradient.maker):
            home = home.parent
        for operation in gradient.sums:
            assert operation.scope is not None
            # The gradient of a tensor that a call made is needed inside that call.
            needed = _around([operation.scope, gradient.maker]) if gradient.maker else home
            if (scope := needed if home.contains(needed) else home) is not operation.scope:
                operation.scope, operation.line = scope, None


def _around(scopes: list[Scope]) -> Scope:
    found = scopes[0]
    while found.parent and not all(map(found.contains, scopes)):
        found = found.parent
    return found
