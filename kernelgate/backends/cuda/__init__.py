"""CUDA C++ without a GPU: extensions are built with nvcc, and linked to a runtime that emulates their launches."""

import importlib
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

from kernelgate import backends
from kernelgate.backends import origins
from kernelgate.backends.base import Around, Tracer


class Cuda:
    """On a GPU, the launches of extensions are not seen."""

    def warm_up(self, *, on_cpu: bool, interpret: bool) -> None:
        importlib.import_module(f"{__name__}.extensions").install()

    def is_kernel(self, value: object) -> bool:
        return False

    def observe(self, patches: ExitStack, on_compiled: Callable[[], None]) -> None:
        pass

    def trace(self, patches: ExitStack, tracer: Tracer) -> None:
        pass

    def surround(self, patches: ExitStack, around: Around) -> None:
        """Each call of an extension's function, with or without CUDA in it."""
        running: list[ExitStack] = []

        def notice(frame: FrameType, event: str, function: Any) -> None:
            if event[:2] == "c_" and function.__module__ and origins.is_own_extension(function.__module__):
                if event == "c_call":
                    running.append(ExitStack())
                    running[-1].enter_context(backends.native(function.__name__, around))
                else:
                    running.pop().close()

        patches.callback(sys.setprofile, sys.getprofile())
        sys.setprofile(notice)


BACKEND = Cuda()
