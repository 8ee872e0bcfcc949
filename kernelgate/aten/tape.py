"""A recording of the ATen operations that one call of the reference performs, backward pass included.

The reference runs once, in its own dtypes, so `x.dtype` and `finfo` mean what its author meant. The tape is then
replayed in float64 many times, and each step knows the precision that the reference gave it.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from kernelgate.aten import picks
from kernelgate.aten.dtypes import is_inexact, is_real
from kernelgate.aten.operations import PLAIN_PRODUCTS, Kind, classify, facts_of, is_discontinuous, name_of
from kernelgate.aten.picks import Pick
from kernelgate.protocol.keys import Key

aten = torch.ops.aten
_SEQUENCES = (list, tuple)
ROUNDING_KINDS = (Kind.POINTWISE, Kind.SUM, Kind.PRODUCT, Kind.SOFTMAX, Kind.FUSED, Kind.OTHER)


@dataclass(frozen=True)
class History:
    """What is known about the values in one storage."""

    exact: bool = True  # copied or selected from inputs and constants
    free: bool = False  # depends on an input whose values vary
    whole: bool = False  # integers that depend on no such input: a mask, a count, positions
    origins: frozenset[int] = frozenset()  # the inputs and computed results that these values are copies of


@dataclass(eq=False)
class Value:
    """One tensor of the recorded run."""

    dtype: torch.dtype
    shape: torch.Size
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Read:
    """A value as an operand, with its history at that moment."""

    value: Value
    history: History


@dataclass
class Operation:
    op: Any
    args: Any
    kwargs: dict[str, Any]
    reads: list[Read]
    results: list[Value | None]
    kind: Kind
    backward: bool = False
    origin: int = -1
    side_writes: list[int] = field(default_factory=list)  # the reads that it writes to without returning them
    last_reads: list[Value] = field(default_factory=list)


@dataclass
class Tape:
    operations: list[Operation] = field(default_factory=list)
    starts: dict[Value, Tensor] = field(default_factory=dict)  # inputs and constants
    inputs: dict[str, Value] = field(default_factory=dict)
    free: list[str] = field(default_factory=list)
    results: dict[Key, Value] = field(default_factory=dict)
    saved: frozenset[int] = frozenset()  # origins of outputs and wide inputs, which a kernel may keep in half precision
    bare_products: set[int] = field(default_factory=set)  # of exact operands, with nothing to fold into them
    true_gradients: dict[int, Tensor] = field(default_factory=dict)  # entering each softmax; the first replay fills it
    discontinuous: bool = False
    escape: str | None = None
    autocast: set[torch.dtype] = field(default_factory=set)  # which counts as a dtype of the inputs
    picks: list[Pick] = field(default_factory=list)
    overlapping: list[dict[Value, int]] = field(default_factory=list)  # inputs in one buffer, with their offsets

    @property
    def input_dtypes(self) -> list[torch.dtype]:
        given = [value.dtype for name, value in self.inputs.items() if not name.startswith("upstream[")]
        return [dtype for dtype in (*given, *self.autocast) if is_inexact(dtype)]


def map_leaves(kind: type, change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, _SEQUENCES):
        return [map_leaves(kind, change, item) for item in value]
    if type(value) is dict:
        return {key: map_leaves(kind, change, item) for key, item in value.items()}
    return value


def flat(result: Any) -> list[Any]:
    return [leaf for item in result for leaf in flat(item)] if isinstance(result, _SEQUENCES) else [result]


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _identity(tensor: Tensor) -> tuple[object, ...]:
    """Not `id`: autograd hands saved tensors back as new objects."""
    shape = tensor.storage_offset(), tensor.shape, tensor.stride()
    return _storage(tensor), shape, tensor.dtype, tensor.is_conj(), tensor.is_neg()


def _is_whole(tensor: Tensor) -> bool:
    if not is_real(tensor.dtype) or tensor.is_meta:
        return False
    wide = tensor.detach().double()
    return bool((wide == wide.round()).all())


class _Recorder(TorchDispatchMode):
    def __init__(self, scalars: list[float]) -> None:
        super().__init__()
        self.tape = Tape()
        self._scalars = iter(scalars)
        self._values: dict[tuple[object, ...], Value] = {}
        self._histories: dict[int, History] = {}
        self._bases: dict[int, Value] = {}
        self._alive: list[Tensor] = []  # a freed storage's address would be used again
        self._origins = 0

    def start(self, tensor: Tensor, free: bool) -> Value:
        value = self._register(tensor)
        self.tape.starts[value] = tensor.detach().clone()
        history = History(free=free, whole=not free and _is_whole(tensor), origins=frozenset([self._new_origin()]))
        self._histories[_storage(tensor)] = history
        return value

    def read(self, tensor: Tensor) -> Read:
        if _identity(tensor) not in self._values:
            if (base := self._bases.get(_storage(tensor))) is None:
                self.start(tensor, free=False)
            else:  # a view that was made without the dispatcher
                source = Read(base, self._histories[_storage(tensor)])
                args = [source, tensor.shape, tensor.stride(), tensor.storage_offset()]
                self.tape.operations.append(
                    Operation(aten.as_strided.default, args, {}, [source], [self._register(tensor)], Kind.MOVE)
                )
        return Read(self._values[_identity(tensor)], self._histories[_storage(tensor)])

    def history(self, tensor: Tensor) -> History:
        return self._histories.get(_storage(tensor), History())

    def _new_origin(self) -> int:
        self._origins += 1
        return self._origins

    def _register(self, tensor: Tensor) -> Value:
        self._alive.append(tensor)
        value = self._values[_identity(tensor)] = Value(tensor.dtype, tensor.shape, tensor.stride())
        return value

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        reads: list[Read] = []

        def note(tensor: Tensor) -> Read:
            reads.append(self.read(tensor))
            return reads[-1]

        operation = Operation(
            op, map_leaves(Tensor, note, args), map_leaves(Tensor, note, kwargs), reads, [], Kind.MOVE
        )
        result = op(*args, **kwargs)
        if type(result) is float and name_of(op) == "_local_scalar_dense" and not reads[0].history.exact:
            operation.kind = Kind.SCALAR
            self.tape.operations.append(operation)
            return next(self._scalars, result)
        # An in-place operation on a list of tensors returns nothing.
        in_place_list = result is None and op._schema.is_mutable and args
        produced = flat(args[0] if in_place_list else result)
        if any(isinstance(tensor, Tensor) for tensor in produced):
            self._add(operation, args, kwargs, produced)
        if (given := picks.arguments(op, args, kwargs)) is not None:
            self.tape.picks.append(Pick(args[0].clone(), result[1].clone(), given["dim"], reads[0].history.exact))
            self.tape.discontinuous = True
        return result

    def _add(self, operation: Operation, args: Any, kwargs: dict[str, Any], produced: list[Any]) -> None:
        tensors = [tensor for tensor in produced if isinstance(tensor, Tensor)]
        if (
            torch.Tag.nondeterministic_seeded in operation.op.tags
        ):  # drawn once; screening refuses results that depend on it
            source = operation.args[0] if facts_of(operation.op).is_mutable else None
            if source is None:
                for tensor in tensors:
                    self.start(tensor, free=False)
                return
            constant = self.read(tensors[0].clone())
            operation = Operation(aten.copy_.default, [source, constant], {}, [source, constant], [], Kind.MOVE)

        floats = [read for read in operation.reads if is_inexact(read.value.dtype)]
        operation.kind = classify(operation.op, args, kwargs, bool(floats), [tensor.dtype for tensor in tensors])
        returned = {id(tensor) for tensor in tensors}
        written = {id(tensor): tensor for tensor in _written(operation.op, args, kwargs) if id(tensor) not in returned}
        operands = [leaf for leaf in flat([args, list(kwargs.values())]) if isinstance(leaf, Tensor)]
        operation.side_writes = [index for index, tensor in enumerate(operands) if id(tensor) in written]
        operation.backward = torch._C._current_graph_task_id() != -1
        free = any(read.history.free for read in operation.reads)
        if operation.kind is Kind.MOVE and _changes_width(operation, floats, tensors[0].dtype):
            operation.kind = Kind.CAST
        whole = not free and all(map(_is_whole, tensors))
        if whole and operation.kind is not Kind.JUMP and all(read.history.whole for read in floats):
            operation.kind = Kind.MOVE  # noise would turn (1 - mask) * -1e9 into garbage
        self.tape.discontinuous |= free and is_discontinuous(operation.op, operation.kind, kwargs)

        if operation.kind in ROUNDING_KINDS:
            operation.origin = self._new_origin()
            history = History(False, free, False, frozenset([operation.origin]))
        else:
            exact = operation.kind is not Kind.CAST and all(read.history.exact for read in floats)
            history = History(exact, free, whole, frozenset().union(*(read.history.origins for read in floats)))
        for tensor in produced:
            if not isinstance(tensor, Tensor):
                operation.results.append(None)
                continue
            known = self._values.get(_identity(tensor))
            operation.results.append(known or self._register(tensor))
            if _storage(tensor) not in self._histories:
                self._bases[_storage(tensor)] = self._values[_identity(tensor)]
                self._histories[_storage(tensor)] = history
            elif facts_of(operation.op).is_mutable:
                self._histories[_storage(tensor)] = _merged(self._histories[_storage(tensor)], history, tensor)
        for tensor in written.values():
            self._histories[_storage(tensor)] = _merged(self._histories[_storage(tensor)], history, tensor)
        self.tape.operations.append(operation)


def _written(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """Batch norm's schema does not admit that it updates the running statistics."""
    given, names = dict(zip(facts_of(op).parameters, args, strict=False)) | kwargs, facts_of(op).written
    if name_of(op).endswith("batch_norm") and given.get("training"):
        names = [*names, "running_mean", "running_var"]
    return [leaf for leaf in flat([given.get(name) for name in names]) if isinstance(leaf, Tensor)]


