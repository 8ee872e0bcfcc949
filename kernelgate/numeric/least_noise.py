"""How much noise every element of a result is sure to get, read off the tape without replaying it."""

import math
from typing import NamedTuple

import torch

from kernelgate.aten.operations import PLAIN_PRODUCTS, Kind, name_of
from kernelgate.aten.tape import Operation, Read, Tape, Value, map_leaves
from kernelgate.numeric.noise import FLOAT32_UNIT, FLOAT64_UNIT, is_double
from kernelgate.numeric.rounding import terms_of
from kernelgate.protocol.keys import Key

# The rule allows 8 times the root mean square of 16 runs. That is below a quarter of one operation's noise only if all
# runs happen to cancel it with other noise, about once in 10^10 elements.
ALLOWED_TIMES = 2.0
_SUMS = {"sum", "mean", "addmm", "baddbmm", "convolution", *PLAIN_PRODUCTS} - {"_scaled_mm"}
_KEEP_SHARES = {"clone", "_unsafe_view", "neg", "abs", "relu", "leaky_relu", "mul", "div"}


class _Share(NamedTuple):
    size: float
    since: int  # the operation that adds it


def least_noise(tape: Tape, most_terms: int) -> dict[Key, float]:
    """For each result, a share of its elements' values that the rule allows at least."""
    shares: dict[Value, _Share] = {}
    made: dict[Value, int] = {}
    last_write = -1
    for at, operation in enumerate(tape.operations):
        found = [_Share(_own_share(operation, most_terms), at)]
        for read in operation.reads if _keeps_shares(operation) else ():
            # An operand that is older than this noise cannot hold it too, and so cancel it.
            others = [max(made.get(other.value, -1), last_write) for other in operation.reads if other is not read]
            if (share := shares.get(read.value)) and all(age < share.since for age in others):
                found.append(share)
        if operation.op._schema.is_mutable:  # it may have written to a part of any of them
            shares, last_write = {}, at
        for value in filter(None, operation.results):
            shares[value], made[value] = max(found), at
    return {key: ALLOWED_TIMES * shares[value].size for key, value in tape.results.items() if value in shares}


def _keeps_shares(operation: Operation) -> bool:
    is_view = (
        operation.op.is_view and operation.op is not torch.ops.aten.view.dtype and name_of(operation.op) != "as_strided"
    )
    return is_view or (name_of(operation.op) in _KEEP_SHARES and operation.kwargs.get("rounding_mode") is None)


def _own_share(operation: Operation, most_terms: int) -> float:
    if len(operation.results) != 1 or (result := operation.results[0]) is None or not result.dtype.is_floating_point:
        return 0.0
    unit, name = FLOAT64_UNIT if is_double(result.dtype) else FLOAT32_UNIT, name_of(operation.op)
    if operation.kind in (Kind.SUM, Kind.PRODUCT) and name in _SUMS:
        args = map_leaves(Read, lambda read: _without_values(read.value), operation.args)
        return unit * math.sqrt(min(terms_of(operation.op, args, _without_values(result)), most_terms))
    if operation.kind is Kind.SOFTMAX and name in ("_softmax", "_safe_softmax") and result.shape:
        return unit * math.sqrt(min(result.shape[operation.args[1]], most_terms))
    return unit if operation.kind is Kind.POINTWISE else 0.0


def _without_values(value: Value) -> torch.Tensor:
    return torch.empty(value.shape, dtype=value.dtype, device="meta")
