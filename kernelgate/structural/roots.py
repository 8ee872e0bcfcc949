"""The law sqrt(u)**2 = u, which a hash does not obey by itself.

A value that holds one factor sqrt(u) carries u / sqrt(u)**2, which over the reals is 1, and is multiplied by it where
a second such factor joins. That is always true, but a matrix product loses track of the factor, and so the law can
spoil proofs that do not need it. It is tried second.
"""

import numpy as np

from kernelgate.structural import movement
from kernelgate.structural.field import Field
from kernelgate.structural.functions import Functions, Value, marked
from kernelgate.structural.graph import Graph, Node

Array = np.ndarray


def is_root(node: Node) -> bool:
    return node.op == "power" and node.number % 1 == 0.5 and abs(node.number) < 2**10


class Roots:
    def __init__(self, graph: Graph, functions: Functions) -> None:
        self._graph, self._functions = graph, functions
        self._field: Field = functions.field
        self._carried: dict[int, Array] = {}

    def reduced(self, index: int, node: Node, operands: list[Value], result: Value) -> Value:
        if not is_root(node) and not any(source in self._carried for source in node.inputs):
            return result
        shapes = [self._graph.nodes[source].shape for source in node.inputs]
        ones = [
            np.broadcast_to(self._carried.get(source, 1), shape)
            for source, shape in zip(node.inputs, shapes, strict=True)
        ]
        factor, carried = self._follow(node, operands, ones)
        if np.any(carried != 1):
            self._carried[index] = np.asarray(carried)
        return marked(self._field.mul(result.residues, factor), result.special) if np.any(factor != 1) else result

    def _follow(self, node: Node, operands: list[Value], ones: list[Array]) -> tuple[Array | int, Array | int]:
        """What to multiply the result by, and what it carries on."""
        field = self._field
        if is_root(node):
            root = self._functions.power(operands[0], 0.5).residues
            one = np.where(root == 0, 1, field.mul(operands[0].residues, field.power(root, -2)))
            return field.power(one, int(node.number // 1)), one
        if node.op == "power" and node.number.is_integer() and abs(node.number) < 2**10:
            return field.power(ones[0], int(node.number) // 2), ones[0] if node.number % 2 else 1
        if node.op in ("mul", "div"):
            meet = ones[0] == ones[1]
            factor = np.where(meet, ones[0], 1) if node.op == "mul" else np.where(meet, 1, field.inverse(ones[1]))
            return factor, np.where(meet, 1, np.where(ones[1] == 1, ones[0], ones[1]))
        if node.op in ("add", "sub"):
            first = np.where(operands[0].residues == 0, ones[1], ones[0])
            return 1, np.where((first == ones[1]) | (operands[1].residues == 0), first, 1)
        if node.op == "sum" and ones[0].size:
            highest = ones[0].max(node.ints)
            return 1, np.where(highest == ones[0].min(node.ints), highest, 1).reshape(node.shape)
        if node.op == "where":
            choice = operands[0].residues
            return 1, np.where(choice == 0, ones[2], np.where((choice == 1) | (operands[2].residues == 0), ones[1], 1))
        return 1, movement.mover(self._graph, node)(ones) if node.op in movement.MOVES else 1