def _merged(old: History, new: History, written: Tensor) -> History:
    if written.numel() * written.element_size() >= written.untyped_storage().nbytes():
        return new
    return History(old.exact and new.exact, old.free or new.free, old.whole and new.whole, old.origins | new.origins)


def _changes_width(operation: Operation, floats: list[Read], dtype: torch.dtype) -> bool:
    """Narrowing rounds. Widening exposes a rounding that the float64 replay has not done yet."""
    name = name_of(operation.op)
    if operation.op.is_view or not is_inexact(dtype) or name.endswith("_like") or name.startswith("new_"):
        return False
    others = [read for read in floats if read.value.dtype != dtype]
    return any(not read.history.exact or torch.finfo(read.value.dtype).eps < torch.finfo(dtype).eps for read in others)


class _EscapeWatch(TorchFunctionMode):
    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch._C._is_any_autocast_enabled():
            kinds = [kind for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)]
            self._recorder.tape.autocast.update(map(torch.get_autocast_dtype, kinds))
        leaves_torch = function in (Tensor.numpy, Tensor.tolist, Tensor.__array__)
        if leaves_torch and args[0].is_floating_point() and self._recorder.history(args[0]).free:
            self._recorder.tape.escape = f"Tensor.{function.__name__}"
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def plain_formulas() -> Iterator[None]:
    """A library's attention or LSTM is one opaque operation. The plain formula shows the products and sums inside."""
    libraries: tuple[Any, ...] = torch.backends.cudnn, torch.backends.mkldnn
    before = [library.enabled for library in libraries]
    try:
        for library in libraries:
            library.enabled = False
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        for library, enabled in zip(libraries, before, strict=True):
            library.enabled = enabled


