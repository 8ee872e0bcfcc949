"""What can go wrong in a sandbox, and whose fault it is."""

import traceback
from pathlib import Path
from typing import Literal

from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.settings import LIBRARY
from kernelgate.model.text import Text
from kernelgate.protocol.message import Message

MAX_ERROR_CHARS = 1_500

FaultKind = FindingKind | Reason  # of whoever wrote the code, or of nobody
LIMITS = (FindingKind.TIMEOUT, FindingKind.OVER_LIMIT)
Activity = Literal["interpreting", "compiling"]  # slow, and not the submission's fault


class Fault(Message):
    kind: FaultKind
    message: Text
    file: Text | None = None
    line: int | None = None
    ended_process: bool = False  # the message then says how, and lacks a subject

    @property
    def is_a_limit(self) -> bool:
        return self.kind in LIMITS

    @property
    def sentence(self) -> str:
        return f"its process {self}" if self.ended_process else str(self)

    def __str__(self) -> str:
        return f"{self.message} ({self.file.removeprefix(f'{LIBRARY}/')}:{self.line})" if self.file else self.message


class FaultError(Exception):
    def __init__(self, kind: FaultKind, message: str, file: str | None = None, line: int | None = None) -> None:
        self.fault = Fault(kind=kind, message=message, file=file, line=line)
        super().__init__(str(self.fault))

    @classmethod
    def of(cls, fault: Fault) -> "FaultError":
        error = cls(fault.kind, fault.message, fault.file, fault.line)
        error.fault = fault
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
