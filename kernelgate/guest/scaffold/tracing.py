"""One trace of the reference and its backward pass, with symbolic sizes."""

import contextlib
import functools
import inspect
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from kernelgate.aten import nesting
from kernelgate.backends.origins import library_file
from kernelgate.formats.loading import user_code
from kernelgate.formats.reference import Reference
from kernelgate.guest.scaffold.backward import differentiate
from kernelgate.guest.scaffold.body import Body
from kernelgate.guest.scaffold.names import Names, identifier
from kernelgate.guest.scaffold.program import ACCUMULATE, Refusal
from kernelgate.guest.scaffold.reads import Answer
from kernelgate.guest.scaffold.recording import WAY_OUT, Divides, Recorder, Spellings
from kernelgate.guest.scaffold.samples import SELF, Sample, Walk, is_plain, is_setting, signature_of
from kernelgate.guest.scaffold.scalars import SYMBOLIC, Scalars, is_instance, length
from kernelgate.guest.scaffold.scopes import following_modules
from kernelgate.guest.scaffold.simplify import simplify
from kernelgate.guest.scaffold.sizes import Sizes


@dataclass
class Tracer:
    reference: Reference
    sample: Sample
    sizes: Sizes
    names: Names
    device: str
    step: bool
    strides: dict[str, list[int]] = field(default_factory=dict)  # by path, where they are not the sample's
    symbolic: bool = True  # off: every number is fixed, for operators that cannot be traced otherwise
    answers: list[Answer] = field(default_factory=list)  # what a real call read into Python

    def trace(self) -> Body:
        multiples: dict[str, int] = {}
        while True:
            try:
                return self._attempt(multiples)
            except Divides:
                multiples |= self._recorder.multiples

    def _attempt(self, multiples: dict[str, int]) -> Body:
        root, names = self.reference.target.root, Names(self.names.taken)
        self._scalars = Scalars(root)
        self._recorder = recorder = Recorder(root, self._scalars, names)
        recorder.common_factors = {n: size.common_factor for n, size in self.sizes.free.items() if n not in multiples}
        self._body = body = Body(self.sample, self.sizes, names, recorder.program, self.step, dict(multiples))
        self._fakes: dict[str, Tensor] = {}
        self._floats: dict[str, Any] = {}
        recorder.answers = iter(self.answers)
        self._symbols = {name: self._symbol(name, value) for name, value in self.sizes.values_at(self.sample).items()}
        for name, place in self.sizes.named_products.items():
            self._scalars.name_product(self._product(*place), name)
        try:
            with user_code(root, "tracing it"), self._faking():
                self._run()
        finally:
            if recorder.refusal is not None:
                raise recorder.refusal
        body.assumptions = self._scalars.assumptions()
        simplify(body.program)
        return body

    @contextlib.contextmanager
    def _faking(self) -> Iterator[None]:
        mode = FakeTensorMode(shape_env=self._scalars.environment, allow_non_fake_inputs=True, static_shapes=False)
        with contextlib.ExitStack() as stack:
            stack.enter_context(mode)
            if self.symbolic:
                stack.enter_context(enable_python_dispatcher())
            try:
                yield
            except GuardOnDataDependentSymNode as error:
                message = f"what it does depends on a size that the data decides; {WAY_OUT}"
                raise Refusal(message, self._recorder.lines.raising(error)) from None

    def _symbol(self, name: str, value: int) -> Any:
        size = self.sizes.free[name]
        if self.symbolic and size.place[1] is None and size.least < 1:
            self._body.signed.add(name)
            return self._scalars.number(name, value)
        factor = self._body.multiples.get(name, 1)
        if self.symbolic and value > factor:
            return self._scalars.size(name, value, factor)
        self._body.fixed[name] = value
        return value

    def _product(self, path: str, dimension: int | None) -> Any:
        product = self.sizes.products[path, dimension]
        return math.prod((self._symbols[name] for name in product.factors), start=product.coefficient)

    def _swap(self, path: str, leaf: Any) -> Any:
        if type(leaf) is int:
            return self._product(path, None)
        if type(leaf) is float and self.symbolic and math.isfinite(leaf):
            return self._float(path, leaf)
        if not isinstance(leaf, Tensor):
            return leaf
        shape = [self._product(path, dimension) for dimension in range(leaf.dim())]
        strides = _symbolic_strides(shape, leaf.shape, self.strides.get(path, leaf.stride()))
        fake = torch.empty_strided(shape, strides, dtype=leaf.dtype, device=self.device)
        self._fakes[path] = fake.requires_grad_(leaf.requires_grad)
        value = self._recorder.program.inputs[path] = self._recorder.declare(fake)
        value.name, value.varying = path, leaf.is_floating_point() or leaf.is_complex()
        self._recorder.given[id(fake)] = value
        return fake

    def _float(self, path: str, number: float) -> Any:
        """A module's setting that never varies stays a constant."""
        first, floats = self.sizes.floats.get(path) if is_setting(path) else path, self._body.floats
        if first is None:
            return number
        if first not in floats:
            wanted = identifier(first.rpartition(".")[2] if is_setting(first) else first)
            floats[first] = first if first.isidentifier() else self._body.names.fresh(wanted)
            self._floats[first] = self._scalars.number(floats[first], number)
        floats[path] = floats[first]
        return self._floats[first]

    def _run(self) -> None:
        recorder, program, walk = self._recorder, self._recorder.program, Walk(self._swap)
        arguments = {name: walk.visit(value, name) for name, value in self.sample.arguments.items()}
        bound = inspect.BoundArguments(signature_of(self.reference), arguments)
        args, function = bound.args, self.reference.target.function
        if self.reference.spec.is_module:
            function, args = arguments[SELF], args[1:]
        state = _attributes(walk)
        spellings = Spellings(recorder, functools.partial(differentiate, recorder))
        following = self._scalars.following() if self.symbolic else contextlib.nullcontext()
        is_outlined = self.step and self.reference.spec.is_module
        modules = following_modules(recorder, walk, self._body.is_unread) if is_outlined else contextlib.nullcontext()
        with following, recorder:
            with spellings, self._noting_reads(walk), _passing_for_real(walk), modules, recorder.lines.naming():
                result = function(*args, **bound.kwargs)
            if changed := [path for path, value in _attributes(walk).items() if value is not state.get(path)]:
                raise Refusal(f"it assigns to {changed[0]}; only writing to a tensor in place can be scaffolded")
            program.result = recorder.describe(result)
            program.forward_length = len(program.operations)
            self._backward(result)

    def _backward(self, result: Any) -> None:
        recorder, program = self._recorder, self._recorder.program
        wanted = {path: self._fakes[path] for path in self.sample.differentiable}
        leaves = [leaf for _, leaf in nesting.leaves(result, "") if isinstance(leaf, Tensor) and leaf.requires_grad]
        outputs = list({id(leaf): leaf for leaf in leaves}.values())
        # A reference that updates its parameters has called autograd itself.
        if not outputs or not wanted or any(tensor._version for tensor in wanted.values()):
            return
        upstream = None
        if not self.step:
            with torch.utils._python_dispatch._pop_mode_temporarily():
                upstream = [torch.empty(output.shape, dtype=output.dtype, device=output.device) for output in outputs]
            program.upstream = {recorder.value(o): recorder.declare(u) for o, u in zip(outputs, upstream, strict=True)}
        found = differentiate(recorder, torch.autograd.grad, outputs, [*wanted.values()], upstream, allow_unused=True)
        program.gradients = recorder.describe(dict(zip(wanted, found, strict=True)))
        if any(operation.target == "size" for operation in program.operations):  # a name that all calls may need
            program.operations, program.root = [one for one in program.operations if one.target != ACCUMULATE], None
        if program.root is not None:
            program.gradients = {path: one for path, one in program.gradients.items() if not is_setting(path)}

    @contextlib.contextmanager
    def _noting_reads(self, walk: Walk) -> Iterator[None]:
        """The printed code tests only those attributes of a module and its settings that the trace has seen."""
        self._body.unread = unread = set(walk.attributes.values())

        def noting(stock: Any) -> Any:
            def read(owner: object, name: str) -> Any:
                unread.discard(walk.attributes.get((id(owner), name), ""))
                return stock(owner, name)

            return read

        with contextlib.ExitStack() as patches:
            for kind in (torch.nn.Module, *walk.settings):
                patches.enter_context(mock.patch.object(kind, "__getattribute__", noting(kind.__getattribute__)))
            yield


