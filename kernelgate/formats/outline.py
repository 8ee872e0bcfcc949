"""What a reference's text says of its domain, and a first submission made from it. Nothing is run."""

import ast
import functools
import re
from dataclasses import dataclass, field

from kernelgate.formats.catalog import KERNELBENCH, OURS, PATH_SETTINGS, RULE_SETTINGS, ProblemFormat, recognise
from kernelgate.formats.source import parse, source_text

MOST_BYTES = 256 * 1024
_MOST_SHOWN_CHARS = 300
_SETTINGS = (*RULE_SETTINGS, *PATH_SETTINGS)
_HEADER = '"""A submission for {title}. It starts as the reference\'s own code: make `{entry}` faster."""\n\n'


@dataclass(frozen=True)
class Outline:
    domain: list[tuple[str, str]] = field(default_factory=list)
    benchmarks: list[str] = field(default_factory=list)
    settings: list[tuple[str, str]] = field(default_factory=list)
    starter: str | None = None
    tests: list[str] = field(default_factory=list)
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
        values = {
            name: statement.value
            for statement in statements
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value
            for name in _bound(statement)
        }
        defined = {name for statement in statements for name in _bound(statement)}
        form = form or recognise({}, defined)
        sizes = _sizes(statements) if form is KERNELBENCH else []
        return Outline(
            format=form.title or None,
            entry=form.entry,
            domain=_domain(values["DOMAIN"]) if "DOMAIN" in values else sizes,
            benchmarks=_benchmarks(values["BENCHMARKS"]) if "BENCHMARKS" in values else [],
            settings=[(name, _shown(values[name])) for name in _SETTINGS if name in values],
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


def _shown(node: ast.expr) -> str:
    match node:
        case ast.Constant(value=str(text)):
            pass
        case ast.Call(func=ast.Name(id="range"), args=[ast.Constant(value=int(low)), ast.Constant(value=int(high))]):
            text = f"{low} to {high - 1}"
        case ast.List(elts=items) | ast.Tuple(elts=items):
            text = ", ".join(map(_shown, items))
        case ast.Attribute(value=ast.Name(id="torch"), attr=text):
            pass
        case _:
            text = ast.unparse(node)
    text = text.encode(errors="replace").decode()
    return text[:_MOST_SHOWN_CHARS] + "…" if text[_MOST_SHOWN_CHARS:] else text


def _pairs(node: ast.expr) -> list[tuple[str, str]]:
    match node:
        case ast.Dict(keys=keys, values=values):
            return [(_shown(key) if key else "…", _shown(value)) for key, value in zip(keys, values, strict=True)]
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return [(keyword.arg or "…", _shown(keyword.value)) for keyword in keywords]
    return []


def _domain(node: ast.expr) -> list[tuple[str, str]]:
    return _pairs(node) or [("DOMAIN", _shown(node))]


def _sizes(statements: list[ast.stmt]) -> list[tuple[str, str]]:
    """KernelBench's globals, as in `height = width = 64` and `rows, cols = 3, 4`."""
    assigned = [each for each in statements if isinstance(each, ast.Assign) and not _bound(each) & set(_SETTINGS)]
    return [(", ".join(map(_shown, each.targets)), _shown(each.value)) for each in assigned]


def _benchmarks(node: ast.expr) -> list[str]:
    points = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
    return [" ".join(f"{key}={value}" for key, value in _pairs(point)) or _shown(point) for point in points]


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
