"""Observers of what a submission launches. Each subpackage is one language, and defines `BACKEND`."""

import contextlib
import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterator

from kernelgate.backends.base import Backend, Launch


@functools.cache
def every() -> list[Backend]:
    names = [found.name for found in pkgutil.iter_modules(__path__) if found.ispkg]
    return [importlib.import_module(f"{__name__}.{name}").BACKEND for name in names]


def is_kernel(value: object) -> bool:
    return any(backend.is_kernel(value) for backend in every())


@contextlib.contextmanager
def observed(on_compiled: Callable[[], None]) -> Iterator[None]:
    with contextlib.ExitStack() as patches:
        for backend in every():
            backend.observe(patches, on_compiled)
        yield


@contextlib.contextmanager
def intercepted(instead: Callable[[Launch], object]) -> Iterator[None]:
    with contextlib.ExitStack() as patches:
        for backend in every():
            backend.intercept(patches, instead)
        yield
