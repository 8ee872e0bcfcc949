"""Files that are not Python, as people send them by mistake."""

import re
from pathlib import Path

_SIGNS = {
    rb"\A\s*\{.*\"nbformat\"\s*:\s*\d": "it is a Jupyter notebook; export its code as a Python file",
    rb"(?m)^\s*```": "it has a Markdown fence (```); send only the code between the fences",
    rb"(?m)^\s*[!%]+\w": "it has a notebook's command, such as `!pip`; delete the lines that start with ! or %",
    rb"(?m)^\s*(#include\s*[<\"]|__global__\s)": (
        "it is CUDA or C++, which needs a Python entry point; build it with torch.utils.cpp_extension.load_inline, "
        "and define `kernel`"
    ),
    rb"(?i)\A([^\n]*\n)?#[^\n]*coding[:=]\s*utf.?(16|32)": (
        "its coding line names UTF-16 or UTF-32, which Python cannot read; save it as UTF-8"
    ),
}
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_POINTER_BYTES = 1024


def what_it_is(code: bytes) -> str | None:
    """For a file that does not parse, or that is one JSON object."""
    return next((words for sign, words in _SIGNS.items() if re.search(sign, code, re.DOTALL)), None)


def lfs_pointer(root: Path) -> str | None:
    """A file that the code names, and that holds only Git LFS's note of where its content is."""
    files = [path for path in root.rglob("*") if path.is_file()]
    small = (path for path in files if path.stat().st_size < _POINTER_BYTES)
    for pointer in (path for path in small if path.read_bytes().startswith(_LFS_POINTER)):
        named = pointer.stem.encode(errors="replace")
        if pointer.suffix == ".py" or any(
            named in path.read_bytes() for path in files if path.suffix in (".py", ".jsonl")
        ):
            return str(pointer.relative_to(root))
    return None
