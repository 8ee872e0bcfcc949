"""Values that a reference reads into Python, such as whether a mask hides anything. A real call tells what they are."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode

READS = (Tensor.__bool__, Tensor.item, Tensor.__int__, Tensor.__index__, Tensor.__float__, Tensor.tolist)
MOST_FLIPPED = 16


class Answer(NamedTuple):
    value: Any
    matters: bool  # it does not if all that hangs on it is a warning


def as_read(func: Any, args: Any) -> tuple[Any, Any]:
    return (Tensor.__bool__, [(args[0] == args[1]).any()]) if func is Tensor.__contains__ else (func, args)


class _Call(TorchFunctionMode):
    def __init__(self, flipped: int | None = None) -> None:
        super().__init__()
        self._flipped = flipped
        self.values: list[Any] = []
        self.made: list[object] = []  # how each tensor was

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        func, args = as_read(func, args)
        result = func(*args, **kwargs or {})
        if func in READS:
            result = not result if len(self.values) == self._flipped else result
            self.values.append(result)
        elif isinstance(result, Tensor | tuple):
            settings = [
                each for each in (*args, *(kwargs or {}).values()) if isinstance(each, int | float | str | None)
            ]
            self.made.append((getattr(func, "__name__", None), getattr(result, "shape", None), settings))
        return result


def answers(prepare: Callable[[], Callable[[], object]]) -> list[Answer]:
    """Each truth is also given the other way round, to see whether the call then does anything else."""

    def run(flipped: int | None) -> _Call:
        call = prepare()
        with _Call(flipped) as seen:
            call()
        return seen

    def matters(at: int) -> bool:
        with contextlib.suppress(Exception):
            return at >= MOST_FLIPPED or type(usual.values[at]) is not bool or run(at).made != usual.made
        return True

    usual = run(None)
    return [Answer(value, matters(at)) for at, value in enumerate(usual.values)]
