"""What kernelgate needs from a kernel language."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any, Protocol

from kernelgate.model.work import Language


@dataclass(frozen=True)
class Launch:
    kernel: str
    grid: Any  # as the caller gave it
    arguments: dict[str, Any]
    constants: dict[str, Any]  # those that the kernel is compiled for; they hint at sizes to try


@dataclass
class Actor:
    """What runs in one call of a kernel or an operator."""

    name: str
    language: Language
    tensors: list[Any] | None = None  # all that it can reach, if that is known; it then calls no operators


Around = Callable[[Actor], AbstractContextManager[None]]


class Backend(Protocol):
    """Its patches last until `patches` is closed."""

    def warm_up(self, *, on_cpu: bool, interpret: bool) -> None:
        """Once, in the fork server."""

    def is_kernel(self, value: object) -> bool: ...

    def observe(self, patches: ExitStack, on_compiled: Callable[[], None]) -> None:
        """On a GPU: tell `watch.current` of each launch."""

    def intercept(self, patches: ExitStack, instead: Callable[[Launch], object]) -> None:
        """Run `instead` in place of each launch."""

    def surround(self, patches: ExitStack, around: Around) -> None:
        """Run each launch inside `around`."""
