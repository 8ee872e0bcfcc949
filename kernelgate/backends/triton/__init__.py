"""Triton, on a GPU and without one. All use of its private API is in this package, whose top does not import it."""

import importlib.util
import sys
from collections.abc import Callable
from contextlib import ExitStack
from time import monotonic
from typing import Any

from kernelgate.backends import origins, watch
from kernelgate.backends.base import Actor, Around, Tracer
from kernelgate.backends.triton import launches

COMPILING_S = 0.05  # a launch returns at once, unless it compiles first
TUNING_TRIALS = 1  # each further one would be one more compilation


class Triton:
    def warm_up(self, *, on_cpu: bool, interpret: bool) -> None:
        if importlib.util.find_spec("triton") is not None:
            importlib.import_module("triton")
            for part in ["driver"] * on_cpu + ["interpreter"] * interpret:
                importlib.import_module(f"{__name__}.{part}").install()

    def is_kernel(self, value: object) -> bool:
        return "triton" in sys.modules and issubclass(type(value), sys.modules["triton"].KernelInterface)

    def observe(self, patches: ExitStack, on_compiled: Callable[[], None]) -> None:
        """Each autotune config wins in turn. Timed calls meet none of this, and are tuned as in production."""

        def launch(function: Any, *args: Any, **kwargs: Any) -> Any:
            watch.current.note(launches.described(function, args, kwargs))
            started = monotonic()
            result = stock(function, *args, **kwargs)
            if monotonic() - started > COMPILING_S:
                on_compiled()
            return result

        if "triton" in sys.modules:
            stock = launches.replace("JITFunction", launch, patches)
            importlib.import_module(f"{__name__}.autotune").install(TUNING_TRIALS, patches)

    def trace(self, patches: ExitStack, tracer: Tracer) -> None:
        if "triton" in sys.modules:
            importlib.import_module(f"{__name__}.tracing").install(patches, tracer)

    def surround(self, patches: ExitStack, around: Around) -> None:
        def launch(function: Any, *args: Any, **kwargs: Any) -> Any:
            seen, is_own = (
                launches.described(function, args, kwargs),
                not origins.is_installed(function.fn.__code__.co_filename),
            )
            tensors = list(launches.tensors(seen.arguments).values())
            with around(Actor(seen.kernel, "triton" if is_own else "library", tensors)), ExitStack() as quietly:
                quietly.callback(sys.setprofile, sys.getprofile())
                sys.setprofile(None)  # it would double the interpreter's time
                return stock(function, *args, **kwargs)

        stock = launches.replace("JITFunction", launch, patches)


BACKEND = Triton()
