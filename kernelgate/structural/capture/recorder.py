"""Following every operator that a call runs. The operators really run too, so shapes and integers are true."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, return_and_correct_aliasing

from kernelgate.aten import draws
from kernelgate.aten.dtypes import is_inexact
from kernelgate.aten.tape import flat, map_leaves
from kernelgate.backends import origins, watch
from kernelgate.model.codes import Reason
from kernelgate.model.fusions import DECLARE
from kernelgate.model.report import Place
from kernelgate.protocol.faults import FaultError
from kernelgate.structural.capture import nodes
from kernelgate.structural.capture.decompositions import ATTENTION, decomposition
from kernelgate.structural.capture.lowering import Operation, plain, tensors_in
from kernelgate.structural.capture.memory import Cell, as_array, by_value
from kernelgate.structural.capture.nodes import Node
from kernelgate.structural.capture.schemas import Schema, schema_of
from kernelgate.structural.capture.traced import Traced, refuse
from kernelgate.structural.graph import MAX_ELEMENTS, MAX_NODES, Op

aten = torch.ops.aten
_SILENT_ON_VALUES = ("is_pinned", "is_same_size", "record_stream", "_assert_async", "_assert_tensor_metadata")
_TABLES = ("sin", "cos", "polar")


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _here() -> Place | None:
    file, line = origins.library_line(watch.current.root) or watch.current.here()
    return None if file is None or line is None else _place_at(file, line)


@functools.cache
def _place_at(file: str, line: int) -> Place:
    return Place(file=file, line=line)


def _follow_resizing(written: list[Traced]) -> None:
    """`out=` may have given a tensor another shape."""
    for tensor in written:
        if tensor.shape != tensor.eager.shape:
            resized = Traced(tensor.eager, tensor.cell)
            return_and_correct_aliasing(aten.resize_.default, (tensor, list(resized.shape)), {}, resized)


class Recorder(TorchDispatchMode):
    """One for a process. Constants that a call leaves in a cache keep their expressions in later calls."""

    def __init__(self) -> None:
        super().__init__()
        self._call = 0
        self._inputs: dict[int, Cell] = {}
        self._forward: dict[int, Place] = {}  # by the number of the autograd node
        self._decomposing: list[Any] = []
        self._operations = self._elements = self._draws = 0
        self.choices: list[Node] = []
        self.collective: Callable[[str, Any], Any] | None = None  # performs a functional one, on a rank
        Traced.dispatch = self._dispatch

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping would import it, which takes seconds

    def begin(self) -> None:
        self._call += 1
        self._inputs, self._forward, self.choices = {}, {}, []
        self._operations = self._elements = self._draws = 0
        Node.here = None

    def adopt(self, name: str, tensor: Tensor, *, fixed: bool = False) -> Traced:
        """An input, whose floats become unknowns. Infinities and NaNs in it are masks, and stay."""
        eager = tensor.detach()
        cell = self._inputs.setdefault(_storage(eager), Cell(eager.dtype.to_real(), self._call))
        if is_inexact(eager.dtype) and not fixed:
            once = eager[tuple(slice(None) if stride else slice(1) for stride in eager.stride())]
            reals = torch.view_as_real(once) if once.is_complex() else once
            value = Node("input", (), tuple(reals.shape), name=name)
            if not (is_finite := reals.double().isfinite()).all():
                value = nodes.where(by_value(is_finite), value, by_value(reals.double().where(~is_finite, 0)))
            cell.write(once, value)
            cell.varying = True
        traced = Traced(eager, cell)
        traced.requires_grad_(tensor.requires_grad)
        return traced

    def read(self, tensor: Tensor) -> Node:
        traced = self.traced(tensor)
        return traced.cell.read(traced.eager)

    def traced(self, tensor: Tensor) -> Traced:
        if isinstance(tensor, Traced):
            traced = tensor
        elif type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
            refuse(f"it uses a sparse tensor or a subclass ({type(tensor).__name__}), which cannot be followed")
        else:
            foreign = Cell(tensor.dtype.to_real(), self._call, is_foreign=True)
            traced = Traced(tensor, self._inputs.get(_storage(tensor), foreign))
        if traced.cell.varying and traced.cell.call != self._call:
            traced.cell.forget()
            traced.cell.call = self._call
        if traced.cell.varying and traced.dtype.to_real() != traced.cell.dtype:
            refuse(f"it reads the bits of values as another dtype; {DECLARE}")
        return traced

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.collective is not None:
            if torch._guards.active_fake_mode():  # in which DTensor works out shapes
                return func(*args, **kwargs or {})
            if any(kind.__name__ in ("DTensor", "AsyncCollectiveTensor") for kind in types):
                return NotImplemented  # it comes back as operators on the rank's own tensors
            if func.namespace.startswith("_c10d_functional"):
                with self:
                    if (result := self.collective(func.overloadpacket.__name__, args)) is not NotImplemented:
                        return result
        return self._dispatch(func, args, kwargs or {})

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        with _disable_current_modes():
            yield

    def _dispatch(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        tracer = sys.gettrace()
        sys.settrace(None)  # it is there for uploaded code, and slows ours
        try:
            if not self._decomposing:
                Node.here = self._place()
            return self._record(func, schema_of(func), args, kwargs)
        finally:
            sys.settrace(tracer)

    def _place(self) -> Place | None:
        backward = torch._C._current_autograd_node()
        if backward is not None and not isinstance(backward, BackwardCFunction):
            forward = self._forward.get(backward._sequence_nr())
            return forward and forward.model_copy(update={"backward": backward.name().rpartition("::")[2]})
        if (place := _here()) is not None:
            self._forward.setdefault(torch._C._autograd._get_sequence_nr() - 1, place)
        return place

    def _record(self, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any]) -> Any:
        if func is aten.lift_fresh.default:  # `torch.tensor`, or `from_numpy`, whose memory stays numpy's
            return self._wrap(args[0].clone(), []) if args[0].untyped_storage().resizable() else self.traced(args[0])
        arguments = map_leaves(Tensor, self.traced, schema.bind(args, kwargs))
        operation = Operation(schema, arguments, self.read)
        if schema.is_view or schema.changes_view:
            return self._view(func, operation, args, kwargs)
        varying = not operation.ignores_values and any(tensor.cell.varying for tensor in operation.operands)
        written = tensors_in([arguments[name] for name in schema.written])
        self._admit(func, operation, written)
        self._count(max((tensor.numel() for tensor in operation.operands), default=0))
        if draws.is_draw(func, args, kwargs):
            return self._draw(func, operation, written, args, kwargs)
        if varying and schema.name in ("topk", "sort") and not written and operation.operands[0].numel() > 1:
            return self._choose(func, operation, args, kwargs)

        # Casts inside an operator are its own affair, but attention is one operator or many, by the backend.
        values = operation.by_rule(lists_casts=varying and all(outer in ATTENTION for outer in self._decomposing))
        unknown = None
        if values is None and varying:
            if (result := self._decompose(func, operation, args, kwargs)) is not NotImplemented:
                return result
            self._admit_unknown(func, operation)
            unknown = operation.as_unknown()
        for tensor in written:
            if varying or is_inexact(tensor.dtype):
                tensor.cell.prepare_write(tensor.eager)
        result = func(*plain(args), **plain(kwargs))
        result = self._wrap(result, [*written, *operation.operands])
        fresh = [tensor for tensor in tensors_in(result) if all(tensor is not old for old in written)]
        if values and len(values) == len(flat(result)):  # a backward operator may leave some gradients out
            values = [value for value, part in zip(values, flat(result), strict=True) if part is not None]
        if varying and not written and not fresh and schema.name not in _SILENT_ON_VALUES:
            through = ".item(), `if` or `assert`" if schema.name == "_local_scalar_dense" else schema.name
            refuse(f"a Python value or a branch depends on its float inputs, through {through}; use torch.where")
        for number, tensor in enumerate([*written, *fresh]):
            value = unknown(number, tensor.eager) if unknown else values[number] if values else None
            self._store(tensor, value, schema, varying=varying)
        _follow_resizing(written)
        return result

    def _draw(self, func: Any, operation: Operation, written: list[Traced], args: Any, kwargs: dict[str, Any]) -> Any:
        """An unknown that is named by its turn and its law. A single number may pick a branch, and stays as drawn."""
        name = operation.schema.name
        if name == "native_dropout":
            with self:
                return draws.dropout_in_steps(*args)
        for tensor in written:
            tensor.cell.prepare_write(tensor.eager)
        result = func(*plain(args), **plain(kwargs))
        if (law := draws.law_of(func, args, kwargs, result)) == draws.UNKNOWN:
            refuse(f"it draws random numbers with {name}, in a way that cannot be shared; pass them in as an input")
        self._draws += 1
        op: Op = "switch" if law.startswith(draws.BERNOULLI) else "input"
        value = (
            Node(op, (), tuple(result.shape), name=f"draw {self._draws}: {law}") if result.dim() else by_value(result)
        )
        traced = self._wrap(result, written)
        self._store(traced, value, operation.schema, varying=bool(result.dim()))
        return traced

    def _choose(self, func: Any, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        """The order stays as it came out, like an integer input. The judge sees that it came from equal scores."""
        settings = dict(operation.arguments)
        source, dim = settings.pop("self"), settings.pop("dim")
        values, indices = self._wrap(func(*plain(args), **plain(kwargs)), [])
        scores, picked = source.eager.movedim(dim, -1), indices.eager.movedim(dim, -1).contiguous().cpu()
        rows = source.cell.read(scores).reshape((scores.numel() // scores.shape[-1], scores.shape[-1]))
        name = f"{operation.schema.name} {settings.get('k')} {settings.get('largest', settings.get('descending'))}"
        self.choices.append(Node("choice", (rows,), rows.shape, name=name, array=picked.numpy().copy()))
        numbers = torch.arange(source.numel()).view(source.shape).gather(dim, indices.eager.cpu())
        self._store(values, nodes.take([self.read(source)], numbers.numpy()), operation.schema, varying=True)
        return values, indices

    def _store(self, tensor: Traced, value: Node | None, schema: Schema, *, varying: bool) -> None:
        cell, eager = tensor.cell, tensor.eager
        if not varying and (value is None or not is_inexact(eager.dtype)):
            if cell.whole is None:
                return
            value = by_value(eager)
        elif value is None:  # scratch that one device's kernel keeps for its backward pass
            value = nodes.full((), torch.nan)
        elif not varying and schema.name in _TABLES:
            computed = as_array(eager)
            value = Node("table", (value.expand(computed.shape),), computed.shape, array=computed)
        cell.write(eager, value)
        cell.varying |= varying
        cell.call = self._call

    def _wrap(self, result: Any, given: list[Traced]) -> Any:
        def wrap(eager: Tensor) -> Traced:
            if eager.layout != torch.strided:
                refuse("it makes a sparse tensor, which cannot be followed")
            same = next((tensor for tensor in given if tensor.eager is eager), None)
            if same is None and eager.numel() and any(_storage(eager) == _storage(old.eager) for old in given):
                refuse("it calls an operator that returns a view without saying so")
            return same if same is not None else Traced(eager, Cell(eager.dtype.to_real(), self._call))

        wrapped = map_leaves(Tensor, wrap, result)
        return tuple(wrapped) if isinstance(result, tuple) else wrapped

    def _view(self, func: Any, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        source, name = operation.operands[0], operation.schema.name
        moves_memory = name == "set" or (name.startswith("resize") and source.numel())
        if moves_memory or (operation.schema.changes_view and source.cell.is_foreign):
            refuse(f"it calls {name}_, which cannot be followed")
        # An in-place change of shape must not reach other tensors that share `eager`.
        source.eager = source.eager.detach() if operation.schema.changes_view else source.eager
        result = func(source.eager, *plain(args[1:]), **plain(kwargs))
        if operation.schema.changes_view:
            return return_and_correct_aliasing(func, args, kwargs, Traced(result, source.cell))
        if any(_storage(eager) != _storage(source.eager) for eager in tensors_in(result)):
            with self:  # `reshape` and `to` come here whole in inference mode
                return func.decompose(*args, **kwargs)
        return map_leaves(Tensor, lambda eager: self.traced(Traced(eager, source.cell)), result)

    def _admit(self, func: Any, operation: Operation, written: list[Traced]) -> None:
        name = operation.schema.name
        if any(tensor.cell.is_foreign for tensor in written):
            refuse("it writes to a tensor that was made outside the call; allocate it inside, or pass it in")
        if any(tensor.dtype.to_real() != tensor.cell.dtype for tensor in written):
            refuse(f"it writes to a tensor through a view of another dtype; {DECLARE}")
        if func.namespace not in ("aten", "prims") and (operation.operands or written):
            refuse(f"it calls the operator {name}, which is not PyTorch's own; {DECLARE}")

    def _admit_unknown(self, func: Any, operation: Operation) -> None:
        name, arguments = operation.schema.name, operation.arguments
        if name == "index":
            is_dynamic = any(t.dtype == torch.bool and t.cell.varying for t in tensors_in(arguments["indices"]))
        else:
            is_dynamic = torch.Tag.dynamic_output_shape in func.tags
        if is_dynamic:
            refuse(f"a shape depends on its float inputs, through {name}; use torch.where")

    def step(self, elements: int) -> None:
        """Of a kernel."""
        Node.here = _here()
        self._count(elements)

    def _count(self, elements: int) -> None:
        self._operations += 1
        self._elements += elements
        if self._operations > MAX_NODES or self._elements > MAX_ELEMENTS:
            watch.current.stop(FaultError(Reason.TOO_LARGE, "the graph is too large"))

    def _decompose(self, func: Any, operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
        parts = decomposition(func)
        if parts is None or func in self._decomposing or operation.has_varying_indices:
            return NotImplemented
        self._decomposing.append(func)
        try:
            with self:
                return parts(*args, **kwargs)
        finally:
            self._decomposing.pop()
