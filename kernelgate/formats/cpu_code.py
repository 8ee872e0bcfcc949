"""Telling code that is meant for a CPU. It would refuse a GPU, or leave its real path unchecked on one."""

import ast
import contextlib
import re
from pathlib import Path

_FOR_A_CPU = re.compile(
    rb"""cpp_extension
    | assert\ +[\w.]+(\.is_cpu|\ ==\ (torch\.device\()?["']cpu)
    | if\ +(not\ [\w.]+\.is_cpu|[\w.]+\ !=\ (torch\.device\()?["']cpu["']\)?):\s+raise""",
    re.VERBOSE,
)
_GPU_WORD = re.compile(r"triton(\.\w+)*|cuda(:\d*)?|is_cuda|cuda_sources|.*\.cu")


def is_for_a_cpu(root: Path) -> bool:
    """It builds C++ or insists on a CPU, and nowhere names a GPU."""
    files = [path.read_bytes() for path in root.rglob("*.py") if path.is_file()]
    return any(map(_FOR_A_CPU.search, files)) and not any(map(_names_a_gpu, files))


def _names_a_gpu(code: bytes) -> bool:
    with contextlib.suppress(SyntaxError, ValueError):  # of a file that may never be imported
        fields = ("id", "attr", "name", "module", "arg", "value")
        words = (getattr(node, field, None) for node in ast.walk(ast.parse(code)) for field in fields)
        return any(isinstance(word, str) and _GPU_WORD.fullmatch(word) for word in words)
    return False
