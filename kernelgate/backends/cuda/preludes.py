"""The header that goes before each source of an extension, so that it sees a card, and compiles sooner.

Most code uses a few of torch's thousands of operators. A lean build declares only those that it names, and takes a
third of the time. If it does not compile, the build with all of torch's headers decides.
"""

import re
from pathlib import Path

INCLUDE = Path(__file__).with_name("include")
UMBRELLAS = ("torch/extension.h", "torch/types.h", "torch/torch.h", "torch/all.h", "torch/python.h", "ATen/ATen.h")
REPLACED = (
    *(f"ATen/cuda/{name}.h" for name in ("CUDAContext", "CUDAContextLight", "Exceptions")),
    *(f"c10/cuda/CUDA{name}.h" for name in ("Stream", "Guard", "Exception", "Functions")),
)
_INCLUDED = re.compile(r'#\s*include\s*[<"]((?:torch|ATen|c10|pybind11)/[^>"]+)')
_USES_TORCH = re.compile(r"\b(?:torch|at|c10)\s*::|\b(?:TORCH|AT|C10)_[A-Z]|namespace\s+(?:torch|at)\b")
_USES_PYTHON = re.compile(r"PYBIND11|\b(?:py|pybind11)::")
# `torch::` has factories of its own, which differ from ATen's in these.
_NEEDS_ALL = re.compile(r"requires_grad\s*\(\s*\w|torch::(?:tensor\b|nn::|autograd::)")


def may_be_lean(text: str) -> bool:
    return not _NEEDS_ALL.search(text)


def write_overlay(folder: Path, *, lean: bool) -> None:
    """Headers that hide torch's own."""
    for names, instead in ((REPLACED, "torch_cuda"), (UMBRELLAS * lean, "standard")):
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"#include <kernelgate/{instead}.h>\n")


def uses_python(text: str) -> bool:
    return bool(_USES_PYTHON.search(text))


def prelude(text: str, torch_folders: list[str], *, lean: bool) -> str:
    """`text` is a source with the headers of its own. All of torch's headers must come before card.h."""

    def exists(name: str) -> bool:
        return any(Path(folder, name).is_file() for folder in torch_folders)

    named = list(dict.fromkeys(_INCLUDED.findall(text)))
    if not named or (lean and set(named) <= set(UMBRELLAS) and not _USES_TORCH.search(text) and not uses_python(text)):
        return ""
    headers = ["kernelgate/bindings.h" if uses_python(text) else "kernelgate/tensors.h"]
    if lean:
        operators = (f"ATen/ops/{name}.h" for name in re.findall(r"\b(?:torch|at)::(\w+?)(?:_out)?\s*\(", text))
        headers += ["kernelgate/lean.h", *filter(exists, operators)]
        headers += ["torch/library.h"] * ("TORCH_LIBRARY" in text)
    headers += [name for name in named if name in REPLACED or exists(name)]
    return "".join(f"#include <{name}>\n" for name in dict.fromkeys([*headers, "kernelgate/card.h"]))