@contextlib.contextmanager
def _passing_for_real(walk: Walk) -> Iterator[None]:
    """Libraries ask whether a tensor is a fake, and then take another path than a real call does."""
    shadows = {"isinstance": is_instance, "len": length}
    files = {name: getattr(module, "__dict__", {}).get("__file__") or "" for name, module in list(sys.modules.items())}
    packages = {type(module).__module__.partition(".")[0] for module in walk.modules.values()}
    names = [name for name, file in files.items() if name.partition(".")[0] in packages and library_file(file)]
    added = [(vars(sys.modules[name]), key) for name in names for key in shadows if key not in vars(sys.modules[name])]
    try:
        for space, key in added:
            space[key] = shadows[key]
        yield
    finally:
        for space, key in added:
            del space[key]


def _attributes(walk: Walk) -> dict[str, Any]:
    return {
        f"{path}.{name}": value
        for path, module in walk.modules.items()
        for table in (vars(module), module._parameters, module._buffers)
        for name, value in table.items()
        if isinstance(value, (Tensor, *SYMBOLIC)) or is_plain(value)  # recurrent layers renew their lists of weights
    }


def _symbolic_strides(shape: list[Any], sizes: Any, strides: Any) -> list[Any]:
    """Strides in the same order, and with gaps in the same places."""
    symbolic: list[Any] = [0] * len(shape)
    step: Any = 1
    dense = 1
    for dimension in sorted(range(len(shape)), key=lambda at: (strides[at], sizes[at] > 1, -at)):
        if strides[dimension] or sizes[dimension] < 2:
            if strides[dimension] != dense and sizes[dimension] > 1:
                step, dense = 2 * step, strides[dimension]
            symbolic[dimension] = step
            step, dense = step * (shape[dimension] if sizes[dimension] else 1), dense * max(sizes[dimension], 1)
    return symbolic
