"""Spelling one operation as a Python expression that runs the same kernel."""

import ast
import math
from collections.abc import Callable
from typing import Any

import torch

from kernelgate.guest.scaffold.program import ACCUMULATE, EXPECT, Callee, Code, Operation, Part, Refusal

Spell = Callable[[Any], str]

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**", "mm": "@",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
    "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^",
}  # fmt: skip
_PREFIX = {"neg": "-", "bitwise_not": "~"}
_FUNCTIONS = {
    *("arange", "empty", "eye", "full", "linspace", "ones", "scalar_tensor", "zeros", "cat", "stack", "where"),
    *("empty_like", "full_like", "ones_like", "zeros_like", "addmm", "baddbmm", "bmm"),
    *("rand", "randn", "rand_like", "randn_like"),
}
_OTHER_SIGNATURE = {"norm", "stft", "istft", "to", "set_", "resize_", "repeat_interleave", "index"}  # as methods
_SPREAD = {"reshape", "view", "sum_to_size", "expand", "permute", "repeat"}  # they take their list as arguments
_SHORT_CASTS = {"torch.float32": "float", "torch.float64": "double", "torch.int64": "long"}
_DEFAULTS = {"layout": torch.strided, "pin_memory": False}


def tidy(code: str) -> str:
    """Without needless parentheses."""
    return ast.unparse(ast.parse(code))


def literal(value: Any, spell: Spell | None = None) -> str:
    """`spell` is for the items of a container."""
    spell = spell or literal
    if isinstance(value, Code | Part):
        return value.text
    if isinstance(value, dict):
        return f"{{{', '.join(f'{literal(key)}: {spell(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(spell, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(spell, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float):
        return float.__repr__(value) if math.isfinite(value) else "-" * (value < 0) + f"math.{abs(value)}"
    if isinstance(value, complex):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if value is None or isinstance(value, bool | int | str | torch.dtype | torch.layout | torch.memory_format):
        return repr(value)
    raise Refusal(f"it passes on a {type(value).__name__}, which cannot be written as source code")


def short_name(operation: Operation) -> str:
    if isinstance(operation.target, Callee):
        return "output"
    return operation.target if isinstance(operation.target, str) else operation.target.overloadpacket.__name__


def expression(operation: Operation, spell: Spell) -> str:
    name, args = short_name(operation), operation.args
    kwargs = {key: value for key, value in operation.kwargs.items() if value not in (None, _DEFAULTS.get(key))}
    if name.endswith("_like") and kwargs.get("memory_format") == torch.preserve_format:
        del kwargs["memory_format"]
    parts = [spell(arg) for arg in args]
    keywords = [f"{key}={spell(value)}" for key, value in kwargs.items()]
    if isinstance(operation.target, Callee):
        return f"{spell(operation.target)}({', '.join(parts)})"
    if not keywords and (text := _operator(name, args, parts, spell)):
        return text
    if name == "to" and parts[1] in _SHORT_CASTS:
        return f"({parts[0]}).{_SHORT_CASTS[parts[1]]}()"
    if name in _SPREAD and isinstance(args[1], list) and args[1]:
        parts[1:2] = map(spell, args[1])
    if name in ("constant", "matmul_like", ACCUMULATE, EXPECT):
        return f"{'torch.tensor' if name == 'constant' else name}({', '.join(parts + keywords)})"
    if isinstance(operation.target, str):
        return f"({parts[0]}).{name}({', '.join(parts[1:])})"
    declared = operation.target._schema.arguments
    if name in _FUNCTIONS:
        return f"torch.{name}({', '.join(parts + keywords)})"
    if _is_method(name, operation):
        if args[-1] is True and declared[len(args) - 1].name == "keepdim":
            parts[-1] = "keepdim=True"
        if len(args) > 1 and declared[1].name == "dim" and isinstance(args[1], list) and len(args[1]) == 1:
            parts[1] = spell(args[1][0])
        return f"({parts[0]}).{name}({', '.join(parts[1:] + keywords)})"
    overload = "" if operation.target._overloadname == "default" else f".{operation.target._overloadname}"
    return f"aten.{name}{overload}({', '.join(parts + keywords)})"


def _is_method(name: str, operation: Operation) -> bool:
    declared = operation.target._schema.arguments
    takes_tensor = bool(operation.args) and declared[0].name == "self" and hasattr(operation.args[0], "shape")
    is_public = not name.startswith("_") and callable(getattr(torch.Tensor, name, None))
    # Python's bindings take lists of indices only without gaps.
    has_gaps = any(isinstance(arg, list) and None in arg for arg in operation.args)
    return (
        takes_tensor and is_public and not has_gaps and name not in _OTHER_SIGNATURE and "out" not in operation.kwargs
    )


def _operator(name: str, args: list[Any], parts: list[str], spell: Spell) -> str | None:
    on_tensor = bool(args) and hasattr(args[0], "shape")
    # `2 / x` multiplies by a reciprocal, so a number may stand on the left only of a power.
    if name in _INFIX and len(args) == 2 and (on_tensor or name == "pow"):
        return f"({parts[0]}) {_INFIX[name]} ({parts[1]})"
    if name == "rsub" and len(args) == 2:
        return f"({parts[1]}) - ({parts[0]})" if not hasattr(args[1], "shape") else None
    if name in _PREFIX:
        return f"{_PREFIX[name]}({parts[0]})"
    if name == "index" and all(index is None or index.shape for index in args[1]):
        return f"({parts[0]})[{', '.join(':' if index is None else spell(index) for index in args[1])}]"
    if name == "select":
        return _subscript(args, parts, parts[2])
    if name == "slice" and len(args) > 1:
        start, end, step = args[2:] + [None, None, 1][len(args) - 2 :]
        bounds = ["" if bound in (None, absent) else spell(bound) for bound, absent in ((start, 0), (end, 2**63 - 1))]
        return _subscript(args, parts, ":".join(bounds if step == 1 else [*bounds, spell(step)]))
    return None


def _subscript(args: list[Any], parts: list[str], index: str) -> str | None:
    if not isinstance(args[1], int):
        return None
    rank = len(args[0].shape)
    dimension = args[1] % rank
    return f"({parts[0]})[{'..., ' if dimension == rank - 1 > 1 else ':, ' * dimension}{index}]"
