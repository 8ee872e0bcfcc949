"""Observers of what a submission launches. Each subpackage is one language, and defines `BACKEND`."""

import contextlib
import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterator

from kernelgate import devices
from kernelgate.backends import watch
from kernelgate.backends.base import Actor, Around, Backend, Tracer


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
def traced(tracer: Tracer) -> Iterator[None]:
    with contextlib.ExitStack() as patches:
        for backend in every():
            backend.trace(patches, tracer)
        yield


@contextlib.contextmanager
def surrounded(around: Around) -> Iterator[None]:
    with contextlib.ExitStack() as patches:
        for backend in every():
            backend.surround(patches, around)
        yield


@contextlib.contextmanager
def native(name: str, around: Around) -> Iterator[None]:
    """Around a function of an extension. On the emulator, it is named for the kernels that it launched."""
    actor, before = Actor(name, "cuda" if devices.current().is_gpu else "c++"), len(watch.current.kernels)
    with around(actor):
        yield
    if launched := dict.fromkeys(kernel.name for kernel in watch.current.kernels[before:]):
        actor.name, actor.language = " + ".join(launched), "cuda"
