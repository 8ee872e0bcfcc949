"""Code under `torch.compile`, which would compile again for most cases, and then give up or raise."""

import contextlib
from collections.abc import Callable, Iterator

import torch
from torch._dynamo.utils import counters

MOST_COMPILING_CALLS = 5  # torch's own limit is 8 compilations of a function
NOTE = (
    f"torch.compile compiled for {MOST_COMPILING_CALLS} cases and for each benchmark; "
    "cases that needed yet another variant ran uncompiled"
)


class Compilations:
    def __init__(self, on_compiled: Callable[[], None]) -> None:
        self._on_compiled = on_compiled
        self._calls = 0
        self._any = self.were_limited = False

    @contextlib.contextmanager
    def counted(self) -> Iterator[None]:
        """Around one call."""
        before = _frames()
        try:
            yield
        finally:
            if _frames() > before:
                self._calls += 1
                self._any = True
                self._on_compiled()
                if self._calls >= MOST_COMPILING_CALLS:
                    self.were_limited = True
                    torch.compiler.set_stance("eager_on_recompile")

    def forget(self) -> None:
        """The next call compiles for its own shapes alone, as a first call in production does."""
        if self._any:
            self._calls = 0
            torch.compiler.reset()
            torch.compiler.set_stance("default")


def _frames() -> int:
    return int(counters["frames"]["total"] + counters["stats"]["unique_graphs"])
