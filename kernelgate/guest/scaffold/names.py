"""Variable names that do not collide."""

import ast
import keyword
import re
from collections.abc import Iterable

# What the printed code itself refers to.
_RESERVED = {
    *("torch", "aten", "math", "ctx", "self", "fits", "matches", "has_rank", "matmul_like", "Explicit"),
    *("functools", "settings", "accumulate", "collected", "expect", "reversed", "sum", "grads", "layer", "layer_saved"),
    *("abs", "float", "int", "round", "min", "max", "len", "list", "tuple", "dict", "type", "getattr", "isinstance"),
    *keyword.kwlist,
}


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = _RESERVED | set(taken)

    def __contains__(self, name: str) -> bool:
        return name in self.taken

    def fresh(self, wanted: str) -> str:
        name, count = wanted, 1
        while name in self.taken:
            count += 1
            name = f"{wanted}_{count}"
        self.taken.add(name)
        return name


def identifier(path: str) -> str:
    """`self.layers[0].weight` becomes `layers_0_weight`."""
    words = [word for word in re.findall(r"\w+", path, re.ASCII) if word not in ("self", "getattr")]
    name = "_".join(words)
    return name if name.isidentifier() else f"item_{name}"


def names_in(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
