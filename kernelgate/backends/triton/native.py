"""Triton on a real GPU, while cases are checked. Timed calls meet none of this, and are tuned as in production."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any
from unittest import mock

from torch import Tensor

from kernelgate.backends.triton import watch

COMPILING_S = 0.05  # a launch returns at once, unless it compiles first
TUNING_TRIALS = 1  # each further one would be one more compilation


@contextlib.contextmanager
def observed(on_compiled: Callable[[], None]) -> Iterator[None]:
    """Notes block sizes for further cases, and lets each autotune config win in turn."""
    if "triton" not in sys.modules:
        yield
        return
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.jit import JITFunction

    from kernelgate.backends.triton import autotune

    stock = JITFunction.run

    def launch(function: Any, *args: Any, **kwargs: Any) -> Any:
        _note(function, dict(zip(function.arg_names, args, strict=False)) | kwargs)
        started = monotonic()
        result = stock(function, *args, **kwargs)
        if monotonic() - started > COMPILING_S:
            on_compiled()
        return result

    in_turn = functools.partialmethod(autotune.run_in_turn, TUNING_TRIALS)
    with mock.patch.object(JITFunction, "run", launch), mock.patch.object(Autotuner, "run", in_turn):
        yield


def _note(function: Any, given: dict[str, Any]) -> None:
    dtypes = [str(value.dtype) for value in given.values() if isinstance(value, Tensor)]
    constants = [given.get(parameter.name) for parameter in function.params if parameter.is_constexpr]
    watch.current.note_launch(function.fn.__name__, dtypes, constants)
