"""A call's arguments without their values. Each leaf is named by the Python expression that reaches it."""

import contextlib
import copy
import inspect
import keyword
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from types import FrameType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.aten import nesting
from kernelgate.formats.loading import user_code
from kernelgate.formats.reference import Reference
from kernelgate.guest import inputs
from kernelgate.model.report import Point

SELF = "self"
_PLAIN = (type(None), bool, int, float, str, torch.dtype)


def is_setting(path: str) -> bool:
    """Whether it leads into a module."""
    return re.match(rf"(isinstance\(|getattr\()*{SELF}\b", path) is not None


def is_plain(value: object) -> bool:
    """Whether source code can spell the value."""
    if type(value) in (tuple, list, torch.Size):
        return all(map(is_plain, value))  # type: ignore[call-overload]
    return type(value) in _PLAIN


def signature_of(reference: Reference) -> inspect.Signature:
    """With `self` first, for a module."""
    function = reference.target.function
    try:
        signature = inspect.signature(function.forward if reference.spec.is_module else function)  # type: ignore[attr-defined]
    except (TypeError, ValueError):
        return inspect.signature(lambda *inputs: None)
    parameters = list(signature.parameters.values())
    if reference.spec.is_module:
        parameters[0] = parameters[0].replace(name=SELF)
    return signature.replace(parameters=parameters)


@dataclass
class Walk:
    """Copies arguments with their leaves swapped, and notes what it meets on the way."""

    swap: Callable[[str, Any], Any]
    leaves: dict[str, Any] = field(default_factory=dict)  # as they were
    swapped: dict[str, Any] = field(default_factory=dict)
    settings: set[type] = field(default_factory=set)  # the dataclasses among them
    structure: list[str] = field(default_factory=list)  # conditions, each safe to test after those before it
    modules: dict[str, nn.Module] = field(default_factory=dict)  # the copies
    attributes: dict[tuple[int, str], str] = field(default_factory=dict)  # paths, by a copy's id and a name
    _seen: dict[int, tuple[str, Any]] = field(default_factory=dict)

    def visit(self, value: Any, path: str) -> Any:
        if isinstance(value, Tensor | nn.Module) and id(value) in self._seen:
            first, swapped = self._seen[id(value)]
            self.structure.append(f"{path} is {first}")
            return swapped
        if isinstance(value, nn.Module):
            return self._module(value, path)
        if isinstance(value, Mapping) and all(map(is_plain, value)):
            self.structure.append(f"isinstance({path}, dict) and list({path}) == {list(value)!r}")
            return {key: self.visit(item, f"{path}[{key!r}]") for key, item in value.items()}
        if isinstance(value, tuple | list):
            self.structure.append(f"isinstance({path}, tuple | list) and len({path}) == {len(value)}")
            items = [self.visit(item, f"{path}[{index}]") for index, item in enumerate(value)]
            return type(value)(*items) if hasattr(value, "_fields") else _sequence(value, items)
        if isinstance(value, SimpleNamespace) or (is_dataclass(value) and hasattr(value, "__dict__")):
            settings = copy.copy(value)
            vars(settings).update({name: self.visit(item, f"{path}.{name}") for name, item in vars(value).items()})
            if is_dataclass(value):
                self.settings.add(type(value))
                self.attributes |= {(id(settings), name): f"{path}.{name}" for name in vars(value)}
            return settings
        self.leaves[path] = value
        swapped = self.swapped[path] = self.swap(path, value)
        if isinstance(value, Tensor):
            self._seen[id(value)] = path, swapped
        return swapped

    def _module(self, module: nn.Module, path: str) -> nn.Module:
        twin = self.modules[path] = copy.copy(module)
        self._seen[id(module)] = path, twin
        for table in ("_parameters", "_buffers", "_modules"):
            members = vars(module)[table].items()
            vars(twin)[table] = {name: self.visit(member, member_path(module, path, name)) for name, member in members}
        for name, value in vars(module).items():
            if name in BOOKKEEPING:
                continue
            where = self.attributes[id(twin), name] = member_path(module, path, name)
            vars(twin)[name] = self.visit(value, where)
        return twin


BOOKKEEPING = set(vars(nn.Module())) - {"training"}


