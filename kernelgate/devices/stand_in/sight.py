"""Who sees the stand-in, and what it refuses.

torch and kernelgate have to know where tensors really are. All other code in the process sees the card.
"""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch.compiler import is_dynamo_compiling

from kernelgate.devices.stand_in.cards import USUAL, Card

_IN_THE_KNOW = ("torch.", "kernelgate.", "functorch.")


@dataclass
class Sight:
    card: Card = USUAL
    is_shown: bool = False
    cards: int = 1  # each rank may name one of its own
    refused: tuple[str, traceback.StackSummary] | None = None


now = Sight()


def is_outside(names: dict[str, Any]) -> bool:
    """Of the code whose globals these are."""
    return now.is_shown and not f"{names.get('__name__')}.".startswith(_IN_THE_KNOW)


def is_seen() -> bool:
    """By whoever called the function that calls this."""
    return now.is_shown if is_dynamo_compiling() else is_outside(sys._getframe(2).f_globals)


def cannot(what: str) -> None:
    """It is remembered, since the caller may catch an error and take a path that production does not."""
    now.refused = now.refused or (what, traceback.extract_stack())


def refuse(name: str) -> NoReturn:
    cannot(f"the stand-in for one has no {name}")
    raise RuntimeError(f"kernelgate's stand-in for a GPU has no {name}")


def replace(owner: Any, name: str, function: Callable[..., Any]) -> None:
    """`torch.compile` may trace through the function, and never compiles it alone, where its caller is unknown."""
    function.__name__ = name
    if hasattr(owner, name):
        vars(function)["__wrapped__"] = getattr(owner, name)
    if not isinstance(owner, type):
        function.__module__, function.__qualname__ = owner.__name__, name  # for pickle
    never_compiled(function)
    setattr(owner, name, function)


def never_compiled(*functions: Callable[..., Any]) -> None:
    for function in functions:
        torch._dynamo.eval_frame.skip_code(function.__code__)


def answer(owner: Any, name: str, instead: Callable[..., Any]) -> None:
    """Those who see the stand-in get `instead` for the function."""
    stock = getattr(owner, name, None)

    def either(*args: Any, **kwargs: Any) -> Any:
        return (instead if is_seen() or stock is None else stock)(*args, **kwargs)

    replace(owner, name, either)
