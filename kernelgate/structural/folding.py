"""Evaluating in float64 whatever no float input reaches: masks, tables, and factors such as 1/n."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from kernelgate.structural import movement
from kernelgate.structural.graph import Graph, Step

_ELEMENTWISE: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "exp": np.exp,
    "log": np.log,
    "greater": np.greater,
    "maximum": np.maximum,
    "where": np.where,
    "matmul": np.matmul,
}
_APPLIED: dict[str, Callable[..., np.ndarray]] = {
    "sin": np.sin,
    "cos": np.cos,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "pow": np.power,
}


def fold(
    graph: Graph, *, as_computed: bool = False, inputs: Mapping[str, np.ndarray] | None = None
) -> dict[int, np.ndarray]:
    """The values of the steps that are known. `as_computed` takes tables as the program rounded them."""
    known: dict[int, np.ndarray] = {}
    for index, step in enumerate(graph.steps):
        value: np.ndarray | float | None = None
        if step.op == "constant" or (step.op == "table" and as_computed):
            value = graph.arrays[step.array] if step.array >= 0 else step.number
        elif step.op == "input":
            value = (inputs or {}).get(step.name)
        elif all(source in known for source in step.inputs):
            value = _compute(graph, step, [known[source] for source in step.inputs])
        if value is not None:
            known[index] = np.broadcast_to(np.asarray(value, np.float64), step.shape)
    return known


def _compute(graph: Graph, step: Step, operands: list[np.ndarray]) -> np.ndarray | None:
    if step.op in movement.MOVES:
        return movement.mover(graph, step)(operands)
    if function := _APPLIED.get(step.name) if step.op == "apply" else _ELEMENTWISE.get(step.op):
        arity = getattr(function, "nin", len(operands))  # numpy would write into a further operand
        return function(*operands[:arity])
    match step.op:
        case "table":
            return operands[0]
        case "put_add":
            return operands[0] + movement.scattered(graph, step, operands[1])
        case "power":
            return operands[0] ** step.number
        case "sum":
            return operands[0].sum(step.ints).reshape(step.shape)
        case "amax":
            return operands[0].max(step.ints).reshape(step.shape)
        case "cumsum":
            return operands[0].cumsum(step.ints[0])
    return None
