"""What a test has changed in modules that the sandbox imports afresh. Each change is passed on, or is an error."""

import ast
import contextlib
import copy
import gc
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelgate.model.errors import UsageError
from kernelgate.testing.bundle import Bundle, is_installed
from kernelgate.testing.sending import Parcel, locate

_ABSENT = object()
_CONTAINERS = (dict, list, set)
_NOT_THE_KERNELS = {"kernelgate", "pytest", "_pytest", "sys", "builtins", "os"}
_THE_SANDBOXES_OWN = re.compile(r"(KERNELGATE|PYTEST|XDG)_.*|.*(HOME|PATH|_DIR|_DEVICES)|TMPDIR|TRITON_INTERPRET")
_CHANGING_METHODS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "clear", "remove"}

_first_environment = dict(os.environ)
_first_seen: dict[ModuleType, dict[str, tuple[object, object]]] = {}  # each global, and a copy if it is a container


def remember() -> None:
    """Note the globals of the project's own modules, before a test can change them."""
    for module in list(sys.modules.values()):
        file = type(module) is ModuleType and module not in _first_seen and vars(module).get("__file__")
        if file and not is_installed(Path(file)):
            _first_seen[module] = {name: (value, _contents(value)) for name, value in vars(module).items()}


def environment(bundle: Bundle) -> dict[str, str | None]:
    """The variables that this process has changed, or that the copied code names."""
    words = set(re.findall(r"""["'](\w+)["']""", "".join(bundle.texts())))
    names = {name for name, _ in os.environ.items() ^ _first_environment.items()} | (words & os.environ.keys())
    return {name: os.environ.get(name) for name in sorted(names) if not _THE_SANDBOXES_OWN.fullmatch(name)}


def pass_on(parcel: Parcel, made_by_patchers: list[tuple[object, str | None]]) -> None:
    done: set[tuple[int, str | None]] = set()
    # A patched value may bring in further modules, which may be patched too.
    while due := {
        (id(owner), name): owner
        for owner, name in (*made_by_patchers, *_assigned(parcel.bundle))
        if (id(owner), name) not in done and _matters(owner, parcel)
    }:
        for (_, name), owner in due.items():
            done.add((id(owner), name))
            parcel.lines.append(_line(owner, name, parcel))
    remember()


def made_by_patchers() -> list[tuple[object, str | None]]:
    """What `monkeypatch` and `mock.patch` hold changed now: objects, with an attribute or None for their items."""
    found: list[tuple[object, str | None]] = []
    kinds = {
        getattr(sys.modules.get(module), name, None)
        for module, name in (("pytest", "MonkeyPatch"), ("unittest.mock", "_patch"), ("unittest.mock", "_patch_dict"))
    }
    for patcher in gc.get_referrers(*filter(None, kinds)):
        held = vars(patcher) if type(patcher) in kinds else {}
        found += [(owner, name) for owner, name, _ in held.get("_setattr", [])]
        found += [(owner, None) for owner, _, _ in held.get("_setitem", [])]
        found += [(held["target"], held["attribute"])] if "temp_original" in held else []
        found += [(held["in_dict"], None)] if _is_changed_dict(held) else []
    return [(owner, name) for owner, name in found if owner is not os.environ]


def _is_changed_dict(held: dict[str, Any]) -> bool:
    return held.get("_original") is not None and _contents(dict(held["in_dict"])) != _contents(dict(held["_original"]))


def _matters(owner: object, parcel: Parcel) -> bool:
    if owner is sys.modules:
        return True
    if id(owner) in parcel.copied and not (isinstance(owner, ModuleType) or locate(owner)):
        return False  # it was pickled as it is now
    home = (owner, "") if isinstance(owner, ModuleType) else locate(owner)
    package = home[0].__name__.partition(".")[0] if home else None
    return package is None or (package in parcel.bundle.packages and package not in _NOT_THE_KERNELS)


def _line(owner: Any, name: str | None, parcel: Parcel) -> str:
    if isinstance(owner, ModuleType):
        title, holder = owner.__name__, parcel.name(owner, "").removesuffix(".")
    elif owner is not sys.modules and (found := locate(owner)):
        title, holder = f"{found[0].__name__}.{found[1]}", parcel.name(*found)
    else:
        what = f"{name} of a {type(owner).__name__}" if name else f"an item of a {type(owner).__name__}"
        raise UsageError(
            f"{what} is patched, which the sandbox cannot repeat; patch it inside the function that you test"
        )
    role = f"the patched {title}.{name}" if name else f"the patched {title}"
    if name is None:
        refill = "extend" if isinstance(owner, list) else "update"
        return f"{holder}.clear(); {holder}.{refill}({parcel.value(copy.copy(owner), role)})"
    value = vars(owner).get(name, _ABSENT) if isinstance(owner, type) else getattr(owner, name, _ABSENT)
    return (
        f"delattr({holder}, {name!r})"
        if value is _ABSENT
        else f"setattr({holder}, {name!r}, {parcel.value(value, role)})"
    )


def _contents(value: Any) -> object:
    if type(value) not in _CONTAINERS:
        return None
    items = [part for pair in value.items() for part in pair] if isinstance(value, dict) else value
    return [item if type(item) in (int, float, str, bool) else id(item) for item in items]


def _assigned(bundle: Bundle) -> Iterator[tuple[object, str | None]]:
    """Changes made by plain assignment. What a module may itself set again or fill in, such as a cache, is none."""
    for module, tree in bundle.modules():
        bindings, filled, now = Counter(_bound(tree)), set(_filled(tree)), vars(module)
        rebound = {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}
        for name, (value, contents) in _first_seen.get(module, {}).items():
            if name in bindings and name not in rebound and now.get(name, _ABSENT) is not value:
                yield module, name
            elif name in bindings and name not in filled and contents != _contents(value):
                yield value, None
        for node in tree.body:
            name, *others = [*_bound(node)] or [""]
            if bindings[name] == 1 and not others and name in now and name not in filled and _differs(node, module):
                yield module, name


def _differs(node: ast.stmt, module: ModuleType) -> bool:
    """From what the file says, which also shows a change that was made before the module was first seen."""
    value = vars(module)[next(_bound(node))]
    if isinstance(node, ast.FunctionDef) and not node.decorator_list:
        return (getattr(value, "__module__", None), getattr(value, "__qualname__", None)) != (
            module.__name__,
            node.name,
        )
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        with contextlib.suppress(ValueError, TypeError):
            return repr(ast.literal_eval(node.value)) != repr(value)
    return False


def _filled(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        is_stored = isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)
        if is_stored or (isinstance(node, ast.Attribute) and node.attr in _CHANGING_METHODS):
            yield getattr(node.value, "id", "")  # type: ignore[attr-defined]


def _bound(node: ast.AST) -> Iterator[str]:
    """The module's names that a statement may set."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
        yield from (name for inner in ast.walk(node) if isinstance(inner, ast.Global) for name in inner.names)
        return
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif isinstance(node, ast.alias):
        yield node.asname or node.name
    for child in ast.iter_child_nodes(node):
        yield from _bound(child)
