"""What can go wrong in a sandbox, and whose fault it is."""

import traceback
from pathlib import Path
from typing import Literal

from kernelgate.model.report import Text
from kernelgate.protocol.message import Message

MAX_ERROR_CHARS = 1_500

ProblemKind = Literal[
    # The fault of whoever wrote the code.
    "syntax_error", "no_entry_point", "bad_setting", "raised", "bad_output", "not_differentiable",
    "crashed", "timeout", "over_limit", "out_of_bounds", "race", "bad_launch", "compile_error",
    # Nobody's fault.
    "missing_package", "needs_gpu", "interpreter_gap", "compiler_crash", "too_large", "skipped", "not_capturable",
    # Ours.
    "internal",
]  # fmt: skip
Activity = Literal["interpreting", "compiling"]  # slow, and not the submission's fault


class Problem(Message):
    kind: ProblemKind
    message: Text
    file: Text | None = None
    line: int | None = None
    ended_process: bool = False  # the message then says how, and lacks a subject

    def __str__(self) -> str:
        return f"{self.message} ({self.file}:{self.line})" if self.file else self.message


class ProblemError(Exception):
    def __init__(self, kind: ProblemKind, message: str, file: str | None = None, line: int | None = None) -> None:
        self.problem = Problem(kind=kind, message=message, file=file, line=line)
        super().__init__(str(self.problem))

    @classmethod
    def of(cls, problem: Problem) -> "ProblemError":
        error = cls(problem.kind, problem.message, problem.file, problem.line)
        error.problem = problem
        return error


def source_line(error: BaseException, root: Path) -> tuple[str | None, int | None]:
    """The innermost line of uploaded code on the way to the error."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno or 1))
    for file, line in reversed(places):
        if Path(file).is_relative_to(root):
            return str(Path(file).relative_to(root)), line
    return None, None
