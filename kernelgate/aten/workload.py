"""The operations that a reference performs, and the bytes that any kernel for it must move. Runs in a sandbox."""

import math
from collections import Counter
from typing import Literal

import torch

from kernelgate.aten.dtypes import dtype_name
from kernelgate.aten.operations import Kind, name_of
from kernelgate.aten.tape import Read, Step, Tape, Value
from kernelgate.protocol.replies import Workload

SOFTMAX_OPERATIONS = 5  # a maximum, a difference, an exponential, a sum and a quotient
_GATHERS = ("index", "index_select", "gather", "take", "embedding", "nll_loss_forward", "nll_loss2d_forward")
_SCATTERS = ("index_put", "_index_put_impl", "index_copy", "index_add", "index_fill", "scatter", "scatter_add", "put")
_OVERWRITES = ("copy", "fill", "zero")


def count(tape: Tape) -> Workload:
    """Each input is read once and each result written once; nothing between them need leave the chip."""
    roots = {value: value for value in tape.inputs.values()}  # the input whose memory a value lies in
    loaded: Counter[Value] = Counter()
    written: Counter[Value] = Counter()
    for step in tape.steps:
        name, target = name_of(step.op), roots.get(step.reads[0].value) if step.reads else None
        if step.op.is_view or name == "_unsafe_view":
            roots |= {value: target for value in step.results if value and target}
            continue
        if name.endswith("_like") or name.startswith("new_"):
            continue
        for position, read in enumerate(step.reads):
            if read.value in roots:
                loaded[roots[read.value]] += _bytes_read(step, position)
        if step.op._schema.is_mutable:
            for value in step.results:
                if value is not None and value in roots:
                    written[roots[value]] += _scattered_bytes(step) if name in _SCATTERS else _bytes(value)
    results = {value for key, value in tape.results.items() if key.role != "update"}
    moved = sum(min(size, _bytes(root)) for traffic in (loaded, written) for root, size in traffic.items())
    narrowest = min(_operand_dtypes(tape), key=lambda dtype: dtype.itemsize, default=torch.float32)
    return Workload(
        operations=sum(map(_operations, tape.steps)),
        bytes=moved + sum(_bytes(value) for value in results if value not in roots),
        dtype=dtype_name(narrowest),
        in_float32=sorted({_product_kind(step) for step in tape.steps if _is_float32_product(step)}),
    )


def _is_float32_product(step: Step) -> bool:
    return step.kind is Kind.PRODUCT and step.reads[0].value.dtype == torch.float32


def _product_kind(step: Step) -> Literal["convolutions", "matrix products"]:
    return "convolutions" if "convolution" in name_of(step.op) else "matrix products"


def _operand_dtypes(tape: Tape) -> list[torch.dtype]:
    """A reference may narrow its float32 inputs itself, as under autocast."""
    multiplied = [read.value.dtype for step in tape.steps if step.kind is Kind.PRODUCT for read in step.reads]
    return [dtype for dtype in (*tape.input_dtypes, *multiplied) if dtype.is_floating_point]


def _bytes(value: Value) -> int:
    distinct = [size for size, stride in zip(value.shape, value.strides, strict=True) if stride or not size]
    return math.prod(distinct) * value.dtype.itemsize


def _scattered_bytes(step: Step) -> int:
    return max((read.value.shape.numel() for read in step.reads[1:]), default=0) * step.reads[0].value.dtype.itemsize


def _bytes_read(step: Step, position: int) -> int:
    name, value = name_of(step.op), step.reads[position].value
    if position == 0 and name in _GATHERS:
        return _elements(step) * value.dtype.itemsize
    is_overwritten = position == 0 and step.op._schema.is_mutable and name in (*_SCATTERS, *_OVERWRITES)
    return 0 if is_overwritten else _bytes(value)


def _elements(step: Step) -> int:
    return sum(value.shape.numel() for value in step.results if value is not None)


def _operations(step: Step) -> int:
    if step.kind is Kind.PRODUCT:
        return 2 * _multiplications(step)
    if step.kind is Kind.SUM:
        return max((read.value.shape.numel() for read in step.reads), default=0)
    if step.kind is Kind.SOFTMAX:
        return SOFTMAX_OPERATIONS * _elements(step)
    return _elements(step) if step.kind in (Kind.POINTWISE, Kind.FUSED, Kind.OTHER) else 0


def _multiplications(step: Step) -> int:
    name = name_of(step.op)
    shapes = [argument.value.shape for argument in step.args if isinstance(argument, Read)]
    if name == "convolution":
        assert step.results[0] is not None
        positions = shapes[0] if step.args[6] else step.results[0].shape  # a transposed one spreads its input
        return positions.numel() * shapes[1][1:].numel()
    if name == "convolution_backward":
        return sum(step.args[-1][:2]) * shapes[1 if step.args[7] else 0].numel() * shapes[2][1:].numel()
    left, right = shapes[1:3] if name.startswith(("add", "badd")) else shapes[:2]
    return left.numel() * (right[-1] if len(right) > 1 else 1)
