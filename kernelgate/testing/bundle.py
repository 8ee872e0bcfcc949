"""Copies of the caller's own modules, since a sandbox can read only installed ones."""

import ast
import contextlib
import functools
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from kernelgate.formats.source import LIBRARY, Source, parse, source_text
from kernelgate.model.errors import BadFileError
from kernelgate.sandbox.policy import software_folders


@functools.cache
def _software() -> tuple[str, ...]:
    return tuple(f"{Path(folder).resolve()}/" for folder in software_folders([]))


@functools.cache
def is_installed(path: Path) -> bool:
    return f"{path.resolve()}/".startswith(_software())


class Bundle:
    """The modules that are not installed, among those that some functions need."""

    def __init__(self) -> None:
        self.files: dict[str, Path] = {}  # by their path in the bundle
        self.packages = {"torch", "triton"}  # that they import, installed or not

    def add(self, module: ModuleType) -> None:
        self.packages.add(module.__name__.partition(".")[0])
        if (file := vars(module).get("__file__")) and module.__name__ != "__main__" and not is_installed(Path(file)):
            self._add_module(module.__name__)
            if Path(file) not in self.files.values():  # as with a test module that pytest imported by its path
                self._add_file(module.__name__.replace(".", "/") + ".py", Path(file))

    def modules(self) -> Iterator[tuple[ModuleType, ast.Module]]:
        """Those that this process has imported."""
        for inside, path in list(self.files.items()):
            dotted = inside.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            if path.suffix == ".py" and (module := sys.modules.get(dotted)):
                yield module, _parsed(path.read_bytes())

    def texts(self) -> list[str]:
        return [source_text(path.read_bytes()) for path in self.files.values() if path.suffix == ".py"]

    def write_to(self, folder: Path) -> None:
        Source("", {f"{LIBRARY}/{inside}": path.read_bytes() for inside, path in self.files.items()}).write_to(folder)

    def _add_module(self, dotted: str) -> None:
        """A package comes whole, with the C++ and data files beside its modules. Nothing is imported to find it."""
        top, *rest = dotted.split(".")
        self.packages.add(top)
        try:
            spec = importlib.util.find_spec(top)
        except (ImportError, ValueError):
            return
        if spec is None or (spec.has_location and is_installed(Path(str(spec.origin)))):
            return
        if spec.has_location and spec.submodule_search_locations is None:
            self._add_file(Path(str(spec.origin)).name, Path(str(spec.origin)))
        for folder in spec.submodule_search_locations or []:
            if not is_installed(Path(folder)):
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


@functools.lru_cache(maxsize=1024)
def _parsed(code: bytes) -> ast.Module:
    with contextlib.suppress(SyntaxError, ValueError):
        return parse(code)
    return ast.Module([], [])


def _imports(path: Path, inside: str) -> Iterator[str]:
    for node in ast.walk(_parsed(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = [*(inside.split("/")[: -node.level] if node.level else []), *filter(None, [node.module])]
            yield from (".".join([*start, alias.name]) for alias in node.names)
