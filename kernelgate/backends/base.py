"""What kernelgate needs from a kernel language."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

import numpy as np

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


class Tracer(Protocol):
    """Builds the expressions of a kernel's values, for a structural check. Dtypes are named as in torch."""

    def launching(self) -> AbstractContextManager[None]: ...

    def lend(self, tensor: Any) -> Any:
        """The tensor in the host's memory, where the kernel is to run on it."""

    def refuse(self, why: str) -> NoReturn: ...

    def step(self, elements: int) -> None:
        """Before each operation, so that it is counted and gets its line."""

    def constant(self, values: np.ndarray) -> Any: ...

    def knows(self, operator: str) -> bool: ...

    def apply(self, operator: str, *operands: Any) -> Any:
        """One of ATen's, or `fma`."""

    def rounded(self, value: Any, dtype: str) -> Any: ...

    def take(self, sources: list[Any], positions: np.ndarray) -> Any:
        """Elements of the sources, laid end to end."""

    def load(
        self, addresses: np.ndarray, active: np.ndarray, size: int, dtype: str, other: Any
    ) -> tuple[Any, bool, bool] | None:
        """With whether a float input reaches it, and whether it is a truth. None for plain integers."""

    def store(
        self,
        addresses: np.ndarray,
        active: np.ndarray,
        size: int,
        dtype: str,
        values: Any,
        *,
        varying: bool,
        adds: bool,
        program: int,
    ) -> None: ...


class Backend(Protocol):
    """Its patches last until `patches` is closed."""

    def warm_up(self, *, on_cpu: bool, interpret: bool) -> None:
        """Once, in the fork server."""

    def is_kernel(self, value: object) -> bool: ...

    def observe(self, patches: ExitStack, on_compiled: Callable[[], None]) -> None:
        """On a GPU: tell `watch.current` of each launch."""

    def trace(self, patches: ExitStack, tracer: Tracer) -> None:
        """Tell `tracer` what each launch computes. Otherwise, reaching a traced tensor's memory is refused."""

    def surround(self, patches: ExitStack, around: Around) -> None:
        """Run each launch inside `around`."""
