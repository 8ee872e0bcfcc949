"""Turning a case into the call that both sides get. Runs in the reference's sandbox."""

import contextlib
import math
import random
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from kernelgate import devices
from kernelgate.aten import nesting
from kernelgate.aten.dtypes import is_real
from kernelgate.cases import layouts, values
from kernelgate.devices import tensors
from kernelgate.formats.loading import user_code
from kernelgate.formats.reference import Reference
from kernelgate.guest.modules import build_module
from kernelgate.model.codes import Reason
from kernelgate.model.regimes import CONTIGUOUS, OTHER_NUMBERS, REPEATED, UPSTREAM
from kernelgate.model.report import Case, Point
from kernelgate.protocol.calls import Call, ModuleSetup, Operand, Style
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.keys import STATE
from kernelgate.uses import USES

Signature = tuple[torch.Size, torch.dtype]


@dataclass(frozen=True)
class Made:
    """Arguments as `make_inputs` or `make_module_args` returned them."""

    arguments: Any
    leaves: dict[str, Any]
    places: dict[str, str]  # of each argument in what was returned, as in `[0]`

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: leaf for name, leaf in self.leaves.items() if isinstance(leaf, Tensor)}


def seed_everything(seed: int) -> None:
    devices.current().seed(seed)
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
        named = list(zip(nesting.parameter_names(callee, len(items), reference.spec.is_module), items, strict=True))
    try:
        encoded = {key: nesting.encode(item, key, numbers) for key, item in named}
    except TypeError as error:
        raise FaultError(Reason.BAD_SETTING, f"in what `{name}` returns, {error}") from None
    keywords = [[key, item] for key, item in encoded.items()] if isinstance(result, dict) else []
    arguments = [[] if keywords else list(encoded.values()), {"dict": keywords}]
    places = {key: f"[{key!r}]" if keywords else f"[{at}]" for at, (key, _) in enumerate(named)}
    return Made(arguments, {path: leaf for key, item in named for path, leaf in nesting.leaves(item, key)}, places)


def free_values(reference: Reference, made: dict[str, Tensor]) -> list[str]:
    floating = [name for name, tensor in made.items() if is_real(tensor.dtype)]
    return [name for name in floating if not nesting.is_under(name, reference.fixed_values)]


def free_integers(
    reference: Reference, made: dict[str, Tensor], dtypes: Collection[torch.dtype] = (torch.int32, torch.int64)
) -> list[str]:
    indices = [name for name, tensor in made.items() if tensor.dtype in dtypes]
    return [name for name in indices if not nesting.is_under(name, reference.fixed_values)]


def free_numbers(reference: Reference, leaves: dict[str, Any]) -> list[str]:
    floats = [name for name, leaf in leaves.items() if isinstance(leaf, float) and math.isfinite(leaf)]
    return [name for name in floats if not nesting.is_under(name, reference.fixed_values)]


def free_layouts(reference: Reference, made: dict[str, Tensor]) -> list[str]:
    if reference.all_contiguous:
        return []
    return [name for name, tensor in made.items() if tensor.dim() and not nesting.is_under(name, reference.contiguous)]


def build_call(reference: Reference, case: Case, style: Style, *, is_large: bool, with_module: bool = True) -> Call:
    """The call with every layout as made, and without what only running the reference can tell."""
    made = _drawn(reference, case, is_large)
    given = made.tensors
    for name, tensor in given.items():
        if why := tensors.unfit(tensor):
            raise FaultError(Reason.BAD_SETTING, f"in what `make_inputs` returns, {name} {why}")
    free = free_values(reference, given)
    varied = values.vary_values({name: given[name].detach() for name in free}, case.values, case.values_of)
    if case.values == REPEATED:
        varied = {name: values.repeat_integers(given[name].cpu()) for name in free_integers(reference, given)}
    varied |= USES[case.use].vary({name: tensor.detach() for name, tensor in (given | varied).items()}, case)
    layouts_as_made = {name: (list(tensor.stride()), 0) for name, tensor in given.items()}
    operands = as_operands(given | varied, layouts_as_made, [name for name in given if given[name].requires_grad])
    for name, (first, offset, length) in _overlapping(given).items():
        operands[name].shares, operands[name].offset = (first, length), offset
    module = _module_setup(reference, case, style) if reference.spec.is_module and with_module else None
    return Call(
        arguments=made.arguments,
        operands=operands,
        module=module,
        varied=free,
        is_large=is_large,
        use=case.use,
        use_of=case.use_of,
    )


def _overlapping(given: dict[str, Tensor]) -> dict[str, tuple[str, int, int]]:
    """For each input that has elements in common with another: the first of them, its offset, and their length."""
    groups: dict[object, dict[str, Tensor]] = {}
    for name, tensor in given.items():
        if tensor.numel() and not tensor.is_meta and 0 not in tensor.stride():
            groups.setdefault((tensor.untyped_storage().data_ptr(), tensor.dtype), {})[name] = tensor
    found: dict[str, tuple[str, int, int]] = {}
    for group in (group for group in groups.values() if len(group) > 1):
        start = min(int(tensor.storage_offset()) for tensor in group.values())
        offsets = {name: int(tensor.storage_offset()) - start for name, tensor in group.items()}
        length = max(offsets[name] + layouts.span(tensor.shape, tensor.stride()) for name, tensor in group.items())
        taken = torch.zeros(length, dtype=torch.bool)
        for name, tensor in group.items():
            taken.as_strided(tensor.shape, tensor.stride(), offsets[name]).fill_(True)
        if int(taken.sum()) < sum(tensor.numel() for tensor in group.values()):
            found |= {name: (next(iter(group)), offsets[name], length) for name in group}
    return found


