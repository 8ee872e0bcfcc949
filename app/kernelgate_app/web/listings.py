"""Uploaded source as highlighted lines. Every piece of it is escaped here, and nowhere else marked as safe."""

import functools
import html
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from markupsafe import Markup, escape
from pygments.lexer import Lexer
from pygments.lexers.c_cpp import CppLexer
from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from kernelgate.formats.source import Source
from kernelgate.model.text import printable

MOST_FILES = 40
MOST_LINES = 5_000  # on one page, over all files
MOST_LINE_CHARS = 1_000
_MOST_HIGHLIGHTED_CHARS = 150_000  # on one page; the rest is shown plain
_CONTEXT_LINES = 2
_LEXERS: dict[str, type[Lexer]] = {".py": PythonLexer} | dict.fromkeys(
    (".c", ".cc", ".cpp", ".cu", ".cuh", ".h"), CppLexer
)
_CLASSES = (
    (String.Doc, "c"),
    (Comment, "c"),
    (Keyword, "k"),
    (Operator.Word, "k"),
    (String, "s"),
    (Number, "n"),
    (Name.Function, "f"),
    (Name.Class, "f"),
    (Name.Decorator, "f"),
    (Name.Builtin, "b"),
)


@dataclass(frozen=True)
class Listing:
    path: str
    anchor: str
    lines: tuple[Markup, ...]
    left_out: int  # lines beyond the limit

    def numbered(self) -> list[tuple[int, Markup]]:
        return list(enumerate(self.lines, 1))

    def around(self, *lines: int) -> list[tuple[int, Markup]]:
        shown = [line for line in lines if 1 <= line <= len(self.lines)]
        return [pair for pair in self.numbered() if any(abs(pair[0] - line) <= _CONTEXT_LINES for line in shown)]


@dataclass(frozen=True)
class Listings:
    files: dict[str, Listing]
    left_out: list[str]  # binary files, and those beyond the limits

    def find(self, path: str | None) -> Listing | None:
        """Reports name a file from the folder that was imported, which an archive may wrap in another."""
        endings = (listing for name, listing in self.files.items() if name.endswith(f"/{path}"))
        return self.files.get(path or "") or next(endings, None)


def listings(source: Source, anchor: str, first: Iterable[str] = ()) -> Listings:
    """The files named in `first` come first, so that the limits never hide them."""
    wanted = {PurePosixPath(path).name for path in first}
    paths = sorted(
        source.files, key=lambda path: (PurePosixPath(path).name not in wanted, not path.endswith(".py"), path)
    )
    files: dict[str, Listing] = {}
    lines_left, chars_left = MOST_LINES, _MOST_HIGHLIGHTED_CHARS
    for path in paths:
        if len(files) == MOST_FILES or lines_left == 0 or is_binary(source.files[path]):
            continue
        lines, left_out = plain_lines(source.text(path), lines_left)
        chars = sum(map(len, lines))
        marked = highlighted(path, lines) if chars <= chars_left else tuple(map(escape, lines))
        files[path] = Listing(path, f"{anchor}{len(files) or ''}", marked, left_out)
        lines_left, chars_left = lines_left - len(lines), max(0, chars_left - chars)
    return Listings(files, [path for path in paths if path not in files])


def is_binary(data: bytes) -> bool:
    return b"\0" in data


def plain_lines(code: str, most: int) -> tuple[tuple[str, ...], int]:
    """The first lines, without characters that reorder or hide text, and how many follow them."""
    lines = code.removesuffix("\n").split("\n", most)
    left_out = lines.pop().count("\n") + 1 if len(lines) > most else 0
    texts = (line[: 5 * MOST_LINE_CHARS].rstrip() for line in lines)
    cut = (text[:MOST_LINE_CHARS] + " …" if text[MOST_LINE_CHARS:] else text for text in texts)
    return tuple(str(printable(text)) for text in cut), left_out


@functools.lru_cache(maxsize=64)
def highlighted(path: str, lines: tuple[str, ...]) -> tuple[Markup, ...]:
    if (lexer := _LEXERS.get(PurePosixPath(path).suffix)) is None:
        return tuple(map(escape, lines))
    pieces = []
    for _, token, value in lexer().get_tokens_unprocessed("\n".join(lines) + "\n"):
        opening = _opening(token)
        parts = html.escape(value).split("\n")
        pieces.append("\n".join(f"{opening}{part}</span>" if opening and part else part for part in parts))
    return tuple(map(Markup, "".join(pieces).split("\n")[: len(lines)]))


@functools.cache
def _opening(token: tuple[str, ...]) -> str:
    return next((f'<span class="{name}">' for family, name in _CLASSES if token[: len(family)] == family), "")
