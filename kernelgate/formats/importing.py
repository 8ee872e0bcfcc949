"""Importing uploaded code inside a sandbox, with its sizes replaced."""

import ast
import importlib.util
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from kernelgate.formats import fallbacks, mistakes, optional_imports
from kernelgate.formats.sizing import assigned_names

_RESIZE = "_kernelgate_resize"
_GLOBALS = {
    fallbacks.GLOBAL: fallbacks.caught,
    optional_imports.GLOBAL: optional_imports.provide,
    optional_imports.PROBE: optional_imports.probe,
}

Resize = Callable[[str, Any], Any]  # from a global's name and value to the value that it gets instead


def parse(path: Path) -> ast.Module:
    try:
        tree = ast.parse(code := path.read_bytes(), str(path))
        if len(tree.body) == 1 and b'"nbformat"' in code and code.lstrip().startswith(b"{"):
            raise SyntaxError("it is JSON", (str(path), 1, 1, ""))
    except SyntaxError as error:
        error.msg = mistakes.what_it_is(code) or error.msg
        raise
    return tree


class Importer:
    """For a reference, or a problem's files."""

    def _rewrite(self, tree: ast.Module) -> None:
        pass

    def compile(self, path: Path, resized: Collection[str] = ()) -> CodeType:
        """Each of `resized` is replaced where it is assigned, so that what is computed from it follows."""
        tree = parse(path)
        self._rewrite(tree)
        statements, tree.body = tree.body, []
        for statement in statements:
            tree.body.append(statement)
            for name in (name for name in assigned_names(statement) if name in resized):
                (replacement,) = ast.parse(f"{name} = {_RESIZE}({name!r}, {name})").body
                tree.body.append(ast.increment_lineno(replacement, statement.lineno - 1))
        return compile(ast.fix_missing_locations(tree), str(path), "exec", dont_inherit=True)

    def run(
        self, code: CodeType, name: str, resize: Resize | None = None, given: Mapping[str, Any] | None = None
    ) -> ModuleType:
        """Under a fixed name, so that files called `torch.py` or `my kernel (2).py` work like any other."""
        spec = importlib.util.spec_from_file_location(name, code.co_filename)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        vars(module).update({**(given or {}), **_GLOBALS, _RESIZE: resize})
        exec(code, vars(module))
        return module

    def import_file(self, path: Path, name: str, values: Mapping[str, Any] | None = None) -> ModuleType:
        values = values or {}
        return self.run(self.compile(path, values), name, lambda name, _: values[name])

    def search(self, folders: Iterable[Path], *, first: bool = True) -> None:
        """Let `import` find modules in these folders."""
        importer, folders = self, list(dict.fromkeys(folders))

        class Loader(machinery.SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                vars(module).update(_GLOBALS)
                exec(importer.compile(Path(self.path)), vars(module))

        def find(path: str) -> machinery.FileFinder:
            if not (Path(path).is_dir() and any(Path(path).is_relative_to(folder) for folder in folders)):
                raise ImportError(path)
            extensions = machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES
            return machinery.FileFinder(path, extensions, (Loader, machinery.SOURCE_SUFFIXES))

        sys.path_hooks.insert(0, find)
        at = 0 if first else len(sys.path)
        sys.path[at:at] = map(str, folders)


class SubmissionImporter(Importer):
    """The path that is checked must be the one that production takes."""

    def _rewrite(self, tree: ast.Module) -> None:
        optional_imports.rewrite(tree)
        fallbacks.rewrite(tree)
