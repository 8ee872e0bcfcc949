"""The law that a truth equals its square, which the gradient of relu(x)**2 needs. Tried second, as `roots` is.

A value that holds a truth as a factor carries it, and is not multiplied by it again.
"""

import numpy as np

from kernelgate.structural import movement
from kernelgate.structural.field import Field
from kernelgate.structural.functions import Value, marked
from kernelgate.structural.graph import Graph, Node

Array = np.ndarray


def makes_truth(node: Node) -> bool:
    return node.op in ("greater", "maximum", "switch")


def _is_zero(value: Value) -> bool:
    return value.known is not None and not value.known.any()


class Truths:
    def __init__(self, graph: Graph, field: Field) -> None:
        self._graph, self._field = graph, field
        self._carried: dict[int, Array] = {}

    def reduced(self, index: int, node: Node, operands: list[Value], result: Value) -> Value:
        if not makes_truth(node) and not any(source in self._carried for source in node.inputs):
            return result
        truths = [np.broadcast_to(self._carried.get(i, 1), self._graph.nodes[i].shape) for i in node.inputs]
        surplus, carried = self._follow(node, operands, result, truths)
        if np.any(carried > 1):
            self._carried[index] = np.maximum(carried, 1)
        if np.all(surplus == 1):
            return result
        return marked(self._field.mul(result.residues, self._field.inverse(np.asarray(surplus))), result.special)

    def _follow(
        self, node: Node, operands: list[Value], result: Value, truths: list[Array]
    ) -> tuple[Array | int, Array | int]:
        """The factor that the result holds too often, and the truth that it carries on."""
        field = self._field
        if node.op in ("greater", "switch"):
            return 1, result.residues
        if node.op == "maximum" and _is_zero(operands[1]):
            return 1, field.mul(result.residues, field.inverse(operands[0].residues))
        if node.op == "mul" or (node.op == "where" and _is_zero(operands[2])):
            return np.where(truths[0] == truths[1], truths[0], 1), np.where(truths[1] == 1, truths[0], truths[1])
        if node.op == "power" and node.number in range(1, 9):
            return field.power(truths[0], int(node.number) - 1), truths[0]
        if node.op == "div":
            return 1, truths[0]
        return 1, movement.mover(self._graph, node)(truths) if node.op in movement.MOVES else 1