class _HighestDraw(TorchDispatchMode):
    """One element of each `randint` is the highest possible, so that a few indices reach a large table's end."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        drawn = func(*args, **kwargs or {})
        if func.overloadpacket is torch.ops.aten.randint and drawn.numel():
            drawn[(-1,) * drawn.dim()] = args[isinstance(args[1], int)] - 1
        return drawn


def _drawn(reference: Reference, case: Case, is_large: bool) -> Made:
    """Small inputs are drawn on the CPU, so that a seed means the same values on every machine."""
    with _HighestDraw() if is_large else contextlib.nullcontext():
        if is_large and (device := devices.current()).is_gpu:
            with contextlib.suppress(FaultError), torch.device(device.name):  # its own generator may be the CPU's
                return make_inputs(reference, case.point, case.seed)
        made = make_inputs(reference, case.point, case.seed)
    if case.values != OTHER_NUMBERS:
        return made
    floats = enumerate(free_numbers(reference, made.leaves))
    others = {name: values.other_number(made.leaves[name], position) for position, name in floats}
    return make_inputs(reference, case.point, case.seed, others)


def as_operands(
    given: dict[str, Tensor],
    laid_out: dict[str, tuple[list[int], int]],
    differentiated: Collection[str] = (),
    *,
    on_host: bool = False,
) -> dict[str, Operand]:
    """`laid_out` holds each one's strides and offset."""

    def as_placed(tensor: Tensor, strides: list[int]) -> Tensor:
        return tensor[tuple(slice(None) if stride else slice(1) for stride in strides)].expand(tensor.shape)

    placed = {name: as_placed(tensor, laid_out[name][0]) for name, tensor in given.items()}
    shared = devices.current().share(placed, on_host=on_host)
    return {
        name: Operand(values=shared[name], strides=strides, offset=offset, requires_grad=name in differentiated)
        for name, (strides, offset) in laid_out.items()
    }


def _module_setup(reference: Reference, case: Case, style: Style) -> ModuleSetup:
    if module_seed := style.module_seed or case.module_seed:
        seed_everything(module_seed)
    made, share = make_module_args(reference, case.point), devices.current().share
    setup = ModuleSetup(arguments=made.arguments, tensors=share(made.tensors), seed=case.seed + 1, state={})
    setup.mode, setup.seed = reference.spec.calling.mode, module_seed or setup.seed
    with user_code(reference.target.root, "building the module"):
        built = build_module(reference.target, setup).state_dict(keep_vars=True)
    state = dict(built)
    new: dict[int, Tensor] = {}  # tied parameters stay equal
    for name, tensor in built.items():
        # Where weights follow from the seed, a constructor may have read a single number out as a Python float.
        is_fixed = nesting.is_under(STATE + name, reference.fixed_values) or (setup.mode and tensor.numel() == 1)
        if style.vary_state and not is_fixed:
            state[name] = new.setdefault(id(tensor), values.vary_state(tensor, tensor.requires_grad))
    if style.vary_state:
        seed_everything(case.seed)
        trained = {STATE + name: state[name].requires_grad_() for name in state if built[name].requires_grad}
        new = {}
        for path, tensor in USES[case.use].vary(trained, case).items():
            name = path.removeprefix(STATE)
            state[name] = new.setdefault(id(built[name]), tensor)
    setup.state = share(state)
    setup.initial = share({name: built[name] for name in built if state[name] is not built[name]})
    return setup


def draw_upstream(outputs: dict[str, Signature], case: Case, style: Style, *, is_large: bool) -> dict[str, Operand]:
    device = devices.current().name if is_large else "cpu"
    generator = torch.Generator(device).manual_seed(case.seed + 2)
    drawn = {}
    for name, (shape, dtype) in outputs.items():
        wide = torch.complex128 if dtype.is_complex else torch.float64 if dtype == torch.float64 else torch.float32
        drawn[name] = (
            torch.ones(shape) if style.step else torch.randn(shape, dtype=wide, device=device, generator=generator)
        )
        drawn[name] = drawn[name].to(dtype)
        if case.values_of == UPSTREAM and dtype.is_floating_point:
            drawn |= values.vary_values({name: drawn[name]}, case.values, None)
    return as_operands(drawn, {name: layouts.lay_out(tensor.shape, case.upstream) for name, tensor in drawn.items()})


def arrange(reference: Reference, call: Call, case: Case) -> Call:
    """The same values in the case's layouts."""
    operands = dict(call.operands)
    if case.layout != CONTIGUOUS:
        made = {name: torch.empty(operand.shape, device="meta") for name, operand in operands.items()}
        for name in free_layouts(reference, made):
            if case.layout_of in (None, name) and operands[name].shares is None:
                strides, offset = layouts.lay_out(made[name].shape, case.layout)
                operands[name] = operands[name].model_copy(update={"strides": strides, "offset": offset})
    rearranged = case.layout != CONTIGUOUS or (case.upstream != CONTIGUOUS and bool(call.upstream))
    return call.model_copy(update={"operands": operands, "rearranged": rearranged})
