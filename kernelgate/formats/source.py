"""A reference or a submission as a tree of files, however it arrived."""

import ast
import codecs
import contextlib
import hashlib
import os
import re
import threading
import unicodedata
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path

from kernelgate.formats import archives
from kernelgate.formats.peers import documents, gathering
from kernelgate.formats.peers.gathering import REFERENCE_FILE
from kernelgate.formats.sizing import SIZING_FILE, Sizing
from kernelgate.model.errors import BadFileError, UsageError
from kernelgate.model.settings import LIBRARY

__all__ = ["LIBRARY", "MAX_NAME_CHARS", "REFERENCE_FILE", "PathLike", "Source", "parse", "source_text"]

PathLike = str | os.PathLike[str]

MAX_NAME_CHARS = 200
_SLOW_CODING = re.compile(rb"(?i)(.*\n)?[ \t\f]*#.*coding[:=][ \t._-]*(punycode|idna)")  # quadratic to decode
_parsing = threading.Lock()  # neither the warning filters nor Python 3.11's parser can be shared by threads
_ARCHIVE_ENDINGS = (".zip", ".tar", ".gz", ".tgz")


@dataclass(frozen=True)
class Source:
    name: str  # for people: the path or the uploaded file's name
    files: dict[str, bytes]

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> "Source":
        name = os.fspath(path)
        try:
            if Path(name).is_dir():
                return cls._checked(name, _read_folder(Path(name)))
            with _naming(name):
                gathered = gathering.from_disk(Path(name))
            if gathered is not None:
                return cls._checked(name, gathered)
            with Path(name).open("rb") as file:
                data = file.read(archives.MAX_UNPACKED_BYTES + 1)
        except OSError as error:
            raise UsageError(f"cannot read {error.filename or name}: {error.strerror}") from None
        return cls.from_bytes(name, data)

    @classmethod
    def of_reference(
        cls, path: str | os.PathLike[str], values: Mapping[str, object] | None = None, reduce_sizes: bool = False
    ) -> "Source":
        """A reference or a peer's problem, whose files may lie outside its folder, with `--set` and its like."""
        name = os.fspath(path)
        try:
            with _naming(name):
                gathered = gathering.from_disk(Path(name))
        except OSError as error:
            raise UsageError(f"cannot read {error.filename or name}: {error.strerror}") from None
        source = (cls.from_path(path) if gathered is None else cls._checked(name, gathered)).as_reference()
        return source.sized(values, reduce_sizes)

    @classmethod
    def from_bytes(cls, name: str, data: bytes) -> "Source":
        with _naming(name):
            archives.check_size(1, len(data))
            if archives.is_archive(data) or (bool(data) and name.endswith(_ARCHIVE_ENDINGS)):
                files = archives.unpack(data)
            elif not name.endswith(".json"):
                files = {_module_file(name): data}
            elif kind := documents.kind_of(documents.read_json(data, "it")):
                files = {f"{kind}.json": data}
            else:
                raise BadFileError("it is neither a definition nor a solution")
        return cls._checked(name, files)

    @classmethod
    def _checked(cls, name: str, files: dict[str, bytes]) -> "Source":
        modules = {path: _clean(data) for path, data in files.items() if path.endswith(".py")}
        if not modules:
            with _naming(name):
                if gathering.problem_in(files):
                    return cls(name, files)
                if solution := gathering.solution_in(files):
                    return cls(name, solution)
            raise BadFileError(f"{name} holds no Python file")
        if not any(data.strip() for data in modules.values()):
            raise BadFileError(f"{name} is empty")
        for path, data in modules.items():
            culprit = name if len(files) == 1 else f"{path} in {name}"
            if _SLOW_CODING.match(data):
                raise BadFileError(f"{culprit} names an encoding of host names in its coding line; save it as UTF-8")
            if b"\0" in data:
                raise BadFileError(f"{culprit} is a binary file, not Python source or a .zip or .tar.gz archive")
        return cls(name, files | modules)

    def as_reference(self) -> "Source":
        """The same code with `reference.py` at the top, so that names of files and folders do not make a version."""
        with _naming(self.name):
            problem = gathering.problem_in(self.files)
            Sizing.read(self.files.get(SIZING_FILE))
        files = {path: data for path, data in self.files.items() if path != SIZING_FILE}
        sizing = {path: data for path, data in self.files.items() if path == SIZING_FILE}
        if problem is not None:
            return self._checked(self.name, problem | sizing)
        if len(files) == 1 and not next(iter(files)).endswith(".json"):
            return Source(self.name, {REFERENCE_FILE: next(iter(files.values()))} | sizing)
        if len(files) > 1 and len({path.partition("/")[0] for path in files}) == 1:
            files = {path.partition("/")[2]: data for path, data in files.items()}
        if REFERENCE_FILE not in files:
            raise BadFileError(f"{self.name} has no {REFERENCE_FILE} at its top")
        return Source(self.name, files | sizing)

    def as_submission(self) -> "Source":
        """A peer's solution, which holds its files inside one, is taken apart."""
        with _naming(self.name):
            files = gathering.solution_in(self.files)
        return self if files is None else Source(self.name, files)

    def sized(self, values: Mapping[str, object] | None, reduce_sizes: bool) -> "Source":
        if (sizing := Sizing.of(values, reduce_sizes)) == Sizing():
            return self
        return Source(self.name, self.files | {SIZING_FILE: sizing.model_dump_json(indent=2).encode()})

    def at_sizes(self, literals: dict[str, str], *, reduce: bool = False) -> "Source":
        """The same problem with these sizes set. `reduce` is for the others."""
        sizing = Sizing(set=self.sizing.set | literals, reduce_sizes=reduce)
        return Source(self.name, self.files | {SIZING_FILE: sizing.model_dump_json().encode()})

    def text(self, path: str) -> str:
        return source_text(self.files[path]) if path.endswith(".py") else self.files[path].decode(errors="replace")

    @property
    def sizing(self) -> Sizing:
        return Sizing.read(self.files.get(SIZING_FILE))

    @cached_property
    def digest(self) -> str:
        whole = hashlib.sha256()
        for path, data in sorted(self.files.items()):
            whole.update(path.encode() + b"\0" + hashlib.sha256(data).digest())
        return whole.hexdigest()

    def write_to(self, folder: Path) -> None:
        for path, data in self.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)


