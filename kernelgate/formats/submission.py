"""Finding a submission's entry point. Runs inside a sandbox."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from kernelgate import backends, devices
from kernelgate.formats import catalog, cpu_code, optional_imports, reach
from kernelgate.formats.catalog import ENTRY_FILES
from kernelgate.formats.importing import Importer, SubmissionImporter
from kernelgate.formats.loading import user_code
from kernelgate.formats.peers import documents, entries, functional
from kernelgate.formats.source import LIBRARY
from kernelgate.model.codes import FindingKind
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.spec import Calling, Loading

STEP = "forward_backward"
ENTRY_NAMES = ("kernel", STEP)


@dataclass(frozen=True)
class Target:
    """Something to call: a function, or a module class to build first."""

    function: Callable[..., Any]
    name: str
    root: Path
    step: bool = False
    has_kernels: bool = False

    def prepared(self, *args: Any) -> dict[str, Any]:
        """Keywords for a timed call, holding what is made before the clock starts."""
        function = self.function
        return {"destinations": function.allocate(*args)} if isinstance(function, entries.WithDestinations) else {}


def is_module_class(value: object) -> bool:
    return inspect.isclass(value) and issubclass(value, torch.nn.Module)


def load_submission(root: Path, loading: Loading) -> Target:
    entry, calling = loading.entry, loading.calling
    importer, wants_module = SubmissionImporter(), calling.is_module
    if calling.format is None and cpu_code.is_for_a_cpu(root):
        devices.current().stop_pretending()
    module_name, _, wanted = (entry or "").partition(":")
    solution = None if entry or not calling.outputs else _solution_in(root)
    with user_code(root, "importing it"):
        given = entries.provide_problem(calling)
        if solution is None:
            module = _import(root, module_name, importer, calling, given)
        else:
            file, _, wanted = solution.spec.entry_point.partition("::")
            importer.search([root, (root / file).parent])
            is_python = file.endswith(".py")
            module = (
                importer.import_file(root / file, "submission") if is_python else entries.build(root, solution, calling)
            )
    optional_imports.is_loading = False
    names = (
        [wanted]
        if wanted
        else [catalog.named(calling.format).entry, *[functional.NAME] * ("Model" in given), *ENTRY_NAMES]
    )
    name = next((name for name in names if callable(_found(module, name))), None)
    if name is None:
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        accepted = f"`{names[0]}`" if wanted or calling.format else f"`kernel(*inputs)` or `{STEP}(*inputs)`"
        hint = (
            f"; it defines {', '.join(own[:10])}, and an entry point of MODULE:NAME (--entry) picks one" if own else ""
        )
        raise FaultError(FindingKind.NO_ENTRY_POINT, f"it does not define {accepted}{hint}")
    function = _found(module, name)
    if inspect.isclass(function) and issubclass(function, torch.autograd.Function):
        function = function.apply
    if backends.is_kernel(function):
        message = f"`{name}` is a Triton kernel; it must be the function that launches one"
        raise FaultError(FindingKind.NO_ENTRY_POINT, message)
    has_kernels = reach.names_a_kernel(function, module, root)
    if name == functional.NAME and "Model" in given:
        function = functional.as_module(function, given["Model"])
    if is_module_class(function) != wants_module:
        wanted_kind = "an nn.Module class" if wants_module else "a function"
        raise FaultError(FindingKind.NO_ENTRY_POINT, f"`{name}` must be {wanted_kind}, as the reference is")
    if calling.format is not None:
        function = function if wants_module else entries.adapted(function, name, calling, solution)
    step = calling.format is None and (hasattr(function, STEP) if wants_module else name == STEP)
    return Target(function, name, root, step, has_kernels)


def _found(module: Any, dotted: str) -> Any:
    return functools.reduce(lambda holder, name: getattr(holder, name, None), dotted.split("."), module)


def _solution_in(root: Path) -> documents.Solution | None:
    path = root / documents.SOLUTION_FILE
    found = documents.read_json(path.read_bytes(), path.name) if path.is_file() else None
    return documents.Solution.model_validate(found) if documents.kind_of(found) == "solution" else None


def _import(root: Path, module_name: str, importer: Importer, calling: Calling, given: dict[str, Any]) -> ModuleType:
    top = [path for path in root.iterdir() if path.name != LIBRARY]
    files = [path for each in top for path in (each, *each.rglob("*")) if path.is_file()]
    importer.search([root / LIBRARY] if (root / LIBRARY).is_dir() else [])
    if len(files) == 1:
        code = importer.compile(files[0], calling.sizes)
        module = importer.run(code, "submission", functools.partial(entries.resized_copy, calling), given)
        return sys.modules.get("submission", module)  # it may have put another in its place
    # An archive often wraps all its code in a folder or two, of which the last may be a package.
    folder = root
    while not (folder / "__init__.py").exists():
        with_code = [path for path in top if path.suffix == ".py" or any(path.rglob("*.py"))]
        if len(with_code) != 1 or not with_code[0].is_dir():
            break
        folder, top = with_code[0], list(with_code[0].iterdir())
    is_package = folder != root and (folder / "__init__.py").exists()
    above = [path for path in folder.parents if path.is_relative_to(root)]
    importer.search([*above, folder] if is_package else [folder, *above])
    if not module_name:
        module_name = _default_module(folder, is_package)
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if f"{module_name}.".startswith(f"{error.name}."):
            raise FaultError(FindingKind.NO_ENTRY_POINT, f"it holds no module {module_name}") from None
        raise


def _default_module(folder: Path, is_package: bool) -> str:
    present = sorted(path.name for path in folder.glob("*.py"))
    chosen = [name for name in ENTRY_FILES if name in present] or (["__init__.py"] if is_package else present)
    if not chosen or (len(chosen) > 1 and chosen[0] not in ENTRY_FILES):
        message = f"it has no {' or '.join(ENTRY_FILES)} at its top; give the entry point as MODULE:NAME (--entry)"
        raise FaultError(FindingKind.NO_ENTRY_POINT, message)
    stem = chosen[0].removesuffix(".py")
    return f"{folder.name}.{stem}".removesuffix(".__init__") if is_package else stem
