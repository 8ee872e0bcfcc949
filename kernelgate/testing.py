"""kernelgate in a test suite."""

import contextlib
import difflib
import inspect
import os
import re
import tempfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kernelgate import local, pytest_plugin
from kernelgate.formats.catalog import HOOKS, SETTINGS
from kernelgate.formats.importable import LIBRARY, PREAMBLE, Bundle, locate
from kernelgate.formats.source import REFERENCE_FILE
from kernelgate.model.errors import BadFileError, UsageError
from kernelgate.model.report import Report
from kernelgate.render.text import render

__all__ = ["assert_equivalent"]

Code = str | os.PathLike[str] | Callable[..., Any]

_ENTRY_MODULE = "kernelgate_entry"
_DEFINITIONS = (*HOOKS, *SETTINGS)


def assert_equivalent(reference: Code, kernel: Code, *, benchmark: bool = False, **options: Any) -> Report:
    """Raises `AssertionError`, with the smallest failing case, unless the verdict is `passed`.

    Each side is a path, or a function or module class that can be imported. `options` are those of `kernelgate.verify`.
    With a function as the reference they may also hold what a reference file defines, such as `make_inputs` and
    `DOMAIN`; without `make_inputs`, all of that comes from the function's own module.
    """
    __tracebackhide__ = True
    _check_arguments(reference, kernel, options)
    definitions = {name: options.pop(name) for name in _DEFINITIONS if name in options}
    if definitions and not callable(reference):
        raise UsageError(f"{', '.join(definitions)} can be given only with a function as the reference")
    if pytest_plugin.seed is not None:
        options["seed"] = pytest_plugin.seed
    ours = Bundle()
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
        try:
            specification = _write_reference(reference, definitions, Path(folder, "reference"))
            submission = _write_submission(kernel, ours, Path(folder, "submission"), options)
        except BadFileError as error:
            raise UsageError(str(error)) from None
        report = local.verify(specification, submission, benchmark=benchmark, **options)
    for finding in report.findings:  # it named copies in a folder that is gone
        finding.file = str(ours.files.get((finding.file or "").removeprefix(f"{LIBRARY}/"), "")) or finding.file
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
    module, name = locate(code, "it")
    return f"{module.__name__}:{name}"


def _write_reference(reference: Code, definitions: dict[str, Any], folder: Path) -> local.PathLike:
    if not callable(reference):
        return reference
    bundle = Bundle()
    lines = {"reference": bundle.expression(reference, "the reference")}
    if "make_inputs" not in definitions:
        module = locate(reference, "the reference")[0]
        lines |= {name: f"import_module({module.__name__!r}).{name}" for name in _DEFINITIONS if name in vars(module)}
    lines |= {name: _literal(value, name, bundle) for name, value in definitions.items()}
    if absent := [name for name in ("make_inputs", "DOMAIN") if name not in lines]:
        raise UsageError(f"the reference needs {' and '.join(absent)}, as keywords or in its own module")
    # The caller's own module may be named `reference` too.
    body = ["del sys.modules[__name__]", *(f"{name} = {value}" for name, value in lines.items()), *_patches(bundle)]
    return _write(folder / REFERENCE_FILE, body, bundle)


def _write_submission(kernel: Code, bundle: Bundle, folder: Path, options: dict[str, Any]) -> local.PathLike:
    if not callable(kernel):
        return kernel
    expression = bundle.expression(kernel, "the kernel")
    name = "forward_backward" if expression.endswith(".forward_backward") else "kernel"
    options["entry"] = f"{_ENTRY_MODULE}:{name}"
    return _write(folder / f"{_ENTRY_MODULE}.py", [f"{name} = {expression}", *_patches(bundle)], bundle)


def _patches(bundle: Bundle) -> list[str]:
    """Without these, a test that sets a block size or picks a code path would pass by checking the default."""
    lines = []
    for module, name, value in bundle.patched():
        if value is None or type(value) in (bool, int, float, str):
            lines.append(f"import_module({module!r}).{name} = {_literal(value, name, bundle)}")
        else:
            warnings.warn(f"{module}.{name} is patched, but the sandbox runs it as its file has it", stacklevel=4)
    return lines


def _write(file: Path, lines: list[str], bundle: Bundle) -> Path:
    file.parent.mkdir()
    file.write_text(PREAMBLE + "\n".join(lines) + "\n", encoding="utf-8")
    bundle.write_to(file.parent)
    return file.parent


def _literal(value: Any, name: str, bundle: Bundle) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_literal(item, name, bundle)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple | set):
        items = "".join(f"{_literal(item, name, bundle)}, " for item in value)
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"
    if type(value) is float:
        return f"float('{value}')"
    if value is None or type(value) in (bool, int, str, range) or re.fullmatch(r"torch\.\w+", repr(value)):
        return repr(value)
    with contextlib.suppress(AttributeError):  # a numpy scalar
        return _literal(value.item(), name, bundle)
    if not callable(value):
        raise UsageError(f"{name} holds {value!r}, which cannot be passed to another process")
    return bundle.expression(value, name)
