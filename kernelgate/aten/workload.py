"""The operations that a reference performs, and the bytes that any kernel for it must move. Runs in a sandbox."""

import math
from collections import Counter
from typing import Literal

import torch

from kernelgate.aten.dtypes import dtype_name
from kernelgate.aten.operations import Kind, name_of
from kernelgate.aten.tape import Operation, Read, Tape, Value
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
    for operation in tape.operations:
        name, target = name_of(operation.op), roots.get(operation.reads[0].value) if operation.reads else None
        if operation.op.is_view or name == "_unsafe_view":
            roots |= {value: target for value in operation.results if value and target}
            continue
        if name.endswith("_like") or name.startswith("new_"):
            continue
        for position, read in enumerate(operation.reads):
            if read.value in roots:
                loaded[roots[read.value]] += _bytes_read(operation, position)
        if operation.op._schema.is_mutable:
            for value in operation.results:
                if value is not None and value in roots:
                    written[roots[value]] += _scattered_bytes(operation) if name in _SCATTERS else _bytes(value)
    results = {value for key, value in tape.results.items() if key.role != "update"}
    moved = sum(min(size, _bytes(root)) for traffic in (loaded, written) for root, size in traffic.items())
    narrowest = min(_operand_dtypes(tape), key=lambda dtype: dtype.itemsize, default=torch.float32)
    return Workload(
        operations=sum(map(_operations, tape.operations)),
        bytes=moved + sum(_bytes(value) for value in results if value not in roots),
        dtype=dtype_name(narrowest),
        in_float32=sorted(
            {_product_kind(operation) for operation in tape.operations if _is_float32_product(operation)}
        ),
    )


def _is_float32_product(operation: Operation) -> bool:
    return operation.kind is Kind.PRODUCT and operation.reads[0].value.dtype == torch.float32


def _product_kind(operation: Operation) -> Literal["convolutions", "matrix products"]:
    return "convolutions" if "convolution" in name_of(operation.op) else "matrix products"


def _operand_dtypes(tape: Tape) -> list[torch.dtype]:
    """A reference may narrow its float32 inputs itself, as under autocast."""
    multiplied = [
        read.value.dtype for operation in tape.operations if operation.kind is Kind.PRODUCT for read in operation.reads
    ]
    return [dtype for dtype in (*tape.input_dtypes, *multiplied) if dtype.is_floating_point]


def _bytes(value: Value) -> int:
    distinct = [size for size, stride in zip(value.shape, value.strides, strict=True) if stride or not size]
    return math.prod(distinct) * value.dtype.itemsize


def _scattered_bytes(operation: Operation) -> int:
    return (
        max((read.value.shape.numel() for read in operation.reads[1:]), default=0)
        * operation.reads[0].value.dtype.itemsize
    )


def _bytes_read(operation: Operation, position: int) -> int:
    name, value = name_of(operation.op), operation.reads[position].value
    if position == 0 and name in _GATHERS:
        return _elements(operation) * value.dtype.itemsize
    is_overwritten = position == 0 and operation.op._schema.is_mutable and name in (*_SCATTERS, *_OVERWRITES)
    return 0 if is_overwritten else _bytes(value)


def _elements(operation: Operation) -> int:
    return sum(value.shape.numel() for value in operation.results if value is not None)


def _operations(operation: Operation) -> int:
    if operation.kind is Kind.PRODUCT:
        return 2 * _multiplications(operation)
    if operation.kind is Kind.SUM:
        return max((read.value.shape.numel() for read in operation.reads), default=0)
    if operation.kind is Kind.SOFTMAX:
        return SOFTMAX_OPERATIONS * _elements(operation)
    return _elements(operation) if operation.kind in (Kind.POINTWISE, Kind.FUSED, Kind.OTHER) else 0


def _multiplications(operation: Operation) -> int:
    name = name_of(operation.op)
    shapes = [argument.value.shape for argument in operation.args if isinstance(argument, Read)]
    if name == "convolution":
        assert operation.results[0] is not None
        positions = shapes[0] if operation.args[6] else operation.results[0].shape  # a transposed one spreads its input
        return positions.numel() * shapes[1][1:].numel()
    if name == "convolution_backward":
        return sum(operation.args[-1][:2]) * shapes[1 if operation.args[7] else 0].numel() * shapes[2][1:].numel()
    left, right = shapes[1:3] if name.startswith(("add", "badd")) else shapes[:2]
    return left.numel() * (right[-1] if len(right) > 1 else 1)
