"""CUDA C++ without a GPU: extensions are built with nvcc, and linked to a runtime that emulates their launches."""

import importlib
from collections.abc import Callable
from contextlib import ExitStack

from kernelgate.backends.base import Launch


class Cuda:
    """On a GPU, torch builds extensions as usual, and their launches are not seen."""

    def warm_up(self, *, on_cpu: bool, interpret: bool) -> None:
        if on_cpu:
            importlib.import_module(f"{__name__}.extensions").install()

    def is_kernel(self, value: object) -> bool:
        return False

    def observe(self, patches: ExitStack, on_compiled: Callable[[], None]) -> None:
        pass

    def intercept(self, patches: ExitStack, instead: Callable[[Launch], object]) -> None:
        pass


BACKEND = Cuda()
