"""Which instructions of uploaded code a call runs. A graph stands for the code only if tracing left its path alone."""

import contextlib
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from kernelgate.protocol.replies import Instruction

_Step = tuple[CodeType, int, int, bool]


class Paths:
    def __init__(self, root: Path) -> None:
        self._prefix = f"{root}/"
        self._told: set[_Step] = set()
        self._run: set[_Step] = set()
        self._in_fusion = False

    @contextlib.contextmanager
    def following(self, on_error: Callable[[BaseException], None] = lambda _: None) -> Iterator[None]:
        self._run = run = set()

        def in_frame(frame: FrameType, event: str, argument: Any) -> Any:
            if event == "exception":
                on_error(argument[1])
            run.add((frame.f_code, frame.f_lasti, frame.f_lineno or 0, self._in_fusion))
            return in_frame

        def on_call(frame: FrameType, event: str, argument: Any) -> Any:
            if not frame.f_code.co_filename.startswith(self._prefix):
                return None
            frame.f_trace_opcodes = True  # one line can hold both arms of a branch
            return in_frame

        before = sys.gettrace()
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(before)

    def of_fusion(self, body: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or self._in_fusion:
                return body(*args, **kwargs)
            self._in_fusion = True
            try:
                return body(*args, **kwargs)
            finally:
                self._in_fusion = False

        return call

    def news(self) -> list[Instruction]:
        """What the last call ran, and no earlier one that was asked about."""
        fresh, self._told = self._run - self._told, self._told | self._run
        return sorted(
            Instruction(code.co_filename.removeprefix(self._prefix), line, _identity(code), offset, in_fusion)
            for code, offset, line, in_fusion in fresh
        )


def _identity(code: CodeType) -> int:
    return code.co_firstlineno << 32 | zlib.crc32(code.co_code)
