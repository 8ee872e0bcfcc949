"""The caller's functions and values, as a file that rebuilds them in a sandbox.

What has a name at the top of a module is imported there. The rest is pickled. Nothing comes back that way.
"""

import contextlib
import io
import itertools
import operator
import pickle
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from kernelgate.model.errors import UsageError
from kernelgate.testing.bundle import Bundle

_PREAMBLE = "import os, pickle, sys\nfrom importlib import import_module\n\nimport torch\n"
_HELD_BY_NAME = ("triton.", "torch._library.")  # whose objects cannot be pickled


def locate(value: object) -> tuple[ModuleType, str] | None:
    """A module other than `__main__`, and the dotted name under which it holds the function or object."""
    owner = getattr(value, "__self__", None)
    if isinstance(owner, type) and hasattr(value, "__name__"):  # such as an autograd.Function's `apply`
        found = locate(owner)
        return found and (found[0], f"{found[1]}.{value.__name__}")
    home = sys.modules.get(getattr(value, "__module__", None) or "")
    for name in (getattr(value, "__qualname__", ""), getattr(value, "__name__", "")):
        with contextlib.suppress(AttributeError):
            if home and home.__name__ != "__main__" and operator.attrgetter(name)(home) is value:
                return home, name
    # A wrapper such as torch.compile's has the name of what it wraps, so look for whoever holds it.
    for holder in [home, *sys.modules.values()]:
        if type(holder) is ModuleType and holder.__name__ != "__main__" and sys.modules.get(holder.__name__) is holder:
            for name in (name for name, held in list(vars(holder).items()) if held is value):
                return holder, name
    return None


class Parcel:
    """One side of a check: the lines of its file, and the modules that they need."""

    def __init__(self) -> None:
        self.bundle = Bundle()
        self.lines: list[str] = []
        self.copied: set[int] = set()  # the ids of the objects that are pickled whole
        self._registering: dict[str, None] = {}

    def name(self, module: ModuleType, name: str) -> str:
        self.bundle.add(module)
        return f"import_module({module.__name__!r}).{name}"

    def function(self, function: object, role: str) -> str:
        found = None if _is_operator(function) else locate(function)
        return self.name(*found) if found else self.value(function, role)

    def value(self, value: object, role: str) -> str:
        """An expression for it."""
        pickler = _Pickler(data := io.BytesIO(), self)
        try:
            pickler.dump(value)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError, NotImplementedError) as error:
            raise UsageError(f"{role} cannot be passed to another process: {error}") from None
        self.copied |= pickler.memo.copy().keys()
        return f"pickle.loads({data.getvalue()!r})"

    def need_operator(self, namespace: str, name: str) -> None:
        for module in _registrars(namespace, name):
            self.bundle.add(module)
            self._registering[module.__name__] = None

    def write(self, file: Path, environment: dict[str, str | None]) -> Path:
        settings = [
            f"os.environ.pop({name!r}, None)" if text is None else f"os.environ[{name!r}] = {text!r}"
            for name, text in environment.items()
        ]
        # The caller's own module may have this file's name.
        start = ["del sys.modules[__name__]"] if file.stem in self.bundle.packages else []
        imports = [f"import_module({name!r})" for name in self._registering]
        file.parent.mkdir()
        file.write_text("\n".join([_PREAMBLE, *start, *settings, *imports, *self.lines, ""]), encoding="utf-8")
        self.bundle.write_to(file.parent)
        return file.parent


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, parcel: Parcel) -> None:
        super().__init__(file)
        self._parcel = parcel

    def reducer_override(self, value: Any) -> Any:
        parcel, torch = self._parcel, sys.modules.get("torch")
        if type(value).__module__ == "unittest.mock":
            raise pickle.PicklingError("a mock's copy would not act as it does")
        if torch and _is_operator(value):
            dotted = "" if value is torch.ops else value.name if isinstance(value, ModuleType) else str(value)
            parcel.need_operator(*[*dotted.split("."), "", ""][:2])
            return _attribute(torch, f"ops.{dotted}".rstrip("."))
        if isinstance(value, ModuleType):
            parcel.bundle.add(value)
        elif torch and isinstance(value, CodeType):
            for namespace, name in itertools.product(set(value.co_names) & set(torch.ops), value.co_names):
                parcel.need_operator(namespace, name)
        elif isinstance(value, FunctionType | type) and "<" not in value.__qualname__:
            if home := sys.modules.get(value.__module__):
                parcel.bundle.add(home)
        elif type(value).__module__.startswith(_HELD_BY_NAME) and callable(value) and (found := locate(value)):
            return _attribute(*found)
        return super().reducer_override(value)


def _attribute(module: ModuleType, dotted: str) -> tuple[object, tuple[object, ...]]:
    return operator.attrgetter(dotted), (module,)


def _is_operator(value: object) -> bool:
    return type(value).__module__ == "torch._ops" and not isinstance(value, type)


def _registrars(namespace: str, name: str) -> Iterator[ModuleType]:
    """The modules whose import makes an operator exist."""
    torch = sys.modules["torch"]
    if namespace in ("aten", "prims") or not (
        schemas := torch._C._jit_get_schemas_for_operator(f"{namespace}::{name}")
    ):
        return
    files = set()
    if definition := torch._library.custom_ops.OPDEFS.get(f"{namespace}::{name}"):
        yield from filter(None, [sys.modules.get(definition._init_fn.__module__)])
    for schema in schemas:
        overload = ".".join(filter(None, [schema.name, schema.overload_name]))
        files |= set(re.findall(r"registered at (.+\.py):\d+", torch._C._dispatch_dump(overload)))
    for title, module in list(sys.modules.items()):
        is_plain = type(module) is ModuleType and title != "__main__" and not title.startswith("torch.")
        if is_plain and (title == namespace or vars(module).get("__file__") in files):
            yield module
