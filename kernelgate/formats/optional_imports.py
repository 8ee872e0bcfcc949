"""A package that a submission imports in a `try`, and this machine lacks, gets a stand-in.

The submission then takes the path that it would take with the package. Only if a call uses it is there no verdict.
"""

import ast
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from kernelgate.backends import watch
from kernelgate.model.codes import Reason

GLOBAL, PROBE = "_kernelgate_optional", "_kernelgate_probe"
MARK = "StandInFor"  # in the names of stand-ins, and so in the errors that they cause

absent: list[str] = []
probed: list[str] = []  # a library asked for these, and was told that they are not installed
is_loading = True


def _use(package: str) -> None:
    if not is_loading:
        why = f"it uses {package}, which is neither installed here nor uploaded with it"
        watch.current.stop(watch.current.fault_here(Reason.MISSING_PACKAGE, why))


class _StandInFor(type):
    """Each stand-in is a class, so that it can also be a base class or be given to `isinstance`."""

    package: str

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _stand_in(cls.package)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        _use(cls.package)
        return _stand_in(cls.package, is_answer=True)

    def __bool__(cls) -> bool:
        """A question such as `is_available()` is answered with no."""
        return not vars(cls).get("is_answer")


def _stand_in(package: str, *, is_answer: bool = False) -> _StandInFor:
    return _StandInFor(f"{MARK}_{package}", (), {"package": package, "is_answer": is_answer})


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in absent else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: getattr(_stand_in(module.__name__.partition(".")[0]), name)


def provide(package: str) -> None:
    """What rewritten code calls before each such `try`."""
    if package not in sys.modules and importlib.util.find_spec(package) is None:
        sys.meta_path += [] if absent else [_Finder()]
        absent.append(package)


def probe(find_spec: Callable[..., object], *args: Any, **kwargs: Any) -> object:
    """What rewritten code calls in place of `find_spec`. Libraries ask for dozens of packages that no kernel needs."""
    if find_spec is importlib.util.find_spec and args and (package := args[0].partition(".")[0]):
        if not sys._getframe(1).f_globals.get("__package__"):
            provide(package)
        elif package not in sys.modules and importlib.util.find_spec(package) is None:
            probed.append(package)
            return None
    return find_spec(*args, **kwargs)


def rewrite(tree: ast.Module) -> None:
    for call in [node for node in ast.walk(tree) if isinstance(node, ast.Call)]:
        if "find_spec" in (getattr(call.func, "attr", None), getattr(call.func, "id", None)):
            call.func, call.args = ast.copy_location(ast.Name(PROBE, ast.Load()), call), [call.func, *call.args]
    for node in [node for node in ast.walk(tree) if isinstance(node, ast.Try) and node.handlers]:
        fallbacks = [each for handler in node.handlers for each in handler.body if isinstance(each, ast.ImportFrom)]
        if any(each.level for each in fallbacks):
            continue  # a file of its own, by another route
        if all(isinstance(handler.body[-1], ast.Raise) for handler in node.handlers):
            continue  # it is not optional
        names = [alias.name for each in node.body if isinstance(each, ast.Import) for alias in each.names]
        names += [
            each.module for each in node.body if isinstance(each, ast.ImportFrom) and each.module and not each.level
        ]
        for package in dict.fromkeys(name.partition(".")[0] for name in names):
            call = ast.Call(ast.Name(GLOBAL, ast.Load()), [ast.Constant(package)], [])
            node.body.insert(0, ast.copy_location(ast.Expr(call), node))
