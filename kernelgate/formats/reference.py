"""Reading a reference file's functions and settings. Runs inside a sandbox."""

import ast
import difflib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch

from kernelgate.aten.dtypes import dtype_name
from kernelgate.formats.catalog import HOOKS, PATH_SETTINGS, SETTINGS
from kernelgate.formats.source import REFERENCE_FILE
from kernelgate.formats.submission import Target, is_module_class
from kernelgate.model.codes import Reason, Unchecked
from kernelgate.model.report import Gap, Label, Level, Point, Precision, Requirement, Rule
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.spec import Axis, Calling, Spec

MAX_AXES, MAX_LISTED_VALUES, MAX_BENCHMARKS = 32, 10_000, 64
_FUNCTIONS = ("reference", *HOOKS)

# A peer's rule: from the point, the inputs, the reference's results and the submission's, to its complaint.
OwnRule = Callable[[dict[str, Any], Any, Any, Any], str | None]


@dataclass(frozen=True)
class Reference:
    spec: Spec
    target: Target
    make_inputs: Callable[..., Any]
    make_module_args: Callable[..., Any] | None = None
    valid: Callable[..., Any] | None = None
    check: Callable[..., Any] | None = None
    own_rule: OwnRule | None = None
    fixed_values: list[str] = field(default_factory=list)
    contiguous: list[str] = field(default_factory=list)
    all_contiguous: bool = False
    may_overwrite: list[str] = field(default_factory=list)
    labelled: dict[str, Any] = field(default_factory=dict)  # values of DOMAIN that JSON cannot hold, by their label

    def arguments(self, point: Point) -> dict[str, Any]:
        return {name: self.labelled.get(f"{name}={label!r}", label) for name, label in point.items()}


def from_names(root: Path, names: dict[str, Any]) -> Reference:
    for name in ("reference", "make_inputs", "DOMAIN"):
        require(name in names, f"it does not define `{name}`")
    for name in _FUNCTIONS:
        require(name not in names or callable(names[name]), f"`{name}` must be a function")
    require(
        not isinstance(names["reference"], torch.nn.Module),
        "`reference` must be a function or an nn.Module class, not an instance",
    )

    labelled: dict[str, Any] = {}
    axes = _axes(names["DOMAIN"], labelled)
    spec = Spec(
        axes=axes,
        benchmarks=_benchmarks(names.get("BENCHMARKS", []), axes, labelled),
        rule=_rule(names),
        calling=Calling(is_module=is_module_class(names["reference"])),
        has_check="check" in names,
    )
    contiguous = names.get("CONTIGUOUS", False)
    reference = Reference(
        spec=spec,
        target=Target(names["reference"], "reference", root),
        make_inputs=names["make_inputs"],
        make_module_args=names.get("make_module_args"),
        valid=names.get("valid"),
        check=names.get("check"),
        fixed_values=_paths("FIXED_VALUES", names.get("FIXED_VALUES", [])),
        contiguous=[] if isinstance(contiguous, bool) else _paths("CONTIGUOUS", contiguous),
        all_contiguous=contiguous is True,
        may_overwrite=_paths("MAY_OVERWRITE", names.get("MAY_OVERWRITE", [])),
        labelled=labelled,
    )
    for name in (name for name in PATH_SETTINGS if names.get(name)):
        spec.settings[name] = "all" if names[name] is True else ", ".join(_paths(name, names[name]))
    if fixed := [path for path in reference.fixed_values if path not in reference.may_overwrite]:
        text = f"values of {', '.join(fixed[:20])} other than those that the reference makes"
        spec.gaps.append(Gap.of(Unchecked.FIXED_VALUES, text))
    return reference


def require(condition: object, message: str) -> None:
    if not condition:
        raise FaultError(Reason.BAD_SETTING, message)


def refuse_misspellings(tree: ast.Module, names: dict[str, Any]) -> None:
    """A setting that is silently ignored changes verdicts. A name that the file itself uses is a helper."""
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    absent = {name.lower(): name for name in (*_FUNCTIONS, *SETTINGS) if name not in names}
    for statement in tree.body:
        targets = getattr(statement, "targets", [getattr(statement, "target", statement)])
        for name in (getattr(target, "id", None) or getattr(target, "name", "") for target in targets):
            if name not in used and (close := difflib.get_close_matches(name.lower(), absent, 1, 0.8)):
                message = f"`{name}` is not a setting; did you mean `{absent[close[0]]}`?"
                raise FaultError(Reason.BAD_SETTING, message, REFERENCE_FILE, statement.lineno)


