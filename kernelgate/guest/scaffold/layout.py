"""Indentation, comments and line breaks."""

import textwrap
from collections.abc import Iterable

from kernelgate.guest.scaffold.statements import Statement

WIDTH = 120


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def paragraphs(statements: list[Statement]) -> list[str]:
    lines: list[str] = []
    comment = None
    for statement in statements:
        if statement.comment != comment:
            comment = statement.comment
            lines += [""] * bool(lines) + ([f"# {comment}"] if comment else [])
        lines.append(statement.code)
    return lines


def wrapped(line: str) -> list[str]:
    """A long line is broken after commas inside brackets, where Python needs no mark."""
    if len(line) <= WIDTH:
        return [line]
    code = line.lstrip()
    margin = line[: len(line) - len(code)]
    if code.startswith("#"):
        return textwrap.wrap(line, WIDTH, subsequent_indent=f"{margin}#     ", break_long_words=False)
    if "'" in code or '"' in code:
        return [line]
    targets, equals, value = code.partition(" = ")
    if equals and len(margin + targets) > WIDTH // 2:
        code = f"({targets}) = {value}"
    elif targets == "ctx.numbers":
        code = f"{targets} = ({value})"
    elif code.startswith("return ") and not code.endswith(")"):
        code = f"return ({code.removeprefix('return ')})"
    lines, depth = [margin], 0
    for piece in code.split(", "):
        if lines[-1] == margin:
            lines[-1] += piece
        elif depth and len(lines[-1]) + len(piece) + 3 > WIDTH:
            lines[-1:] = [f"{lines[-1]},", f"{margin}        {piece}"]
        else:
            lines[-1] += f", {piece}"
        depth += sum(map(piece.count, "([{")) - sum(map(piece.count, ")]}"))
    return lines
