"""Turning the caller's function into files that a sandbox can import, since it cannot read the caller's."""

import ast
import contextlib
import functools
import importlib.util
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from kernelgate.formats.source import Source
from kernelgate.model.errors import BadFileError, UsageError
from kernelgate.sandbox.policy import software_folders

LIBRARY = "lib"


class Bundle:
    """The modules that are not installed, among those that some functions need."""

    def __init__(self) -> None:
        self.files: dict[str, Path] = {}  # by their path in the bundle
        self._installed = [Path(folder).resolve() for folder in software_folders([])]

    def expression(self, function: object, role: str) -> str:
        """Adds the function's modules. In a file that starts with `PREAMBLE`, the result evaluates to it."""
        module, name = locate(function, role)
        if (file := getattr(module, "__file__", None)) and not self._is_installed(Path(file)):
            self._add_module(module.__name__)
            if Path(file) not in self.files.values():  # as with a test module that pytest imported by its path
                self._add_file(module.__name__.replace(".", "/") + ".py", Path(file))
        return f"import_module({module.__name__!r}).{name}"

    def patched(self) -> Iterator[tuple[str, str, object]]:
        """The module, name and present value of each constant or function that other code has replaced."""
        for inside, path in self.files.items():
            dotted = inside.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            if path.suffix == ".py" and (module := sys.modules.get(dotted)):
                yield from ((dotted, name, vars(module)[name]) for name in _replaced(module, path))

    def write_to(self, folder: Path) -> None:
        Source("", {f"{LIBRARY}/{inside}": path.read_bytes() for inside, path in self.files.items()}).write_to(folder)

    def _is_installed(self, path: Path) -> bool:
        return any(path.resolve().is_relative_to(folder) for folder in self._installed)

    def _add_module(self, dotted: str) -> None:
        """A package comes whole, with the C++ and data files beside its modules. Nothing is imported to find it."""
        top, *rest = dotted.split(".")
        try:
            spec = importlib.util.find_spec(top)
        except (ImportError, ValueError):
            return
        if spec is None or (spec.has_location and self._is_installed(Path(str(spec.origin)))):
            return
        if spec.has_location and spec.submodule_search_locations is None:
            self._add_file(Path(str(spec.origin)).name, Path(str(spec.origin)))
        for folder in spec.submodule_search_locations or []:
            if not self._is_installed(Path(folder)):
                self._add_below(top, Path(folder), rest)

    def _add_below(self, inside: str, folder: Path, rest: list[str]) -> None:
        if (folder / "__init__.py").exists():
            if f"{inside}/__init__.py" not in self.files:
                self._add_package(inside, folder)
        elif rest and (file := folder / f"{rest[0]}.py").exists():
            self._add_file(f"{inside}/{file.name}", file)
        elif rest:
            self._add_below(f"{inside}/{rest[0]}", folder / rest[0], rest[1:])

    def _add_package(self, inside: str, folder: Path) -> None:
        try:
            paths = [path.partition("/")[2] for path in Source.from_path(folder).files]
        except BadFileError:
            if any(path.stat().st_size for path in folder.rglob("*.py")):
                raise
            paths = ["__init__.py"]
        for path in ["__init__.py", *paths]:
            self._add_file(f"{inside}/{path}", folder / path)

    def _add_file(self, inside: str, path: Path) -> None:
        if inside not in self.files:
            self.files[inside] = path
            for dotted in _imports(path, inside) if path.suffix == ".py" else ():
                self._add_module(dotted)


PREAMBLE = f"""import sys
from importlib import import_module
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).with_name({LIBRARY!r})))
"""


def _imports(path: Path, inside: str) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                start = [*(inside.split("/")[: -node.level] if node.level else []), *filter(None, [node.module])]
                yield from (".".join([*start, alias.name]) for alias in node.names)


def _replaced(module: ModuleType, path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        return
    # What the file itself may set again or fill in, such as a cache, says nothing about patches.
    bindings = Counter(_bound(tree))
    for node in tree.body:
        name, *others = [*_bound(node)] or [""]
        if bindings[name] != 1 or name not in vars(module):
            continue
        value = vars(module)[name]
        if isinstance(node, ast.FunctionDef) and not node.decorator_list:
            if (getattr(value, "__module__", None), getattr(value, "__qualname__", None)) != (module.__name__, name):
                yield name
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value and not others:
            with contextlib.suppress(ValueError, TypeError):
                written = ast.literal_eval(node.value)
                if not isinstance(written, dict | list | set) and repr(written) != repr(value):
                    yield name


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


def locate(function: object, role: str) -> tuple[ModuleType, str]:
    """A module, and the dotted name under which it holds the function."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type) and hasattr(function, "__name__"):  # such as an autograd.Function's `apply`
        module, name = locate(owner, role)
        return module, f"{name}.{function.__name__}"
    home = sys.modules.get(getattr(function, "__module__", None) or "")
    for name in (getattr(function, "__qualname__", ""), getattr(function, "__name__", "")):
        with contextlib.suppress(AttributeError):
            if home and home.__name__ != "__main__" and functools.reduce(getattr, name.split("."), home) is function:
                return home, name
    # A wrapper such as torch.compile's has the name of what it wraps, so look for whoever holds it.
    for holder in [home, *sys.modules.values()]:
        if isinstance(holder, ModuleType) and holder.__name__ != "__main__":
            for name in (name for name, value in list(vars(holder).items()) if value is function):
                return holder, name
    raise UsageError(
        f"{role} runs in another process, which must be able to import it: "
        f"give {function!r} a name at the top level of a module other than __main__"
    )