def parse(code: str | bytes) -> ast.Module:
    """For reading code in a process that must not run it."""
    with _parsing, warnings.catch_warnings(action="ignore"):
        return ast.parse(code)


def source_text(data: bytes) -> str:
    """As Python reads it, by its coding line. A file that Python would refuse must still be shown to its author."""
    try:
        return decode_source(data)
    except (SyntaxError, ValueError, LookupError):
        return data.decode(errors="replace")


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except BadFileError as error:
        raise BadFileError(f"{name} cannot be used: {error}") from None


def _module_file(name: str) -> str:
    stem = re.split(r"[/\\]", name)[-1].removesuffix(".py")
    stem = "".join(char if char.isprintable() else "_" for char in stem).lstrip("._")
    return (stem.encode()[: archives.MAX_PATH_BYTES - 3].decode(errors="ignore") or "submission") + ".py"


def _clean(data: bytes) -> bytes:
    """Undo what editors add. A coding line stays valid, because only UTF-16 is converted."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _read_folder(root: Path) -> dict[str, bytes]:
    # A package keeps its own name, which its imports use.
    prefix = Path(root.resolve().name) if (root / "__init__.py").exists() else Path()
    files: dict[str, bytes] = {}
    size = 0
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if not archives.is_litter(name)]
        for path in (Path(folder, name) for name in names if not archives.is_litter(name)):
            if not path.is_file():
                continue
            size += path.stat().st_size
            try:
                archives.check_size(len(files) + 1, size)
            except BadFileError as error:
                raise BadFileError(f"{root} cannot be used: {error}") from None
            files[unicodedata.normalize("NFC", (prefix / path.relative_to(root)).as_posix())] = path.read_bytes()
    return files