def _label(name: str, value: Any, labelled: dict[str, Any]) -> Label:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        plain: Label = value
        return plain
    text = dtype_name(value) if isinstance(value, torch.dtype) else getattr(value, "__name__", None) or repr(value)
    text = text.split(" at 0x")[0][:200]  # an address differs from one process to the next
    while (known := labelled.setdefault(f"{name}={text!r}", value)) is not value and repr(known) != repr(value):
        text += "'"
    return text


def _axes(domain: Any, labelled: dict[str, Any]) -> list[Axis]:
    require(isinstance(domain, dict), "DOMAIN must be a dict from make_inputs' keywords to ranges or lists")
    require(len(domain) <= MAX_AXES, f"DOMAIN has more than {MAX_AXES} keys")
    axes = []
    for name, values in domain.items():
        require(isinstance(name, str) and name.isidentifier(), f"DOMAIN's key {name!r} is not a keyword")
        require(
            isinstance(values, range | list | tuple) and values, f"DOMAIN[{name!r}] must be a non-empty range or list"
        )
        if isinstance(values, range):
            values = values if values.step > 0 else values[::-1]
            require(max(-values[0], values[-1]) < 2**62, f"DOMAIN[{name!r}] must stay between -2**62 and 2**62")
            axes.append(Axis(name=name, span=(values.start, values.stop, values.step), is_size=True))
            continue
        require(len(values) <= MAX_LISTED_VALUES, f"DOMAIN[{name!r}] lists more than {MAX_LISTED_VALUES} values")
        labels: list[Any] = [_label(name, value, labelled) for value in values]
        is_size = all(type(label) is int for label in labels)
        is_dtype = all(isinstance(value, torch.dtype) for value in values)
        axes.append(
            Axis(name=name, labels=sorted(set(labels)) if is_size else labels, is_size=is_size, is_dtype=is_dtype)
        )
    return axes


def _benchmarks(points: Any, axes: list[Axis], labelled: dict[str, Any]) -> list[Point]:
    is_list = isinstance(points, list | tuple) and all(isinstance(point, dict) for point in points)
    require(is_list, "BENCHMARKS must be a list of dicts")
    require(len(points) <= MAX_BENCHMARKS, f"BENCHMARKS has more than {MAX_BENCHMARKS} points")
    keys = [axis.name for axis in axes]
    for index, point in enumerate(points):
        require(set(point) == set(keys), f"BENCHMARKS[{index}] has the keys {list(point)}, but DOMAIN has {keys}")
    return [{name: _label(name, point[name], labelled) for name in keys} for point in points]


def _rule(names: dict[str, Any]) -> Rule:
    chosen = {}
    for setting, allowed in (("EQUIVALENCE", get_args(Level)), ("PRECISION", get_args(Precision))):
        chosen[setting.lower()] = value = names.get(setting, allowed[0])
        require(value in allowed, f"{setting} is {value!r}; it must be one of {', '.join(map(repr, allowed))}")
    tolerance = names.get("TOLERANCE", {})
    require(isinstance(tolerance, dict), "TOLERANCE must be a dict with 'atol', 'rtol' or both")
    for key, value in tolerance.items():
        require(key in ("atol", "rtol"), f"TOLERANCE has the key {key!r}; it takes 'atol' and 'rtol'")
        require(isinstance(value, int | float) and 0 <= value < math.inf, f"TOLERANCE[{key!r}] must be 0 or more")
    required, known = names.get("REQUIRE", []), get_args(Requirement)
    required = [required] if isinstance(required, str) else required
    is_known = isinstance(required, list | tuple | set) and all(name in known for name in required)
    require(is_known, f"REQUIRE is {required!r}; it must be a list of some of {', '.join(known)}")
    return Rule(**chosen, **tolerance, require=[name for name in known if name in required])


def _paths(setting: str, value: Any) -> list[str]:
    value = [value] if isinstance(value, str) else value
    is_list = isinstance(value, list | tuple | set) and all(isinstance(path, str) for path in value)
    require(is_list, f"{setting} must be a list of argument names")
    return [path.replace('"', "'") for path in value]
