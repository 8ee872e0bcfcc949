"""The one place where Triton's launchers are replaced and their arguments read. It does not import Triton."""

import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, Literal

from torch import Tensor

from kernelgate.backends import watch
from kernelgate.backends.base import Launch
from kernelgate.devices.ptx.findings import GRID_LIMITS
from kernelgate.devices.stand_in.tensors import place
from kernelgate.model.codes import FindingKind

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


def _tensors(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _tensors(f"{name}[{index}]", item)
    elif isinstance(value, Tensor):
        yield name, value
    elif isinstance(getattr(value, "base", None), Tensor):  # a descriptor, or a tensor under another dtype
        yield name, value.base


def tensors(given: dict[str, Any]) -> dict[str, Tensor]:
    return dict(pair for name, value in given.items() for pair in _tensors(name, value))


def admitted(kernel: str, grid: Any, given: dict[str, Any], constants: dict[str, Any]) -> tuple[int, ...]:
    """Notes a launch on the stand-in, or refuses it as a GPU would. Returns the sizes of its grid."""
    now, sizes = watch.current, tuple(map(operator.index, grid(given) if callable(grid) else grid))
    if not 1 <= len(sizes) <= 3 or any(not 0 <= size <= most for size, most in zip(sizes, GRID_LIMITS, strict=False)):
        message = f"the grid of {kernel} is {sizes}; CUDA allows up to {GRID_LIMITS}"
        now.stop(now.fault_here(FindingKind.BAD_LAUNCH, message))
    for name in (name for name, tensor in tensors(given).items() if place(tensor) == "host" and tensor.numel()):
        message = f"{name} of {kernel} is on the CPU, where a GPU cannot read it; make it with device=..."
        now.stop(now.fault_here(FindingKind.BAD_LAUNCH, message))
    now.note(Launch(kernel, sizes, given | tensors(given), constants))
    now.in_triton = True
    return sizes
