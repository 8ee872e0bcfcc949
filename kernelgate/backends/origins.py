"""Telling a submission's own native code from that of installed packages."""

import functools
import re
import site
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import Any, Literal

import torch

from kernelgate.protocol.builds import FOLDER

_INSTALLED = tuple(
    f"{folder}/" for folder in (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
)
_REGISTERED = re.compile(r"^(?:CPU|CUDA|Composite\w+)[^:\n]*: registered at (.+?):\d+", re.MULTILINE)


def is_installed(file: str) -> bool:
    return file.startswith(_INSTALLED)


@functools.cache
def library_file(file: str) -> str | None:
    """As `package/module.py`, for an installed package that is not PyTorch, Triton or kernelgate."""
    name = next((file.removeprefix(folder) for folder in _INSTALLED[:-1] if file.startswith(folder)), "")
    return name if name and name.partition("/")[0] not in ("torch", "triton", "kernelgate", "numpy") else None


def library_line(root: Path) -> tuple[str, int] | None:
    """The innermost line of such a package that uploaded code has called."""
    frame: FrameType | None = sys._getframe()
    prefix = f"{root}/"
    found = None
    while frame is not None and not frame.f_code.co_filename.startswith(prefix):
        if found is None and (name := library_file(frame.f_code.co_filename)):
            found = name, frame.f_lineno
        frame = frame.f_back
    return found if frame is not None else None


@functools.cache
def is_own_extension(module: str) -> bool:
    """torch loads an extension without always entering it in `sys.modules`."""
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names or top in sys.builtin_module_names:
        return False
    return top not in sys.modules or not is_installed(getattr(sys.modules[top], "__file__", None) or _INSTALLED[0])


@functools.cache
def body_of(operator: Any) -> Literal["python", "own", "installed"]:
    """By the file that registered it. The sources of a wheel lie on the machine that built it."""
    if operator.namespace in ("aten", "prims", "prim"):
        return "installed"
    files = _REGISTERED.findall(torch._C._dispatch_dump(operator.name()))
    if any(file.endswith(".py") or file == "/dev/null" for file in files):
        return "python"
    is_own = any(FOLDER in file or not Path(file).is_absolute() or Path(file).exists() for file in files)
    return "own" if is_own else "installed"
