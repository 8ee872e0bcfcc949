"""The fusions that a submission declares, inside a sandbox."""

import inspect
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kernelgate.backends import watch
from kernelgate.backends.watch import Watch, watching
from kernelgate.formats.recognition import load_reference
from kernelgate.formats.source import Source
from kernelgate.formats.submission import Target, load_submission
from kernelgate.model import fusions
from kernelgate.model.codes import Reason
from kernelgate.model.report import Place
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.replies import Declaration
from kernelgate.protocol.requests import Named
from kernelgate.protocol.spec import Loading

Intercept = Callable[[int, tuple[Any, ...], dict[str, Any]], Any]
MOST_FUSIONS = 200
IMPORT_BUDGET = 400_000

# A call site's arguments travel by name, along with these two.
WHICH, POSITIONAL = "$fusion", "$positional"


class Declarations:
    """Imports the submission. While `intercept` is set, it gets every call of a fusion."""

    def __init__(self, root: Path, loading: Loading) -> None:
        self.declared: list[fusions.Declared] = []
        self.listed: list[Declaration] = []
        self.intercept: Intercept | None = None
        self._root = root
        self._named: dict[str, Callable[..., Any]] = {}
        fusions.on_declaration = self._declare
        with watching(Watch(root, IMPORT_BUDGET)):
            self.target = load_submission(root, loading)

    def _declare(self, declared: fusions.Declared) -> Callable[..., Any]:
        index, now = len(self.declared), watch.current
        if self.intercept is not None or index >= MOST_FUSIONS:
            late = "a fusion must be declared when its file is imported, at the top level"
            why = late if self.intercept else f"it declares more than {MOST_FUSIONS} fusions"
            now.stop(now.fault_here(Reason.NOT_CAPTURABLE, why))
        self.declared.append(declared)
        file, line = now.here()
        is_named = isinstance(declared.reference, str)
        self.listed.append(
            Declaration(
                name=_name(declared.body),
                reference=str(declared.reference) if is_named else _name(declared.reference),
                is_named=is_named,
                place=Place(file=file, line=line) if file and line else None,
            )
        )

        def call(*args: Any, **kwargs: Any) -> Any:
            return self.intercept(index, args, kwargs) if self.intercept else declared.body(*args, **kwargs)

        return call

    def bind(self, named: Named) -> None:
        for name, files in named.items():
            folder = Path(tempfile.mkdtemp(prefix="named-"))
            Source(name, {path: data.tobytes() for path, data in files.items()}).write_to(folder)
            try:
                reference = load_reference(folder)
            except FaultError as error:
                raise FaultError(Reason.NOT_CAPTURABLE, f"the fusion reference {name} is unusable: {error}") from None
            if reference.spec.is_module:
                raise FaultError(Reason.NOT_CAPTURABLE, f"the fusion reference {name} is a module, not a function")
            self._named[name] = reference.target.function

    def reference(self, index: int) -> Callable[..., Any]:
        given = self.declared[index].reference
        return self._named[given] if isinstance(given, str) else given

    def direct(self, *, bodies: bool) -> Intercept:
        return lambda index, args, kwargs: (self.declared[index].body if bodies else self.reference(index))(
            *args, **kwargs
        )

    def at_sites(self, *, bodies: bool) -> Target:
        """Calls the fusion, or its reference, that a recorded call site names."""

        def call(**arguments: Any) -> Any:
            index, count = arguments.pop(WHICH), arguments.pop(POSITIONAL)
            args = [arguments.pop(name) for name in list(arguments)[:count]]
            return self.direct(bodies=bodies)(index, tuple(args), arguments)

        return Target(call, "fusion" if bodies else "reference", self._root)


def _name(function: object) -> str:
    function = getattr(function, "func", function)  # of a partial
    owner = getattr(function, "__self__", None)  # as for `SomeFunction.apply`
    return str(getattr(owner if inspect.isclass(owner) else function, "__name__", type(function).__name__))
