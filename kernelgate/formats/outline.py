"""A reference's format, and a first submission made from its text. Nothing is run."""

import ast
import functools
import re
from dataclasses import dataclass, field

from kernelgate.formats.catalog import OURS, ProblemFormat, recognise
from kernelgate.formats.source import parse, source_text

MOST_BYTES = 256 * 1024
_HEADER = '"""A submission for {title}. It starts as the reference\'s own code: make `{entry}` faster."""\n\n'


@dataclass(frozen=True)
class Outline:
    domain: list[tuple[str, str]] = field(default_factory=list)  # these three come from a peer's YAML and JSON
    settings: list[tuple[str, str]] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)
    starter: str | None = None
    format: str | None = None  # a peer's name
    entry: str = "kernel"


@functools.lru_cache(maxsize=32)
def outline(title: str, source: bytes, form: ProblemFormat | None = None) -> Outline:
    """Empty for a file that is too long, or that does not parse. Ours and KernelBench's are told from the text."""
    if len(source) > MOST_BYTES:
        return Outline()
    try:
        code = source_text(source)
        statements = parse(code).body
        defined = {name for statement in statements for name in _bound(statement)}
        form = form or recognise({}, defined)
        return Outline(
            format=form.title or None,
            entry=form.entry,
            starter=_starter(title, code, statements, form)
            if form.function in defined and form.entry not in defined - {form.function}
            else None,
        )
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # the parser's own stack overflows as MemoryError
        return Outline()


def _bound(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
            return {name}
        case ast.Assign(targets=[ast.Name(id=name)]):
            return {name}
    return set()


def _mentioned(statements: list[ast.stmt]) -> set[str]:
    return {node.id for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)}


def _starter(title: str, code: str, statements: list[ast.stmt], form: ProblemFormat) -> str:
    """The reference without what only the verifier reads, under the name that a submission needs."""
    function, entry, unwanted = form.function, form.entry, form.harness
    while needed := unwanted & _mentioned(kept := [each for each in statements if not _bound(each) & unwanted]):
        unwanted = unwanted - needed
    if isinstance(first := kept[0], ast.Expr) and isinstance(first.value, ast.Constant):
        kept = kept[1:]  # the docstring
    lines = code.split("\n")
    is_used_by_name = function in _mentioned(kept) and form is OURS
    if form is not OURS:  # also in `super(Model, self)`
        lines = [re.sub(rf"(?<![\w.]){function}\b", entry, line) for line in lines]
    elif not is_used_by_name:
        for statement in (each for each in kept if _bound(each) == {function}):
            lines[statement.lineno - 1] = lines[statement.lineno - 1].replace(function, entry, 1)
    dropped = _line_numbers(statements) - _line_numbers(kept)
    body = "\n".join(line for number, line in enumerate(lines, 1) if number not in dropped).strip()
    ending = f"\n\n\n{entry} = {function}\n" if is_used_by_name else "\n"
    header = _HEADER.format(title=title, entry=entry)
    return header + re.sub(r"(?<!\n)\n{4,}(?=def |class |@)", "\n\n\n", body) + ending


def _line_numbers(statements: list[ast.stmt]) -> set[int]:
    numbers: set[int] = set()
    for statement in statements:
        first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", [])])
        numbers.update(range(first, (statement.end_lineno or first) + 1))
    return numbers
