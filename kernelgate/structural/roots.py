"""The law sqrt(u)**2 = u, which a hash does not obey by itself.

A value that holds one factor sqrt(u) carries u / sqrt(u)**2, which over the reals is 1, and is multiplied by it where
a second such factor joins. That is always true, but a matrix product loses track of the factor, and so the law can
spoil proofs that do not need it. It is tried second.
"""

import numpy as np

from kernelgate.structural import movement
from kernelgate.structural.field import Field
from kernelgate.structural.functions import Functions, Value, marked
from kernelgate.structural.graph import Graph, Step

Array = np.ndarray


def is_root(step: Step) -> bool:
    return step.op == "power" and step.number % 1 == 0.5 and abs(step.number) < 2**10


class Roots:
    def __init__(self, graph: Graph, functions: Functions) -> None:
        self._graph, self._functions = graph, functions
        self._field: Field = functions.field
        self._carried: dict[int, Array] = {}

    def reduced(self, index: int, step: Step, operands: list[Value], result: Value) -> Value:
        if not is_root(step) and not any(source in self._carried for source in step.inputs):
            return result
        shapes = [self._graph.steps[source].shape for source in step.inputs]
        ones = [
            np.broadcast_to(self._carried.get(source, 1), shape)
            for source, shape in zip(step.inputs, shapes, strict=True)
        ]
        factor, carried = self._follow(step, operands, ones)
        if np.any(carried != 1):
            self._carried[index] = np.asarray(carried)
        return marked(self._field.mul(result.residues, factor), result.special) if np.any(factor != 1) else result

    def _follow(self, step: Step, operands: list[Value], ones: list[Array]) -> tuple[Array | int, Array | int]:
        """What to multiply the result by, and what it carries on."""
        field = self._field
        if is_root(step):
            root = self._functions.power(operands[0], 0.5).residues
            one = np.where(root == 0, 1, field.mul(operands[0].residues, field.power(root, -2)))
            return field.power(one, int(step.number // 1)), one
        if step.op == "power" and step.number.is_integer() and abs(step.number) < 2**10:
            return field.power(ones[0], int(step.number) // 2), ones[0] if step.number % 2 else 1
        if step.op in ("mul", "div"):
            meet = ones[0] == ones[1]
            factor = np.where(meet, ones[0], 1) if step.op == "mul" else np.where(meet, 1, field.inverse(ones[1]))
            return factor, np.where(meet, 1, np.where(ones[1] == 1, ones[0], ones[1]))
        if step.op in ("add", "sub"):
            first = np.where(operands[0].residues == 0, ones[1], ones[0])
            return 1, np.where((first == ones[1]) | (operands[1].residues == 0), first, 1)
        if step.op == "sum" and ones[0].size:
            highest = ones[0].max(step.ints)
            return 1, np.where(highest == ones[0].min(step.ints), highest, 1).reshape(step.shape)
        if step.op == "where":
            choice = operands[0].residues
            return 1, np.where(choice == 0, ones[2], np.where((choice == 1) | (operands[2].residues == 0), ones[1], 1))
        return 1, movement.mover(self._graph, step)(ones) if step.op in movement.MOVES else 1
