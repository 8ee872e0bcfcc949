"""Testing a module class by class, so that the test does not grow with the number of layers."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from kernelgate.guest.scaffold.body import Body
from kernelgate.guest.scaffold.expressions import literal
from kernelgate.guest.scaffold.samples import BOOKKEEPING, SELF, is_plain, member_path


def counts(body: Body, kinds_vary: bool) -> list[str]:
    """These make it safe to read the sizes."""
    module = body.sample.arguments[SELF]
    tests = [f"len(list({SELF}.modules())) == {len(list(module.modules()))}"]
    trained = sum(parameter.requires_grad for parameter in module.parameters())
    tests.append(f"sum(each.requires_grad for each in {SELF}.parameters()) == {trained}")
    kinds = list(dict.fromkeys(body.sample.module_types))
    return (
        tests
        + [f"list(dict.fromkeys(type(part).__name__ for part in list({SELF}.modules())[1:])) == {kinds}"] * kinds_vary
    )


def setting_tests(body: Body) -> Iterator[str]:
    """Of tensors, and of the attributes that the trace read."""
    found: defaultdict[str, list[dict[str, str]]] = defaultdict(list)
    read: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for path, module in body.sample.modules.items():
        kind = "kernel" if path == SELF else type(module).__name__
        found[kind].append(values := {})
        for name, where, value in _attributes(module, path):
            if (text := _described(body, value, where)) is not None:
                values[name] = text
                is_index = type(value) is int and "idx" in name and f"[{value}]" in path  # it is its place in a list
                if (isinstance(value, Tensor) or not body.is_unread(where)) and not is_index:
                    read[kind][name] = None
    for kind, parts in found.items():
        if names := [name for name in read[kind] if all(name in part for part in parts)]:
            rows = dict.fromkeys(literal(tuple(part[name] for name in names), str) for part in parts)
            subject = f"type({SELF}).__name__" if kind == "kernel" else repr(kind)
            yield f"settings({SELF}, {subject}, {' '.join(names)!r}) == {{{', '.join(rows)}}}"


def _attributes(module: nn.Module, path: str) -> Iterator[tuple[str, str, Any]]:
    own = {name: value for name, value in vars(module).items() if name not in BOOKKEEPING}
    for name, value in (module._parameters | module._buffers | own).items():
        where = member_path(module, path, name)
        if isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(value):
            yield from ((f"{name}.{key}", f"{where}.{key}", item) for key, item in vars(value).items())
        else:
            yield name, where, value


def _described(body: Body, value: Any, path: str) -> str | None:
    products = body.sizes.products
    if isinstance(value, Tensor):
        first = next(path for path, tensor in body.sample.twins.items() if tensor is value)
        return literal((body.spell(value.dtype), *(products[first, at] for at in range(value.dim()))), str)
    if isinstance(value, tuple | list):
        items = [_described(body, item, f"{path}[{at}]") for at, item in enumerate(value)]
        return None if None in items else literal(tuple(items), str)
    if type(value) is int or path in body.floats:
        return body.floats.get(path) or str(products[path, None])
    return body.spell(value) if is_plain(value) else repr(value.__name__) if hasattr(value, "__name__") else None
