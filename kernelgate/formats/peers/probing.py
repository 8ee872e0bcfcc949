"""What a problem's code costs and how it makes its inputs, found on tensors that hold no memory."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from kernelgate.aten import nesting
from kernelgate.aten.meter import Meter, Shape
from kernelgate.aten.tape import flat

OPERATIONS_PER_ELEMENT = 512  # of matrix products, for the time that checking one element takes
MOST_REAL_ELEMENTS = 2**21

Origin = Literal["empty", "drawn", "other"]

_EMPTY = {"empty", "empty_like", "empty_strided", "new_empty"}
_DRAWS = {"rand", "randn", "rand_like", "randn_like", "normal", "normal_", "uniform_"}
_KEEP_A_DRAW = {"clone", "_to_copy", "neg", "mul", "mul_", "div", "div_", "add", "add_", "sub", "sub_", "rsub"}


@dataclass
class Probe:
    inputs: list[Shape] = field(default_factory=list)
    state: list[Shape] = field(default_factory=list)
    intermediates: list[Shape] = field(default_factory=list)  # of what the reference computes
    operations: int = 0
    has_dropout: bool = False
    origins: dict[str, Origin] = field(default_factory=dict)  # by the input's path

    @property
    def elements(self) -> int:
        return sum(torch.Size(shape).numel() for shape in (*self.inputs, *self.state, *self.intermediates))

    @property
    def weight(self) -> int:
        """In elements: how long checking one case takes."""
        given = sum(torch.Size(shape).numel() for shape in (*self.inputs, *self.state))
        intermediates = [torch.Size(shape).numel() for shape in self.intermediates]
        return max(given, *intermediates, sum(intermediates) // 8, self.operations // OPERATIONS_PER_ELEMENT)


class CutShort(Exception):
    """Making the inputs is too much work, so the largest tensor so far must stand for them."""


class Prober(Meter):
    """`has_memory` is for code that needs values. It stops once the inputs are made, or at a tensor that is large."""

    def __init__(self, *, has_memory: bool = False, computes: bool = True, most_steps: float = math.inf) -> None:
        super().__init__()
        self.probe, self._has_memory = Probe(intermediates=self.intermediates), has_memory
        self._computes = computes and not has_memory
        self._origins: dict[int, tuple[Origin, Tensor]] = {}  # the tensor keeps its storage's number in use
        self._steps_left, self._largest = most_steps, 0

    @contextlib.contextmanager
    def active(self) -> Iterator["Prober"]:
        with contextlib.nullcontext() if self._has_memory else torch.device("meta"), torch.no_grad(), self:
            yield self

    def note_inputs(self, named: dict[str, Any]) -> None:
        for path, leaf in (leaf for name, value in named.items() for leaf in nesting.leaves(value, name)):
            if isinstance(leaf, Tensor):
                self.probe.inputs.append(tuple(leaf.shape))
                self.probe.origins[path] = self._origin(leaf)

    def compute(self, function: Callable[..., Any], *args: Any) -> Any:
        self.is_counting = True
        return function(*args) if self._computes else None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        if not self.is_counting:
            self._require_affordable(args[0] if "device" in kwargs and args else None)
        result = op(*args, **kwargs) if self._has_memory else super().__torch_dispatch__(op, types, args, kwargs)
        if self.is_counting:
            self.probe.has_dropout |= name.startswith(("bernoulli", "native_dropout"))
            self.probe.operations = self.operations
        elif not op.is_view:
            origin = self._origin_of_result(name, [leaf for leaf in flat(args) if isinstance(leaf, Tensor)])
            for tensor in (leaf for leaf in flat(result) if isinstance(leaf, Tensor)):
                is_whole = tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes()
                self._origins[tensor.untyped_storage()._cdata] = origin if is_whole else "other", tensor
        return result

    def _require_affordable(self, size: object) -> None:
        self._steps_left -= 1
        if isinstance(size, list) and all(isinstance(part, int) for part in size):
            self._largest = max(self._largest, math.prod(size))
        if self._steps_left < 0 or (self._has_memory and self._largest > MOST_REAL_ELEMENTS):
            self.probe.inputs = [(2, self._largest)]
            raise CutShort

    def _origin(self, tensor: Tensor) -> Origin:
        return self._origins.get(tensor.untyped_storage()._cdata, ("other", tensor))[0]

    def _origin_of_result(self, name: str, operands: list[Tensor]) -> Origin:
        """A draw that is only scaled or shifted has no structure that a kernel may count on."""
        if name in _EMPTY:
            return "empty"
        if name in _DRAWS:
            return "drawn"
        many = [tensor for tensor in operands if tensor.numel() > 1] or operands[:1]
        return self._origin(many[0]) if name in _KEEP_A_DRAW and len(many) == 1 else "other"
