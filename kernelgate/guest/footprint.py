"""What checking a point takes, in memory and in operations. docs/reference/large.md has the estimates."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from kernelgate.aten import nesting, tape, workload
from kernelgate.aten.dtypes import dtype_name
from kernelgate.aten.meter import Meter
from kernelgate.formats.reference import Reference
from kernelgate.guest import inputs
from kernelgate.model.report import Point
from kernelgate.protocol.keys import STATE, Key
from kernelgate.protocol.replies import Workload

# A case is large if one of its tensors, or all of them together, hold more elements.
LARGE_TENSOR, LARGE_TOTAL = 2**22, 2**26
PROCESS_BYTES = 2**30
# A whole replay, for each element: of every step's result, which the tape holds; of the largest tensor, whose noise
# needs copies; and of the inputs and results.
KEPT_BYTES, WORKING_BYTES, CROSSING_BYTES = 16, 64, 64


@dataclass(frozen=True)
class Footprint:
    given: list[tuple[int, int]]  # the elements and bytes of each input, parameter and upstream gradient
    results: list[tuple[int, int]]
    intermediates: list[int]  # the elements of each tensor that the reference computes
    peak_bytes: int  # of those, held at once
    operations: int = 0
    dtype: str = "float32"  # the narrowest that it is given

    @classmethod
    def guessed(cls, elements: list[int]) -> "Footprint":
        """For a reference that cannot run without values: as if it made one result and one step like its inputs."""
        alike = [(count, 4 * count) for count in elements]
        return cls(alike, alike, 2 * elements, 8 * sum(elements))

    @property
    def largest(self) -> int:
        return max([0, *self.intermediates, *(elements for elements, _ in self.given)])

    @property
    def is_large(self) -> bool:
        return (
            self.largest > LARGE_TENSOR or sum(self.intermediates) + sum(count for count, _ in self.given) > LARGE_TOTAL
        )

    @property
    def needed_bytes(self) -> int:
        """For each side. It holds its inputs and its last results, and either the next inputs or a call's tensors."""
        if not self.is_large:
            return self.whole_replay_bytes
        given, results = (sum(nbytes for _, nbytes in group) for group in (self.given, self.results))
        return PROCESS_BYTES + given + results + max(given, self.peak_bytes + results)

    @property
    def whole_replay_bytes(self) -> int:
        crossing = sum(elements for elements, _ in (*self.given, *self.results))
        return (
            PROCESS_BYTES
            + KEPT_BYTES * sum(self.intermediates)
            + WORKING_BYTES * self.largest
            + CROSSING_BYTES * crossing
        )


class _CallWithoutValues:
    """Make and run it where tensors hold no memory."""

    def __init__(self, reference: Reference, point: Point) -> None:
        made, self._function = inputs.make_inputs(reference, point, 0), reference.target.function
        self.given = made.tensors
        self._args, self._kwargs = nesting.decode(made.arguments, made.tensors)
        if reference.spec.is_module:
            setup = inputs.make_module_args(reference, point)
            args, kwargs = nesting.decode(setup.arguments, setup.tensors)
            self._function = module = self._function(*args, **kwargs)
            if reference.spec.calling.mode:
                module.requires_grad_(False)
            self.given |= {STATE + name: tensor for name, tensor in module.state_dict(keep_vars=True).items()}
        self.upstream: list[Tensor] = []

    def run(self) -> dict[Key, Tensor]:
        leaves = nesting.leaves(self._function(*self._args, **self._kwargs), "output")
        results = {Key("output", path): leaf for path, leaf in leaves if isinstance(leaf, Tensor)}
        if outputs := [result for result in results.values() if result.requires_grad]:
            wanted = {name: tensor for name, tensor in self.given.items() if tensor.requires_grad}
            self.upstream = [torch.empty_like(output) for output in outputs]
            gradients = torch.autograd.grad(outputs, list(wanted.values()), self.upstream, materialize_grads=True)
            results |= {Key("gradient", name): each for name, each in zip(wanted, gradients, strict=True)}
        return results


def count_work(reference: Reference, point: Point, meter: Meter) -> Workload | None:
    """None for a reference that cannot run without values."""
    try:
        with torch.device("meta"), meter:
            call = _CallWithoutValues(reference, point)
            return workload.count(tape.record(call.run, call.given, list(call.given), []))
    except Exception:
        return None


def measure(reference: Reference, point: Point, meter: Meter) -> Footprint:
    """Raises whatever a reference raises when its tensors hold no values."""
    with torch.device("meta"), meter:
        call = _CallWithoutValues(reference, point)
        meter.is_counting = True
        results = call.run().values()
    given = [*call.given.values(), *call.upstream]
    floats = [tensor.dtype for tensor in given if tensor.is_floating_point()]
    return Footprint(
        given=[(tensor.numel(), tensor.nbytes) for tensor in given],
        results=[(tensor.numel(), tensor.nbytes) for tensor in results],
        intermediates=[math.prod(shape) for shape in meter.intermediates],
        peak_bytes=meter.peak_bytes,
        operations=meter.operations,
        dtype=dtype_name(min(floats, key=lambda dtype: dtype.itemsize, default=torch.float32)),
    )
