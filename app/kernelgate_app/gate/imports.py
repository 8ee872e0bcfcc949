"""The files of a repository that some of its code imports. They are found by reading, since none of it may run here."""

import ast
import functools
import posixpath
import sys
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from kernelgate.formats import archives
from kernelgate.formats.source import parse
from kernelgate_app.gate.trees import Tree

INIT = "__init__.py"
ANY = "*"  # as the last part of a module's name: whatever is below it
_PATH = -2  # in place of an import's level: a folder that is added to `sys.path`
MOST_PARSED_BYTES = 4 * 2**20
_ROOT_NAMES, _PROJECT_FILES, _ROOT_DEPTH = ("src", "python", "lib"), {"pyproject.toml", "setup.py", "setup.cfg"}, 3
_FOREIGN_FOLDERS = {"venv", "env", "build", "dist", "test", "tests", "third_party", "vendor", "examples", "docs"}
_ALREADY_IMPORTED = {*sys.stdlib_module_names, "torch", "triton", "numpy", "kernelgate"}
_NEVER_READ_BY_CODE = (".md", ".rst", ".png", ".jpg", ".gif", ".svg", ".pdf", ".ipynb", ".pyi")
_IMPORTERS = ("import_module", "__import__", "iter_modules", "walk_packages", "spec_from_file_location")


def join(*parts: str) -> str:
    return posixpath.normpath(posixpath.join(*parts))


def parent(path: str) -> str:
    return posixpath.dirname(path) or "."


def root_of(tree: Tree, path: str) -> str:
    """The folder above the outermost package that holds the path, or else the path's own."""
    folder = parent(path)
    holders = [str(each) for each in PurePosixPath(path).parents[:-1] if INIT in tree.names(str(each))]
    return parent(holders[-1]) if holders else folder


def module_name(path: str, root: str) -> str:
    return posixpath.relpath(path, root).removesuffix(".py").removesuffix("/__init__").replace("/", ".")


class Imports:
    """`found` maps the path that each file has below its import root to its path in the repository."""

    def __init__(self, tree: Tree, first_roots: Iterable[str] = ()) -> None:
        self._tree = tree
        self._roots = list(dict.fromkeys([*first_roots, ".", *_roots(tree, ".", _ROOT_DEPTH)]))
        self.found: dict[str, str] = {}
        self._waiting: list[tuple[str, str]] = []
        self._asked: set[str] = set()

    def locate(self, dotted: str) -> tuple[str, str] | None:
        """A module's root, and its file."""
        top = dotted.partition(".")[0]
        packages = [root for root in self._roots if INIT in self._tree.names(join(root, top))]
        for root in () if top in _ALREADY_IMPORTED or not top.isidentifier() else self._roots:
            stem = join(root, *dotted.split("."))
            for file in (f"{stem}/{INIT}", f"{stem}.py"):
                if self._tree.names(parent(file)).get(posixpath.basename(file)) is False:
                    return root, file
            if root in packages:  # it hides those of its name in later roots
                break
        return None

    def follow(self, files: Iterable[tuple[str, str]] = (), modules: Iterable[str] = ()) -> dict[str, str]:
        """From these modules, and from files that come with their roots and need not be importable themselves."""
        self._waiting += files
        for dotted in modules:
            self._import(dotted)
        while self._waiting:
            root, file = self._waiting.pop()
            entry = self._tree.entry(file)
            if entry and entry.is_file and entry.size <= MOST_PARSED_BYTES:
                package = posixpath.relpath(file, root).split("/")[:-1]
                named = _named_in(self._tree.read(file))
                self._roots += [each for level, part in named if level == _PATH for each in self._folders(file, part)]
                for level, dotted in (pair for pair in named if pair[0] != _PATH):
                    start = package[: max(0, len(package) + 1 - level)] if level > 0 else package[:1] if level else []
                    self._import(".".join(filter(None, [*start, dotted])))
        return self.found

    def _folders(self, file: str, part: str) -> list[str]:
        """What a file may mean by a path that it adds to `sys.path`: one from its own folder, or from one above."""
        folders = (join(str(start), part) for start in PurePosixPath(file).parents)
        return [each for each in folders if self._tree.names(each) and each not in self._roots][:1]

    def _import(self, dotted: str) -> None:
        if not dotted or dotted in self._asked or len(self.found) > archives.MAX_FILES:
            return
        self._asked.add(dotted)
        above, _, last = dotted.rpartition(".")
        self._import(above)
        if place := self.locate(above if last == ANY else dotted):
            root, file = place
            self._add(root, file)
            if root != parent(file):
                self._add_contents(root, parent(file), with_code=last == ANY and file.endswith(INIT))

    def _add(self, root: str, file: str) -> None:
        if (inside := posixpath.relpath(file, root)) not in self.found:
            self.found[inside] = file
            self._waiting += [(root, file)] if file.endswith(".py") else []

    def _add_contents(self, root: str, folder: str, *, with_code: bool) -> None:
        """A package's code may open any of its other files, such as C++ sources and tables of tuned sizes."""
        if (asked := f"{folder}/{with_code}") in self._asked or not (
            with_code or INIT in self._tree.names(join(root, posixpath.relpath(folder, root).partition("/")[0]))
        ):
            return
        self._asked.add(asked)
        for name, is_folder in self._tree.names(folder).items():
            path = join(folder, name)
            if is_folder:
                if with_code or INIT not in self._tree.names(path):
                    self._add_contents(root, path, with_code=with_code)
            elif with_code if name.endswith(".py") else not name.endswith(_NEVER_READ_BY_CODE):
                self._add(root, path)


