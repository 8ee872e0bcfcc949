"""Turning a case into the call that both sides get. Runs in the reference's sandbox."""

import inspect
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelgate.cases import layouts, values
from kernelgate.cases.regimes import CONTIGUOUS, OTHER_NUMBERS, REPEATED, UPSTREAM
from kernelgate.devices import tensors
from kernelgate.devices.tensors import same_bits
from kernelgate.formats.loading import user_code
from kernelgate.formats.reference import Reference
from kernelgate.guest import nesting
from kernelgate.guest.modules import STATE, build_module
from kernelgate.protocol.calls import Call, ModuleSetup, Operand, Variant
from kernelgate.protocol.faults import ProblemError
from kernelgate.report import Case, Point
from kernelgate.runtimes import device

Signature = tuple[torch.Size, torch.dtype]


@dataclass(frozen=True)
class Made:
    """Arguments as `make_inputs` or `make_module_args` returned them."""

    arguments: Any
    leaves: dict[str, Any]

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: leaf for name, leaf in self.leaves.items() if isinstance(leaf, Tensor)}


def seed_everything(seed: int) -> None:
    device.seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def make_inputs(reference: Reference, point: Point, seed: int, numbers: dict[str, float] | None = None) -> Made:
    """`numbers` replaces Python floats, by their paths."""
    seed_everything(seed)
    function = reference.target.function
    callee = function.forward if reference.spec.is_module else function  # type: ignore[attr-defined]
    return _made(reference, reference.make_inputs, "make_inputs", point, callee, numbers)


def make_module_args(reference: Reference, point: Point) -> Made:
    maker = reference.make_module_args or (lambda **_: ())
    return _made(reference, maker, "make_module_args", point, reference.target.function.__init__)


def _made(
    reference: Reference,
    maker: Callable[..., Any],
    name: str,
    point: Point,
    callee: Any,
    numbers: dict[str, float] | None = None,
) -> Made:
    with user_code(reference.target.root, f"`{name}`"):
        result = maker(**reference.arguments(point))
    if isinstance(result, dict):
        named = list(result.items())
    else:
        items = result if isinstance(result, tuple | list) else [result]
        named = list(zip(parameter_names(callee, len(items), reference.spec.is_module), items, strict=True))
    try:
        encoded = {key: nesting.encode(item, key, numbers) for key, item in named}
    except TypeError as error:
        raise ProblemError("bad_setting", f"in what `{name}` returns, {error}") from None
    keywords = [[key, item] for key, item in encoded.items()] if isinstance(result, dict) else []
    arguments = [[] if keywords else list(encoded.values()), {"dict": keywords}]
    return Made(arguments, {path: leaf for key, item in named for path, leaf in nesting.leaves(item, key)})


def parameter_names(function: Any, count: int, is_method: bool) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())[is_method:]
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "inputs")
    return [*names, *(f"{rest}[{index}]" for index in range(count))][:count]


def free_values(reference: Reference, made: dict[str, Tensor]) -> list[str]:
    floating = [name for name, tensor in made.items() if tensor.is_floating_point()]
    return [name for name in floating if not nesting.is_under(name, reference.fixed_values)]


def free_integers(reference: Reference, made: dict[str, Tensor]) -> list[str]:
    indices = [name for name, tensor in made.items() if tensor.dtype in (torch.int32, torch.int64)]
    return [name for name in indices if not nesting.is_under(name, reference.fixed_values)]


def free_numbers(reference: Reference, leaves: dict[str, Any]) -> list[str]:
    floats = [name for name, leaf in leaves.items() if isinstance(leaf, float) and math.isfinite(leaf)]
    return [name for name in floats if not nesting.is_under(name, reference.fixed_values)]


def free_layouts(reference: Reference, made: dict[str, Tensor]) -> list[str]:
    if reference.all_contiguous:
        return []
    return [name for name, tensor in made.items() if tensor.dim() and not nesting.is_under(name, reference.contiguous)]


