"""`kernelgate.fusion`. A submission imports this in production, so it imports nothing heavy."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Never, TypeVar, cast

from kernelgate.model.errors import UsageError

DECLARE = "put that code, or its launch, in a plain function, and declare it with @kernelgate.fusion"
REFERENCE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}(@[1-9][0-9]{0,8})?")

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class Declared:
    body: Callable[..., Any]
    reference: Callable[..., Any] | str


# Set only in the verifier's own processes, before they import a submission.
on_declaration: Callable[[Declared], Callable[..., Any]] | None = None


def fusion(*misplaced: Never, reference: Callable[..., Any] | str = "") -> Callable[[Function], Function]:
    """Declare that a function equals `reference`: plain PyTorch, or a registered `name` or `name@version`.

    A structural check reasons with the reference, and tests the function against it. Anywhere else, the function
    is returned as it is.
    """
    if misplaced:
        raise UsageError("a fusion names its reference by keyword: @kernelgate.fusion(reference=...)")
    if not (REFERENCE_NAME.fullmatch(reference) if isinstance(reference, str) else callable(reference)):
        raise UsageError(f'a fusion\'s reference is a function or a name such as "rms_norm@2", not {reference!r}')

    def declare(body: Function) -> Function:
        if isinstance(body, type) or (hasattr(body, "run") and hasattr(body, "__getitem__")):
            raise UsageError(
                "a fusion is the function that launches a kernel or calls `apply`, not the kernel or class"
            )
        if on_declaration is None:
            return body
        return cast(Function, functools.wraps(body, updated=())(on_declaration(Declared(body, reference))))

    return declare
