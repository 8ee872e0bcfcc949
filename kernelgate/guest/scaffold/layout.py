"""Indentation, comments and line breaks."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

WIDTH = 120
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|, |[()\[\]{}]""")


@dataclass(frozen=True)
class Statement:
    code: str
    comment: str | None = None


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def paragraphs(statements: list[Statement]) -> list[str]:
    lines: list[str] = []
    comment = None
    for statement in statements:
        if statement.comment != comment:
            comment = statement.comment
            lines += [""] * bool(lines) + ([f"# {comment}"] if comment else [])
        lines += statement.code.split("\n")
    return lines


def wrapped(line: str) -> list[str]:
    """A long line is broken after commas inside brackets, where Python needs no mark."""
    if len(line) <= WIDTH:
        return [line]
    code = line.lstrip()
    margin = line[: len(line) - len(code)]
    if code.startswith("#"):
        return textwrap.wrap(line, WIDTH, subsequent_indent=f"{margin}#     ", break_long_words=False)
    targets, equals, value = code.partition(" = ")
    if equals and "," in targets and len(margin + targets) > WIDTH // 2:
        code = f"({targets}) = {value}"
    elif targets == "ctx.numbers":
        code = f"{targets} = ({value})"
    elif code.startswith("return ") and not code.endswith(")"):
        code = f"return ({code.removeprefix('return ')})"
    depth, breaks = 0, {}  # how deep in brackets each place is
    for found in _TOKEN.finditer(code):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if depth and found[0] == ", ":
            breaks[found.end()] = depth
    lines, start, indent = [], 0, margin
    while len(indent) + len(code) - start > WIDTH and (later := [at for at in breaks if at > start]):
        fitting = [at for at in later if len(indent) + at - start <= WIDTH + 1] or later[:1]
        end = min(fitting, key=lambda at: (at - start < WIDTH // 3, breaks[at], -at))
        lines.append(indent + code[start:end].rstrip())
        start, indent = end, margin + 8 * " "
    return [*lines, indent + code[start:]]
