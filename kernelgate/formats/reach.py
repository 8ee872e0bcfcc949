"""Whether a submission has kernels that it is meant to launch. A library has many that one operation never names."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from kernelgate import backends


def names_a_kernel(entry: object, module: ModuleType, root: Path) -> bool:
    """In the entry's own file, or by way of the uploaded functions and classes that it names."""
    kernels = filter(backends.is_kernel, vars(module).values())
    waiting = [entry, *(kernel for kernel in kernels if _innermost(kernel).__module__ == module.__name__)]
    seen: dict[int, object] = {}
    while waiting:
        if backends.is_kernel(value := waiting.pop()):
            return True
        if id(value) not in seen:
            seen[id(value)] = value
            waiting += _named_by(value, f"{root}/")
    return False


def _innermost(kernel: Any) -> Any:
    return _innermost(kernel.fn) if hasattr(kernel, "fn") else kernel


def _named_by(value: object, prefix: str) -> Iterator[object]:
    if inspect.isfunction(value):
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                yield cell.cell_contents
        was_pickled = value.__globals__ is not getattr(
            sys.modules.get(value.__globals__.get("__name__", "")), "__dict__", None
        )
        if was_pickled or value.__code__.co_filename.startswith(prefix):
            names = set(_names(value.__code__))
            yield from _looked_up(value.__globals__, names, prefix, depth=4)
    elif inspect.isclass(value):
        yield from (*vars(value).values(), *value.__bases__) if not value.__module__.startswith("torch.") else ()
    elif isinstance(value, functools.partial):
        yield value.func
    elif inspect.ismethod(value):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__


def _looked_up(scope: dict[str, object], names: set[str], prefix: str, depth: int) -> Iterator[object]:
    for value in (scope[name] for name in names if name in scope):
        if not inspect.ismodule(value):
            yield value
        elif depth and str(vars(value).get("__file__")).startswith(prefix):
            yield from _looked_up(vars(value), names, prefix, depth - 1)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names(constant) if isinstance(constant, CodeType) else ()
