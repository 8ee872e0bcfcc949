"""Recording the ATen operators that a reference runs on tensors that have sizes and no values."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from kernelgate.guest.scaffold.lines import LineWatch
from kernelgate.guest.scaffold.names import Names
from kernelgate.guest.scaffold.program import EXPECT, Line, Operation, Program, Refusal, Scope, Value, mapped
from kernelgate.guest.scaffold.reads import READS, Answer, as_read
from kernelgate.guest.scaffold.scalars import Scalars

MOST_OPERATIONS = 10_000
MOST_CONSTANT_ELEMENTS = 4_096
WAY_OUT = "use torch.where, or a setting of the model that does without"
READS_VALUES = f"it reads a tensor's values into Python, so what it does next may depend on the data; {WAY_OUT}"

aten = torch.ops.aten


class TooLong(Refusal):
    pass


class Divides(Refusal):
    """The trace is to start again, knowing that a size is a multiple. Else every later size has a rounding in it."""


class Recorder(TorchDispatchMode):
    def __init__(self, root: Path, scalars: Scalars, names: Names) -> None:
        super().__init__()
        self.program, self.scalars, self._names = Program(), scalars, names
        self.lines = LineWatch(root, self._name)
        self.refusal: Refusal | None = None  # kept, since the reference may catch it
        self.undoing: Operation | None = None  # the forward operation whose backward is running
        self.in_backward = False
        self.common_factors: dict[str, int] = {}  # of all the values that each size was seen to have
        self.multiples: dict[str, int] = {}
        self.spelling: str | None = None  # the method that was called, where the operator does not tell
        self.by_sequence: dict[int, Operation] = {}  # by the number that autograd gave the operation's node
        self.tensors: dict[int, tuple[Tensor, Value]] = {}  # holding the tensor keeps its id unique
        self.given: dict[int, Value] = {}  # the inputs, by their tensors' ids
        self.scope: Scope | None = None
        self.answers: Iterator[Answer] = iter(())
        self.on_operation: Callable[[Operation], None] = lambda _: None

    def refuse(self, message: str, kind: type[Refusal] = Refusal) -> NoReturn:
        self.refusal = self.refusal or kind(message, self.undoing.line if self.undoing else self.lines.current())
        raise self.refusal

    def declare(self, tensor: Tensor) -> Value:
        for name, divisor in self.scalars.divisions(tensor.shape):
            if name in self.common_factors and self.common_factors[name] % divisor == 0:
                self.multiples[name] = divisor
                self.refuse(f"it divides {name}", Divides)
        value = Value([self.scalars.code(size) for size in tensor.shape], tensor.dtype)
        self.tensors[id(tensor)] = tensor, value
        return value

    def value(self, tensor: Tensor) -> Value:
        if id(tensor) not in self.tensors:
            self._constant(tensor)
        return self.tensors[id(tensor)][1]

    def describe(self, nesting: Any) -> Any:
        return mapped(nesting, lambda leaf: self.value(leaf) if isinstance(leaf, Tensor) else self.scalars.code(leaf))

    def add(self, target: Any, args: list[Any], kwargs: dict[str, Any], result: Any) -> Operation:
        if len(self.program.operations) >= MOST_OPERATIONS:
            self.refuse(f"one call runs more than {MOST_OPERATIONS} operations", TooLong)
        operation = Operation(target, args, kwargs, result, self._line(), self.in_backward)
        operation.scope = self.undoing.scope if self.in_backward and self.undoing else self.scope
        ignores_values = str(target).startswith("aten.new_") or "_like." in str(target)
        for value in operation.results:
            value.varying = not ignores_values and any(operand.varying for operand in operation.operands)
        self.program.operations.append(operation)
        self.on_operation(operation)
        return operation

    def answer(self, tensor: Tensor) -> Any:
        """What a real call read here. The printed code makes sure of it."""
        answer, value = next(self.answers, None), self.value(tensor)
        if value.varying or answer is None:
            self.refuse(READS_VALUES)
        if answer.matters:
            self.add(EXPECT, [value, answer.value], {}, None)
        return answer.value

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        sequence = torch.autograd._get_sequence_nr() - 1
        if func.namespace == "prim" or func.namespace == "profiler":
            return func(*args, **kwargs)
        self._screen(func, args, kwargs)
        with self.lines.naming(on=False):
            given, keywords = self.describe(list(args)), self.describe(kwargs)
            if self.in_backward and func is aten.view_as_complex.default:
                # Autograd makes its operand contiguous, which runs no operator for the layout that is traced.
                given = [self.add("contiguous", given, {}, Value(given[0].shape, given[0].dtype)).result]
            result = (_grouped_result if func is aten._grouped_mm.default else func)(*args, **kwargs)
            found: list[Tensor] = []
            mapped(result, lambda leaf: found.append(leaf) if isinstance(leaf, Tensor) else None)
            if not found and not func._schema.is_mutable:
                return result
            if func.namespace != "aten":
                self.refuse(f"it calls the custom operator {func}, which the printed file would lack")
            unknown = [pair for tensor in found for pair in self._name_data_sizes(tensor)]
            values = mapped(result, lambda leaf: self.declare(leaf) if isinstance(leaf, Tensor) else None)
            operation = self.add(func, given, keywords, values)
            for tensor, dimension in unknown:
                value = self.value(tensor)
                self.add("size", [value, dimension, value.shape[dimension]], {}, None)
        if self.spelling == "view" and func is aten.view.default:
            operation.target = "view"
        elif self.spelling == "contiguous" and func in (aten.alias.default, aten.clone.default):
            operation.target, operation.kwargs = "contiguous", {}
        if not self.in_backward:
            self.by_sequence.setdefault(sequence, operation)
        return result

    def _screen(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if kwargs.get("generator") is not None:
            self.refuse(f"it draws random numbers from a generator of its own, through {func.overloadpacket}")
        is_known = all(getattr(arg, "constant", None) is not None for arg in args if isinstance(arg, Tensor))
        if torch.Tag.data_dependent_output in func.tags and not is_known:
            self.refuse(READS_VALUES)
        if func.overloadpacket in (aten.squeeze, aten.squeeze_):  # at a size of 1, the result has another rank
            shape, chosen = args[0].shape, args[1] if len(args) > 1 else range(args[0].dim())
            for dimension in [chosen] if isinstance(chosen, int) else chosen:
                self.scalars.demand(shape[dimension] != 1 if shape else None)

    def _name_data_sizes(self, tensor: Tensor) -> list[tuple[Tensor, int]]:
        """Sizes that depend on the data, as after a boolean mask, are read from the result."""
        named: list[tuple[Tensor, int]] = []
        for dimension, size in enumerate(tensor.shape):
            symbol = size.node.expr if isinstance(size, torch.SymInt) else None
            if symbol is not None and symbol.is_Symbol and symbol not in self.scalars.texts:
                self.scalars.texts[symbol] = self._names.fresh("count")
                named.append((tensor, dimension))
        return named

    def _constant(self, tensor: Tensor) -> None:
        if isinstance(tensor, FakeTensor):
            self.refuse("it makes a tensor in a way that cannot be traced")
        if tensor.numel() > MOST_CONSTANT_ELEMENTS:
            self.refuse(f"it uses a constant of over {MOST_CONSTANT_ELEMENTS} elements; take it as an input")
        with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
            values = tensor.tolist()
        self.add("constant", [values], {"dtype": tensor.dtype, "device": tensor.device}, self.declare(tensor))

    def _line(self) -> Line | None:
        if self.in_backward:
            return self.undoing.line if self.undoing else None
        return self.lines.current(calls=0)

    def _name(self, tensor: Tensor, name: str) -> None:
        if id(tensor) in self.tensors:
            value = self.value(tensor)
            value.name = value.name or name
            if self.scope is not None:
                value.names.setdefault(self.scope, name)


def _grouped_result(a: Tensor, b: Tensor, offs: Tensor | None = None, *_: Any, **__: Any) -> Tensor:
    """PyTorch can size it without values only in bfloat16."""
    groups = [] if a.dim() != b.dim() else [a.shape[0] if offs is None else offs.shape[0]]
    return a.new_empty(*groups, a.shape[-2], b.shape[-1])


class Spellings(torch.overrides.TorchFunctionMode):
    """Notes what only the Python call shows, since the operators under it depend on the layout that was traced."""

    def __init__(self, recorder: Recorder, differentiate: Callable[..., Any]) -> None:
        super().__init__()
        self._recorder, self._differentiate = recorder, differentiate

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, kwargs = self._recorder, kwargs or {}
        if func in (Tensor.numpy, Tensor.__array__, Tensor.data_ptr):
            recorder.refuse("it computes outside PyTorch's operators")
        func, args = as_read(func, args)
        if func in READS and isinstance(args[0], FakeTensor) and args[0].constant is None:
            return recorder.answer(args[0])
        if func in READS:
            next(recorder.answers, None)
        if func in (torch.autograd.grad, torch.autograd.backward, Tensor.backward):
            return self._differentiate(func, *args, **kwargs)
        is_contiguous = func is Tensor.contiguous and len(args) == 1 and not kwargs
        recorder.spelling = "contiguous" if is_contiguous else "view" if func in (Tensor.view, Tensor.view_as) else None
        try:
            with recorder.lines.naming(on=False):
                result = func(*args, **kwargs)
                return aten.alias.default(result) if is_contiguous and result is args[0] else result
        finally:
            recorder.spelling = None