def build_call(reference: Reference, case: Case, variant: Variant) -> Call:
    """The call with every layout as made, and without what only running the reference can tell."""
    made = make_inputs(reference, case.point, case.seed)
    if case.values == OTHER_NUMBERS:
        others = {
            name: values.other_number(made.leaves[name], i)
            for i, name in enumerate(free_numbers(reference, made.leaves))
        }
        made = make_inputs(reference, case.point, case.seed, others)
    given = made.tensors
    for name, tensor in given.items():
        if why := tensors.unfit(tensor):
            raise ProblemError("bad_setting", f"in what `make_inputs` returns, {name} {why}")
    free = free_values(reference, given)
    varied = values.vary_values({name: given[name].detach().cpu() for name in free}, case.values, case.values_of)
    if case.values == REPEATED:
        varied = {name: values.repeat_integers(given[name].cpu()) for name in free_integers(reference, given)}
    operands = {
        name: as_operand(varied.get(name, tensor), list(tensor.stride()), requires_grad=tensor.requires_grad)
        for name, tensor in given.items()
    }
    module = _module_setup(reference, case, variant) if reference.spec.is_module else None
    return Call(arguments=made.arguments, operands=operands, module=module, varied=free)


def as_operand(tensor: Tensor, strides: list[int], offset: int = 0, requires_grad: bool = False) -> Operand:
    once = tensor[tuple(slice(None) if stride else slice(1) for stride in strides)]
    array = tensors.to_array(once.expand(tensor.shape))
    return Operand(values=array, strides=strides, offset=offset, requires_grad=requires_grad)


def _module_setup(reference: Reference, case: Case, variant: Variant) -> ModuleSetup:
    made = make_module_args(reference, case.point)
    given = {name: tensors.to_array(tensor) for name, tensor in made.tensors.items()}
    setup = ModuleSetup(arguments=made.arguments, tensors=given, seed=case.seed + 1, state={})
    setup.mode = reference.spec.calling.mode
    with user_code(reference.target.root, "building the module"):
        state = build_module(reference.target, setup).state_dict(keep_vars=True)
    new: dict[int, Tensor] = {}  # tied parameters stay equal
    for name, tensor in state.items():
        setup.state[name] = built = tensors.to_array(tensor)
        # Where weights follow from the seed, a constructor may have read a single number out as a Python float.
        is_free = not nesting.is_under(STATE + name, reference.fixed_values) and not (setup.mode and built.size == 1)
        if variant.vary_state and is_free:
            varied = new.setdefault(id(tensor), values.vary_state(tensor.detach(), tensor.requires_grad))
            setup.state[name] = tensors.to_array(varied)
            setup.initial |= {name: built} if setup.mode and not same_bits(built, setup.state[name]) else {}
    return setup


def draw_upstream(outputs: dict[str, Signature], case: Case, variant: Variant) -> dict[str, Operand]:
    generator = torch.Generator().manual_seed(case.seed + 2)
    upstream = {}
    for name, (shape, dtype) in outputs.items():
        wide = torch.complex128 if dtype.is_complex else torch.float64 if dtype == torch.float64 else torch.float32
        drawn = torch.ones(shape) if variant.step else torch.randn(shape, dtype=wide, generator=generator)
        drawn = drawn.to(dtype)
        if case.values_of == UPSTREAM and drawn.is_floating_point():
            drawn = values.vary_values({name: drawn}, case.values, None).get(name, drawn)
        upstream[name] = as_operand(drawn, *layouts.lay_out(shape, case.upstream))
    return upstream


def arrange(reference: Reference, call: Call, case: Case) -> Call:
    """The same values in the case's layouts."""
    operands = dict(call.operands)
    if case.layout != CONTIGUOUS:
        made = {name: tensors.as_tensor(operand.values) for name, operand in operands.items()}
        for name in free_layouts(reference, made):
            if case.layout_of in (None, name):
                strides, offset = layouts.lay_out(made[name].shape, case.layout)
                operands[name] = operands[name].model_copy(update={"strides": strides, "offset": offset})
    rearranged = case.layout != CONTIGUOUS or (case.upstream != CONTIGUOUS and bool(call.upstream))
    return call.model_copy(update={"operands": operands, "rearranged": rearranged})
