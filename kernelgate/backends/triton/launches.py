"""The one place where Triton's launchers are replaced. Importing this does not import Triton."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Literal

from kernelgate.backends.base import Launch

Launcher = Literal["JITFunction", "Autotuner"]
MODULES: dict[Launcher, str] = {"JITFunction": "jit", "Autotuner": "autotuner"}


def replace(launcher: Launcher, run: Callable[..., Any], patches: ExitStack | None = None) -> Any:
    """For good, or until `patches` is closed. Returns the former `run`, or None if Triton is not imported."""
    if (kind := getattr(sys.modules.get(f"triton.runtime.{MODULES[launcher]}"), launcher, None)) is None:
        return None
    former, kind.run = vars(kind)["run"], run
    if patches is not None:
        patches.callback(replace, launcher, former)
    return former


def described(launcher: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Launch:
    given, function = dict(zip(launcher.arg_names, args, strict=False)) | kwargs, launcher
    constants = {each.name: given.get(each.name) for each in getattr(launcher, "params", []) if each.is_constexpr}
    while hasattr(function, "fn"):
        function = function.fn
    return Launch(function.__name__, given.pop("grid", None), given, constants)
