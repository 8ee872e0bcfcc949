"""Watching the reference's Python run: which statement is current, and what it calls its tensors."""

import ast
import contextlib
import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from kernelgate.backends import origins
from kernelgate.formats.source import source_text
from kernelgate.guest.scaffold.program import Line

MOST_QUOTED_CHARS = 96


class LineWatch:
    def __init__(self, root: Path, on_name: Callable[[torch.Tensor, str], None]) -> None:
        self._root, self._on_name = f"{root}/", on_name

    def current(self, calls: int = sys.maxsize) -> Line | None:
        """It looks past so many calls of modules that are followed."""
        frame: FrameType | None = sys._getframe()
        while frame is not None and not self._is_followed(frame.f_code):
            if frame.f_code.co_name == "call_module" and (calls := calls - 1) < 0:
                return None
            frame = frame.f_back
        return None if frame is None else self._line(frame.f_code.co_filename, frame.f_lineno)

    def raising(self, error: BaseException) -> Line | None:
        places = [(frame.f_code, at) for frame, at in traceback.walk_tb(error.__traceback__)]
        return next((self._line(code.co_filename, at) for code, at in places[::-1] if self._is_followed(code)), None)

    def _line(self, file: str, at: int) -> Line:
        number, text = _statements(file).get(at, (at, ""))
        return Line(origins.library_file(file) or file.removeprefix(self._root), number, text)

    def _is_followed(self, code: CodeType) -> bool:
        """A library's wrappers, which take anything, are no part of a model."""
        file, wraps = code.co_filename, code.co_flags & inspect.CO_VARARGS and code.co_flags & inspect.CO_VARKEYWORDS
        return file.startswith(self._root) or (origins.library_file(file) is not None and not wraps)

    @contextlib.contextmanager
    def naming(self, on: bool = True) -> Iterator[None]:
        """Turn it off around long stretches of library code, which it slows down."""
        before = sys.gettrace()
        sys.settrace(self._on_call if on else None)
        try:
            yield
        finally:
            sys.settrace(before)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        # The variable of a comprehension or a lambda is no name for what passes through it.
        return self._on_line if self._is_followed(code) and code.co_name.isidentifier() else None

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        for name, value in frame.f_locals.items():
            if isinstance(value, torch.Tensor) and name != "_":
                self._on_name(value, name)
        return self._on_line


@functools.cache
def _statements(file: str) -> dict[int, tuple[int, str]]:
    """For each line, the first line and the text of the innermost statement around it."""
    source = source_text(Path(file).read_bytes())
    lines, found = source.split("\n"), dict[int, tuple[int, str]]()
    for node in ast.walk(ast.parse(source)):  # parents come first
        if isinstance(node, ast.stmt):
            is_one_line = hasattr(node, "body") or node.lineno == node.end_lineno
            text = lines[node.lineno - 1] if is_one_line else ast.unparse(node)
            quoted = "".join(char for char in " ".join(text.split()) if char.isprintable())
            quoted = quoted if len(quoted) <= MOST_QUOTED_CHARS else f"{quoted[: MOST_QUOTED_CHARS - 3]}..."
            found |= dict.fromkeys(range(node.lineno, (node.end_lineno or node.lineno) + 1), (node.lineno, quoted))
    return found
