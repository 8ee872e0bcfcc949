"""Meeting every launch of a Triton kernel, compiled or interpreted. Importing this does not import Triton."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from unittest import mock

_LAUNCHERS = {
    "triton.runtime.jit": "JITFunction",
    "triton.runtime.interpreter": "InterpretedFunction",
    "triton.runtime.autotuner": "Autotuner",
}


def _name(launcher: object) -> str:
    while hasattr(launcher, "fn"):
        launcher = launcher.fn
    return str(getattr(launcher, "__name__", launcher))


@contextlib.contextmanager
def intercepted(instead: Callable[[str], object]) -> Iterator[None]:
    """`instead` gets the kernel's name."""
    with contextlib.ExitStack() as patches:
        for module, launcher in _LAUNCHERS.items():
            if module in sys.modules:
                kind = getattr(sys.modules[module], launcher)
                patches.enter_context(mock.patch.object(kind, "run", lambda self, *_, **__: instead(_name(self))))
        yield