def _sequence(original: Any, items: list[Any]) -> Any:
    return items if isinstance(original, list) else tuple(items)


def member_path(module: nn.Module, path: str, name: str) -> str:
    if name.isdigit() and isinstance(module, nn.Sequential | nn.ModuleList | nn.ParameterList):
        return f"{path}[{name}]"
    return f"{path}.{name}" if name.isidentifier() and not keyword.iskeyword(name) else f"getattr({path}, {name!r})"


@dataclass(eq=False)
class Sample:
    point: Point
    arguments: dict[str, Any]  # by parameter, with tensors on the meta device
    leaves: dict[str, Any]
    structure: list[str]
    module_types: list[str]
    differentiable: list[str]  # in the order in which a step returns their gradients
    paths: dict[str, str]  # by the judge's name for each tensor
    integers: dict[str, int]  # the variables of `make_inputs`, which are good names for sizes
    modules: dict[str, nn.Module]
    twins: dict[str, Any]  # the leaves that `arguments` holds

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {path: leaf for path, leaf in self.leaves.items() if isinstance(leaf, Tensor)}

    @property
    def form(self) -> tuple[Any, ...]:
        """Samples of one form have the same sizes to speak of."""
        numbers = [path for path, leaf in self.leaves.items() if type(leaf) is int]
        return *self.structure, *numbers, *((path, tensor.dim()) for path, tensor in self.tensors.items())


def hollow(tensor: Tensor) -> Tensor:
    empty = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
    return empty.requires_grad_(tensor.requires_grad)


def take_sample(reference: Reference, point: Point) -> Sample:
    with _noting_integers(reference.make_inputs) as integers:
        made = inputs.make_inputs(reference, point, 0)
    given = {name: hollow(tensor) for name, tensor in made.tensors.items()}
    args, kwargs = nesting.decode(made.arguments, given)
    wanted = [tensor for tensor in given.values() if tensor.requires_grad]
    with user_code(reference.target.root, "`reference`"):
        if reference.spec.is_module:
            module = _build_module(reference, point)
            wanted += [tensor for tensor in module.parameters() if tensor.requires_grad]
            args = [module, *args]
        signature = signature_of(reference)
        arguments = dict(signature.bind(*args, **kwargs).arguments)
    for name, parameter in signature.parameters.items():
        if name not in arguments and is_plain(parameter.default):
            arguments[name] = parameter.default
        elif name not in arguments and parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            arguments[name] = () if parameter.kind == parameter.VAR_POSITIONAL else {}
    walk = Walk(lambda _, leaf: hollow(leaf) if isinstance(leaf, Tensor) else leaf)
    arguments = {name: walk.visit(arguments[name], name) for name in signature.parameters if name in arguments}
    paths = {id(leaf): path for path, leaf in walk.leaves.items() if isinstance(leaf, Tensor)}
    return Sample(
        point=point,
        arguments=arguments,
        leaves={path: hollow(leaf) if isinstance(leaf, Tensor) else leaf for path, leaf in walk.leaves.items()},
        structure=walk.structure,
        module_types=[type(part).__name__ for part in arguments[SELF].modules()][1:] if walk.modules else [],
        differentiable=[paths[id(tensor)] for tensor in wanted],
        paths={name: paths[id(tensor)] for name, tensor in given.items()},
        integers=integers,
        modules=walk.modules,
        twins=walk.swapped,
    )


@contextlib.contextmanager
def _noting_integers(function: Callable[..., Any]) -> Iterator[dict[str, int]]:
    integers: dict[str, int] = {}

    def watch(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return":
            integers.update({name: value for name, value in frame.f_locals.items() if type(value) is int})
        return watch if frame.f_code is getattr(function, "__code__", None) else None

    before = sys.gettrace()
    sys.settrace(watch)
    try:
        yield integers
    finally:
        sys.settrace(before)


def _build_module(reference: Reference, point: Point) -> nn.Module:
    made = reference.make_module_args(**reference.arguments(point)) if reference.make_module_args else ()
    module: nn.Module
    if isinstance(made, dict):
        module = reference.target.function(**made)
    else:
        module = reference.target.function(*(made if isinstance(made, tuple | list) else [made]))
    return module