def _roots(tree: Tree, folder: str, depth: int) -> Iterator[str]:
    inside = [join(folder, name) for name, is_folder in tree.names(folder).items() if is_folder]
    inside = [
        path for path in inside if posixpath.basename(path) not in _FOREIGN_FOLDERS and INIT not in tree.names(path)
    ]
    yield from (
        path for path in inside if posixpath.basename(path) in _ROOT_NAMES or _PROJECT_FILES & tree.names(path).keys()
    )
    for path in inside if depth > 1 else ():
        yield from _roots(tree, path, depth - 1)


@functools.lru_cache(maxsize=4096)
def _named_in(code: bytes) -> tuple[tuple[int, str], ...]:
    """Each import's number of leading dots and its name. For -1, the name is below the file's outermost package."""
    try:
        return tuple(pair for node in ast.walk(parse(code)) for pair in _named_by(node))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ()


def _adds_to_the_path(function: ast.expr) -> bool:
    match function:
        case ast.Attribute(value=ast.Attribute(value=ast.Name(id="sys"), attr="path"), attr="append" | "insert"):
            return True
    return False


def _named_by(node: ast.AST) -> Iterator[tuple[int, str]]:
    if isinstance(node, ast.Import):
        yield from ((0, alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        names = ["" if alias.name == "*" else alias.name for alias in node.names]
        yield from ((node.level, ".".join(filter(None, [node.module, name]))) for name in names)
    elif isinstance(node, ast.Call) and _adds_to_the_path(node.func):
        texts = [each for each in ast.walk(node) if isinstance(each, ast.Constant) and isinstance(each.value, str)]
        yield (
            _PATH,
            "/".join(str(each.value) for each in sorted(texts, key=lambda each: (each.lineno, each.col_offset)))
            or "..",
        )
    elif isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in _IMPORTERS:
        first = node.args[0] if node.args else None
        start = first.values[0] if isinstance(first, ast.JoinedStr) and first.values else first
        text = start.value if isinstance(start, ast.Constant) and isinstance(start.value, str) else ""
        name, level = text.lstrip("."), len(text) - len(text.lstrip("."))
        if start is first and name:
            yield level, name
        else:  # it is computed, so it could be any module that starts so
            yield (level, f"{name.rpartition('.')[0]}.{ANY}".lstrip(".")) if level or "." in name else (-1, ANY)
