"""kernelgate in a test suite."""

import difflib
import inspect
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kernelgate import local, pytest_plugin
from kernelgate.formats.catalog import HOOKS, SETTINGS
from kernelgate.formats.source import LIBRARY, REFERENCE_FILE
from kernelgate.model.errors import BadFileError, UsageError
from kernelgate.model.report import Report
from kernelgate.render.text import render
from kernelgate.testing import domain, patches
from kernelgate.testing.sending import Parcel, locate

__all__ = ["assert_equivalent"]

Code = str | os.PathLike[str] | Callable[..., Any]

_ENTRY_MODULE = "kernelgate_entry"
_DEFINITIONS = (*HOOKS, *SETTINGS)
# A class whose every instance is a copy of the caller's module.
_AS_A_CLASS = """class {name}(torch.nn.Module):
    forward = type({copy}).forward

    def __new__(cls):
        return {copy}
"""


def assert_equivalent(
    reference: Code, kernel: Code, example_inputs: Any = None, *, benchmark: bool = False, **options: Any
) -> Report:
    """Raises `AssertionError`, with the smallest failing case, unless the verdict is `passed`.

    Each side is a path, a function or a module. `options` are those of `kernelgate.verify`. Unless the reference is a
    path, they may also hold what a reference file defines. With neither `example_inputs` nor `make_inputs`, all of
    that comes from the reference's own module.
    """
    __tracebackhide__ = True
    _check_arguments(reference, kernel, options)
    definitions = {name: options.pop(name) for name in _DEFINITIONS if name in options}
    if (given := [*definitions, *["example_inputs"] * (example_inputs is not None)]) and not callable(reference):
        raise UsageError(f"{', '.join(given)} can be given only with a function as the reference")
    if pytest_plugin.seed is not None:
        options["seed"] = pytest_plugin.seed
    options.setdefault("cache", pytest_plugin.cache)
    ours, theirs, as_classes = Parcel(), Parcel(), _is_a_module(reference) and _is_a_module(kernel)
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
        try:
            paths, patched = [reference, kernel], patches.made_by_patchers()
            if callable(reference):
                _define(theirs, "reference", reference, as_classes)
                _define_inputs(theirs, reference, example_inputs, definitions)
                paths[0] = _write(theirs, Path(folder, "reference", REFERENCE_FILE), patched)
            if callable(kernel):
                name = "forward_backward" if getattr(kernel, "__name__", "") == "forward_backward" else "kernel"
                options["entry"] = f"{_ENTRY_MODULE}:{name}"
                _define(ours, name, kernel, as_classes)
                paths[1] = _write(ours, Path(folder, "submission", f"{_ENTRY_MODULE}.py"), patched)
        except BadFileError as error:
            raise UsageError(str(error)) from None
        report = local.verify(*paths, benchmark=benchmark, **options)  # type: ignore[arg-type]
    for finding in report.findings:  # it named copies in a folder that is gone
        finding.file = str(ours.bundle.files.get((finding.file or "").removeprefix(f"{LIBRARY}/"), "")) or finding.file
        finding.script = None if callable(reference) or callable(kernel) else finding.script
    names = {"reference": _title(reference), "submission": _title(kernel)}
    if callable(reference) or callable(kernel):
        names["replay"] = (
            f"pytest --kernelgate-seed {report.seed}" if pytest_plugin.is_active else f"seed={report.seed}"
        )
    report = report.model_copy(update=names)
    if report.verdict != "passed":
        output = "".join(f"\n  | {line}" for line in report.log.strip().splitlines()[-10:])
        raise AssertionError(render(report) + output)
    return report


def _check_arguments(reference: object, kernel: object, options: Mapping[str, Any]) -> None:
    __tracebackhide__ = True
    for role, code in (("reference", reference), ("kernel", kernel)):
        if not (callable(code) or isinstance(code, str | os.PathLike)):
            raise UsageError(f"the {role} must be a function or a path, and is a {type(code).__name__}")
    known = [*_DEFINITIONS, *list(inspect.signature(local.verify).parameters)[2:]]
    for name in (name for name in options if name not in known):
        if name in ("atol", "rtol"):
            raise UsageError(f"{name} is not needed, as rounding is allowed for; TOLERANCE is for an approximation")
        close = difflib.get_close_matches(name.upper(), known, 1) or difflib.get_close_matches(name, known, 1)
        raise UsageError(f"there is no option {name}" + (f"; did you mean {close[0]}?" if close else ""))


def _title(code: Code) -> str:
    if not callable(code):
        return os.fspath(code)
    found = locate(code)
    return f"{found[0].__name__}:{found[1]}" if found else getattr(code, "__qualname__", type(code).__name__)


def _is_a_module(code: object) -> bool:
    return "torch" in sys.modules and isinstance(code, sys.modules["torch"].nn.Module)


def _define(parcel: Parcel, name: str, code: object, as_a_class: bool) -> None:
    role = f"the {name}"
    if not _is_a_module(code):
        parcel.lines.append(f"{name} = {parcel.function(code, role)}")
    elif as_a_class:
        parcel.lines.append(_AS_A_CLASS.format(name=name, copy=parcel.value(code, role)))
    else:
        parcel.lines.append(
            f"{name} = {parcel.value(code, role)}.to(torch.accelerator.current_accelerator(True) or 'cpu').__call__"
        )


def _define_inputs(parcel: Parcel, reference: Callable[..., Any], examples: Any, definitions: dict[str, Any]) -> None:
    defined = set(definitions)
    if examples is not None:
        if "make_inputs" in definitions or isinstance(reference, type):
            raise UsageError("example_inputs take the place of make_inputs, and need a function or a built module")
        chosen = domain.choose(reference, examples).narrowed(definitions.get("DOMAIN", {}))
        print(f"kernelgate chose these inputs:\n\n{chosen}\n")
        parcel.lines += [f"KEPT = {parcel.value(chosen.kept, 'an example')}", chosen.source]
        definitions = {"BENCHMARKS": [chosen.example]} | definitions | {"DOMAIN": chosen.domain}
        defined |= {"make_inputs", "DOMAIN"}
    elif "make_inputs" not in definitions and (found := locate(reference)):
        names = [name for name in _DEFINITIONS if name in vars(found[0])]
        parcel.lines += [f"{name} = {parcel.name(found[0], name)}" for name in names]
        defined |= set(names)
    if absent := [name for name in ("make_inputs", "DOMAIN") if name not in defined]:
        raise UsageError(f"give example_inputs, or {' and '.join(absent)} as keywords or in the reference's own module")
    parcel.lines += [f"{name} = {parcel.value(value, name)}" for name, value in definitions.items()]


def _write(parcel: Parcel, file: Path, patched: list[tuple[object, str | None]]) -> Path:
    """Without the patches, a test that sets a block size or picks a code path would pass by checking the default."""
    patches.pass_on(parcel, patched)
    return parcel.write(file, patches.environment(parcel.bundle))
