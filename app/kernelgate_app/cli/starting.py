"""The command that gives a repository a check."""

import keyword
import os
import re
from pathlib import Path
from typing import Annotated

import typer

from kernelgate.model.errors import UsageError

_REFERENCE = '''"""The specification, in plain PyTorch. Replace the function, its inputs and their domain."""

import torch


def reference(x, weight):
    h = x.float()
    return (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6) * weight.float()).to(x.dtype)


def make_inputs(rows, cols, dtype):
    """One keyword for each key of DOMAIN. An input with requires_grad=True has its gradient checked."""
    return torch.randn(rows, cols, dtype=dtype), torch.randn(cols, dtype=dtype)


# A kernel must be right at every point of these two. It is timed at BENCHMARKS.
DOMAIN = {"rows": range(1, 17), "cols": range(1, 700), "dtype": [torch.float32, torch.bfloat16]}
BENCHMARKS = [{"rows": 1024, "cols": 512, "dtype": torch.float32}]
'''
_SUBMISSION = '''"""What runs in production: PyTorch, Triton, torch.compile or an extension."""

import torch


def kernel(x, weight):
    h = x.float()
    scale = torch.linalg.vector_norm(h, dim=-1, keepdim=True).square_().div_(x.shape[-1]).add_(1e-6).rsqrt_()
    return (h * scale).mul_(weight).to(x.dtype)
'''
_CHECK = """[[check]]
name = "{name}"
reference = "refs/{name}.py"
submission = "kernels/{name}.py"
# max_slowdown_percent = 5   # fail a pull request that makes it slower than this
"""


def init(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FOLDER] [MODULE:FUNCTION]...", help="The top of the repository, and code in it to gate."
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="For the check and its files.")] = None,
) -> None:
    """Write a reference and a check: for a starter kernel, or for functions that exist. Nothing is overwritten."""
    from kernelgate_app.gate import skeletons

    entries = [target for target in targets or [] if re.fullmatch(r"[\w.]+:[\w.]+", target)]
    folder, *others = [Path(target) for target in targets or [] if target not in entries] or [Path()]
    if others or (name and len(entries) > 1):
        raise UsageError("give at most one folder, and --name only for one function")
    if not entries and "." in folder.name.strip(".") and not folder.is_dir():
        raise UsageError(f"{folder} is no folder; name code as package.module:function")
    if name and (not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name) or keyword.iskeyword(name)):
        raise UsageError("--name is also a module's name: 1 to 64 letters, digits or '_', starting with a letter")
    if entries:
        files, checks = skeletons.for_entries(folder, entries, name)
    else:
        name = name or "rms_norm"
        files = {f"refs/{name}.py": _REFERENCE, f"kernels/{name}.py": _SUBMISSION}
        files, checks = files | {"kernelgate.toml": _CHECK.format(name=name)}, ""
    if present := [str(folder / path) for path in files if os.path.lexists(folder / path)]:
        raise UsageError(f"nothing was written, because these exist: {', '.join(present)}")
    for path, text in (files | ({"kernelgate.toml": checks} if checks else {})).items():
        try:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with (folder / path).open("a", encoding="utf-8") as file:
                verb = "added to" if file.tell() else "wrote"
                file.write("\n\n" * bool(file.tell()) + text)
        except OSError as error:
            raise UsageError(f"cannot write {folder / path}: {error.strerror}") from None
        print(f"{verb} {folder / path}")
    first = "Fill in the lines marked TODO, then run" if entries else "Run"
    print(f"{first} `kernelgate check` beside kernelgate.toml.")
