"""The file that holds a derivation's answer."""

import itertools
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from kernelgate.model.errors import KernelgateError, UsageError


class AnswerFile:
    """At every moment the file is whole, and nothing that someone else put in it is lost."""

    def __init__(self, path: Path, reference: str, say: Callable[[str], None]) -> None:
        self.name, self._say = str(path), say
        self._path = Path(os.path.realpath(path))  # a link stays a link
        self._written: bytes | None = None
        if self._path.is_relative_to(os.path.realpath(reference)):
            raise UsageError(f"writing {path} would change the reference; choose another --output")
        try:
            if self._path.exists() and not self._path.is_file():
                raise UsageError(f"{path} is not a regular file; choose another --output")
            tempfile.TemporaryFile(dir=self._path.parent).close()
            self.found = self._read()
        except OSError as error:
            raise UsageError(f"cannot use {path}: {error.strerror}") from None

    def write(self, code: bytes) -> None:
        draft = self._path.with_name(f".kernelgate-{secrets.token_hex(8)}")
        try:
            with draft.open("xb") as file:
                file.write(code)
                file.flush()
                os.fsync(file.fileno())
            if (present := self._read()) is not None:
                shutil.copymode(self._path, draft)
                if present != self._written:
                    self._back_up()
            draft.replace(self._path)
        except OSError as error:
            raise KernelgateError(f"cannot write {self.name}: {error.strerror}") from None
        finally:
            draft.unlink(missing_ok=True)
        self._written = code

    def _read(self) -> bytes | None:
        return self._path.read_bytes() if self._path.exists() else None

    def _back_up(self) -> None:
        names = (self._path.with_name(f"{self._path.name}.~{number}~") for number in itertools.count(1))
        backup = next(name for name in names if not os.path.lexists(name))
        shutil.copy2(self._path, backup)
        self._say(f"the earlier {self.name} is now {backup.name}")
