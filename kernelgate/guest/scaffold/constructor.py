"""The part of a module reference's source that builds its state, which the printed file repeats."""

import ast
from pathlib import Path

from kernelgate.formats.source import REFERENCE_FILE, source_text
from kernelgate.guest.scaffold.program import Line, Refusal


def constructor_source(root: Path) -> list[ast.stmt]:
    """The top-level statements that `reference` needs once its classes have lost their `forward`."""
    statements = ast.parse(source_text((root / REFERENCE_FILE).read_bytes())).body
    for statement in statements:
        if isinstance(statement, ast.ClassDef):
            kept = [member for member in statement.body if getattr(member, "name", None) != "forward"]
            statement.body = kept or [ast.Pass()]
    needed, chosen = {"reference"}, set[ast.stmt]()
    while new := [one for one in statements if one not in chosen and (needed | {"*"}) & defined_by(one)]:
        chosen.update(new)
        needed |= {node.id for one in new for node in ast.walk(one) if isinstance(node, ast.Name)}
    for statement in chosen:
        _require_installed_imports(statement, root)
    return [one for one in statements if one in chosen or getattr(one, "module", None) == "__future__"]


def defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    nodes = list(ast.walk(statement))
    imported = {(node.asname or node.name).partition(".")[0] for node in nodes if isinstance(node, ast.alias)}
    return imported | {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _require_installed_imports(statement: ast.stmt, root: Path) -> None:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for module in [node.module or ""] if isinstance(node, ast.ImportFrom) else [one.name for one in node.names]:
                top = module.partition(".")[0]
                if (root / top).is_dir() or (root / f"{top}.py").exists():
                    message = f"its constructor needs {module}, another of its files, and a scaffold is one file"
                    raise Refusal(message, Line(REFERENCE_FILE, node.lineno, ""))
