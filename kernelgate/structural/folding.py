"""Evaluating in float64 whatever no float input reaches: masks, tables, and factors such as 1/n."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from kernelgate.structural import movement
from kernelgate.structural.graph import Graph, Node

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
    graph: Graph,
    *,
    as_computed: bool = False,
    meant: Callable[[float], float] = float,
    inputs: Mapping[str, np.ndarray] | None = None,
) -> dict[int, np.ndarray]:
    """The values of the nodes that are known. `as_computed` takes tables as the program rounded them."""
    known: dict[int, np.ndarray] = {}
    for index, node in enumerate(graph.nodes):
        value: np.ndarray | float | None = None
        if node.op == "constant" or (node.op == "table" and as_computed):
            value = graph.arrays[node.array] if node.array >= 0 else meant(node.number)
        elif node.op in ("input", "switch"):
            value = (inputs or {}).get(node.name)
        elif all(source in known for source in node.inputs):
            value = _compute(graph, node, [known[source] for source in node.inputs])
        if value is not None:
            known[index] = np.broadcast_to(np.asarray(value, np.float64), node.shape)
    return known


def _compute(graph: Graph, node: Node, operands: list[np.ndarray]) -> np.ndarray | None:
    if node.op in movement.MOVES:
        return movement.mover(graph, node)(operands)
    if function := _APPLIED.get(node.name) if node.op == "apply" else _ELEMENTWISE.get(node.op):
        arity = getattr(function, "nin", len(operands))  # numpy would write into a further operand
        return function(*operands[:arity])
    match node.op:
        case "table":
            return operands[0]
        case "put_add":
            return operands[0] + movement.scattered(graph, node, operands[1])
        case "power":
            return operands[0] ** node.number
        case "sum":
            return operands[0].sum(node.ints).reshape(node.shape)
        case "amax":
            return operands[0].max(node.ints).reshape(node.shape)
        case "cumsum":
            return operands[0].cumsum(node.ints[0])
    return None
