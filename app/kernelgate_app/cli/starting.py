"""The command that gives a repository its first check."""

import keyword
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
    folder: Annotated[Path, typer.Argument(help="The top of the repository.")] = Path(),
    name: Annotated[str, typer.Option(help="For the check and its two files.")] = "rms_norm",
) -> None:
    """Write a starter reference, submission and kernelgate.toml. Nothing is overwritten."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name) or keyword.iskeyword(name):
        raise UsageError("--name is also a module's name: 1 to 64 letters, digits or '_', starting with a letter")
    files = {
        folder / "refs" / f"{name}.py": _REFERENCE,
        folder / "kernels" / f"{name}.py": _SUBMISSION,
        folder / "kernelgate.toml": _CHECK.format(name=name),
    }
    if present := [str(path) for path in files if path.exists() or path.is_symlink()]:
        raise UsageError(f"nothing was written, because these exist: {', '.join(present)}")
    for path, text in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
        print(f"wrote {path}")
    print("Run `kernelgate check` beside kernelgate.toml.")
