"""`--set` and `--reduce-sizes`. They travel as a file in the reference's tree, so they are part of its version."""

import ast
from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from kernelgate.formats.peers import documents
from kernelgate.model.errors import BadFileError, UsageError

SIZING_FILE = "kernelgate.json"


Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=100)]
Value = Annotated[str, StringConstraints(max_length=1000)]


class Sizing(BaseModel):
    model_config = ConfigDict(extra="forbid")

    set: dict[Name, Value] = Field({}, max_length=100)  # Python literals, as text: JSON has no tuples
    reduce_sizes: bool = False

    @classmethod
    def of(cls, values: Mapping[str, object] | None, reduce_sizes: bool) -> "Sizing":
        texts = {name: repr(value) for name, value in sorted((values or {}).items())}
        for name, text in texts.items():
            if literal(text) == text:
                raise UsageError(f"set: {name} must be a number, a string, or a tuple, list or dict of them")
        try:
            return documents.checked(cls, {"set": texts, "reduce_sizes": reduce_sizes}, "the sizes")
        except BadFileError as error:
            raise UsageError(str(error)) from None

    @classmethod
    def read(cls, data: bytes | None) -> "Sizing":
        return cls() if data is None else documents.checked(cls, documents.read_json(data, SIZING_FILE), SIZING_FILE)

    @property
    def values(self) -> dict[str, object]:
        return {name: literal(text) for name, text in self.set.items()}

    @property
    def flags(self) -> list[str]:
        pairs = [part for name, text in self.set.items() for part in ("--set", f"{name}={text}")]
        return [*pairs, "--reduce-sizes"] if self.reduce_sizes else pairs


def literal(text: str) -> object:
    """What is no Python literal is a string, so that `--set PRECISION=tf32` needs no quotes."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def parse_assignments(texts: Iterable[str] | None) -> dict[str, object]:
    values = {}
    for text in texts or []:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (equals and value and name.isidentifier()):
            raise UsageError(f"--set takes NAME=VALUE, not {text!r}")
        values[name] = literal(value)
    return values


def assigned_names(statement: ast.stmt) -> list[str]:
    is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign) and statement.value is not None
    targets = getattr(statement, "targets", [getattr(statement, "target", statement)]) if is_assignment else []
    parts = [part for target in targets for part in ast.walk(target)]
    return [part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)]
