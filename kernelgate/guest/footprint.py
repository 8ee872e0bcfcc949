"""How much memory checking a point would take, found on tensors that have none."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from kernelgate.aten.tape import flat
from kernelgate.cases.planner import BYTES_PER_ELEMENT
from kernelgate.formats.reference import Reference
from kernelgate.guest import inputs, nesting
from kernelgate.report import Point

# For each element: of every step's result, which the tape holds, and of the largest, whose noise needs copies.
KEPT_BYTES, WORKING_BYTES = 16, 64
PROCESS_BYTES = 2**30


class _Sizes(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.elements = [0]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        self.elements += [leaf.numel() for leaf in flat(result) if isinstance(leaf, Tensor) and not op.is_view]
        return result


def needed_bytes(reference: Reference, point: Point) -> int:
    """Raises whatever a reference raises when its tensors hold no values."""
    with torch.device("meta"):
        made, function = inputs.make_inputs(reference, point, 0), reference.target.function
        given = list(made.tensors.values())
        if reference.spec.is_module:
            setup = inputs.make_module_args(reference, point)
            args, kwargs = nesting.decode(setup.arguments, setup.tensors)
            function = function(*args, **kwargs)
            given += function.parameters()
        args, kwargs = nesting.decode(made.arguments, made.tensors)
        with _Sizes() as sizes:
            outputs = [leaf for _, leaf in nesting.leaves(function(*args, **kwargs), "") if isinstance(leaf, Tensor)]
    passes = 3 if any(output.requires_grad for output in outputs) else 1  # a backward pass takes twice the steps
    crossing = max(sum(tensor.numel() for tensor in group) for group in (given, outputs))
    inside = KEPT_BYTES * passes * sum(sizes.elements) + WORKING_BYTES * max(sizes.elements)
    return PROCESS_BYTES + BYTES_PER_ELEMENT * crossing + inside