def record(
    compute: Callable[[], dict[Key, Tensor]], inputs: dict[str, Tensor], free: list[str], scalars: list[float]
) -> Tape:
    """`scalars` replace, in order, the computed floats that the reference takes into Python with `.item()`."""
    recorder = _Recorder(scalars)
    tape = recorder.tape
    for name, tensor in inputs.items():
        is_new = _identity(tensor) not in recorder._values  # tied parameters have two names
        tape.inputs[name] = recorder.start(tensor, name in free) if is_new else recorder.read(tensor).value
    by_storage: dict[int, dict[Value, int]] = {}
    for name, tensor in inputs.items():
        by_storage.setdefault(_storage(tensor), {})[tape.inputs[name]] = int(tensor.storage_offset())
    tape.overlapping = [offsets for offsets in by_storage.values() if len(offsets) > 1]
    tape.free = [name for name in free if name in inputs and is_real(inputs[name].dtype)]
    wide_inputs = [recorder.history(t).origins for t in inputs.values() if t.dtype in (torch.float32, torch.float64)]
    with plain_formulas(), _EscapeWatch(recorder), recorder:
        results = compute()
    used = {key: recorder.read(tensor) for key, tensor in results.items()}
    tape.results = {key: read.value for key, read in used.items()}
    computed = frozenset(operation.origin for operation in tape.operations)
    outputs = [read.history.origins & computed for key, read in used.items() if key.role == "output"]
    tape.saved = frozenset().union(*outputs, *wide_inputs)
    _find_bare_products(tape)
    _find_last_uses(tape)
    return tape


def _find_bare_products(tape: Tape) -> None:
    for operation in tape.operations:
        if operation.kind in ROUNDING_KINDS:
            tape.bare_products.difference_update(*(read.history.origins for read in operation.reads))
        if name_of(operation.op) in PLAIN_PRODUCTS and all(read.history.exact for read in operation.reads):
            tape.bare_products.add(operation.origin)


def _find_last_uses(tape: Tape) -> None:
    needed = set(tape.results.values())
    for operation in reversed(tape.operations):
        touched = {read.value for read in operation.reads} | {value for value in operation.results if value is not None}
        operation.last_reads = list(touched - needed)
        needed |= touched
