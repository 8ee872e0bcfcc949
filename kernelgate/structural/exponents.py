"""The laws of exp and log that softmax rests on, which a hash does not obey by itself.

On the way to an `exp`, a value carries the *shift* that was added to it: a maximum or a logarithm, whose exponential
is known. On the way to a `log`, it carries the exponentials that it was multiplied by: that of such a shift, and *own*.
Any parts are true of any value, so what is carried decides only which proofs are found.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernelgate.structural import movement
from kernelgate.structural.functions import Functions, Value, marked
from kernelgate.structural.graph import Graph, Node

Array = np.ndarray
_KEEP_SHIFTS = movement.MOVES | {"add", "sub", "mul", "div", "where", "maximum"}
_KEEP_FACTORS = movement.MOVES | {"add", "mul", "div", "where", "sum"}


class Part(NamedTuple):
    exponent: Array
    power: Array  # exp(exponent)


_NOTHING = Part(np.array(0), np.array(1))


def _each(change: Callable[[list[Array]], Array], parts: list[Part]) -> Part:
    return Part(change([part.exponent for part in parts]), change([part.power for part in parts]))


def _leading_to(graph: Graph, goal: str, through: frozenset[str]) -> set[int]:
    wanted: set[int] = set()
    for index in reversed(range(len(graph.nodes))):
        node = graph.nodes[index]
        if node.op == goal or (index in wanted and node.op in through):
            wanted.update(node.inputs)
    return wanted


class Exponents:
    """Follows one graph, node by node."""

    def __init__(self, graph: Graph, functions: Functions) -> None:
        self._graph, self._functions, self._field = graph, functions, functions.field
        self._to_exp, self._to_log = _leading_to(graph, "exp", _KEEP_SHIFTS), _leading_to(graph, "log", _KEEP_FACTORS)
        self._added: dict[int, Part] = {}
        self._shared: dict[int, Part] = {}
        self._own: dict[int, Part] = {}

    def exp(self, index: int, source: int, x: Value) -> Value:
        shift = self._part(self._added, source)
        own = self._of(self._field.sub(x.residues, shift.exponent))
        if index in self._to_log:
            self._shared[index], self._own[index] = shift, own
        result = self._field.mul(own.power, shift.power)
        if x.special is None:
            return marked(result, None)
        return marked(np.where(x.special == 0, result, 0), np.where(x.special == -np.inf, 0, x.special))

    def log(self, index: int, source: int, x: Value) -> Value:
        field, own = self._field, self._part(self._own, source)
        factors = self._joined(self._part(self._shared, source), own)
        result = field.add(
            self._functions.plain_log(field.mul(x.residues, field.inverse(factors.power))), factors.exponent
        )
        is_zero = x.residues == 0
        if index in self._to_exp:
            shift = self._joined(Part(result, x.residues), self._inverted(own))
            self._added[index] = self._chosen(is_zero, _NOTHING, shift)
        return marked(result, np.where(x.specials == 0, np.where(is_zero, -np.inf, 0), np.log(x.specials)))

    def follow(self, index: int, node: Node, operands: list[Value], result: Value) -> None:
        if index in self._to_exp and (shift := self._shift(node, operands, result)) is not None:
            self._added[index] = shift
        if index in self._to_log and node.op in _KEEP_FACTORS and any(i in self._shared for i in node.inputs):
            self._shared[index] = self._factor(self._shared, node, operands)
            if node.op not in ("add", "sum"):
                self._own[index] = self._factor(self._own, node, operands)

    def _shift(self, node: Node, operands: list[Value], result: Value) -> Part | None:
        carried = any(source in self._added for source in node.inputs)
        constants = [operand for operand in operands if operand.known is not None]
        if node.op == "amax" or (node.op == "maximum" and (carried or not constants)):
            return self._of(result.residues)
        if not carried or node.op not in _KEEP_SHIFTS:
            return None
        parts = [self._part(self._added, source) for source in node.inputs]
        if node.op in ("add", "sub"):
            return self._joined(parts[0], parts[1] if node.op == "add" else self._inverted(parts[1]))
        if node.op not in ("mul", "div"):
            return self._moved(node, parts, operands)
        if not constants or (node.op == "div" and operands[0].known is not None):
            return None
        shift, factor = parts[operands[0].known is not None], constants[0].residues
        if np.all(factor == 1) or np.all(factor == self._field.p - 1):
            return shift if np.all(factor == 1) else self._inverted(shift)
        return self._of(self._field.mul(shift.exponent, factor if node.op == "mul" else self._field.inverse(factor)))

    def _factor(self, carried: dict[int, Part], node: Node, operands: list[Value]) -> Part:
        parts = [self._part(carried, source) for source in node.inputs]
        if node.op in ("mul", "div"):
            return self._joined(parts[0], parts[1] if node.op == "mul" else self._inverted(parts[1]))
        if node.op == "add":  # what the terms that are not zero have in common
            first = self._chosen(operands[0].residues == 0, parts[1], parts[0])
            return self._chosen((first.exponent == parts[1].exponent) | (operands[1].residues == 0), first, _NOTHING)
        if node.op == "sum":
            exponent = parts[0].exponent
            if not exponent.size:
                return _NOTHING
            common = _each(lambda arrays: arrays[0].max(node.ints).reshape(node.shape), parts)
            return self._chosen(exponent.min(node.ints).reshape(node.shape) == common.exponent, common, _NOTHING)
        return self._moved(node, parts, operands)

    def _moved(self, node: Node, parts: list[Part], operands: list[Value]) -> Part:
        if node.op != "where":
            return _each(movement.mover(self._graph, node), parts)
        choice = operands[0].residues
        return self._chosen(choice == 1, parts[1], self._chosen(choice == 0, parts[2], _NOTHING))

    def _part(self, carried: dict[int, Part], index: int) -> Part:
        shape = self._graph.nodes[index].shape
        return _each(lambda arrays: np.broadcast_to(arrays[0], shape), [carried.get(index, _NOTHING)])

    def _of(self, exponent: Array) -> Part:
        return Part(exponent, self._functions.plain_exp(exponent))

    def _joined(self, a: Part, b: Part) -> Part:
        return Part(self._field.add(a.exponent, b.exponent), self._field.mul(a.power, b.power))

    def _inverted(self, a: Part) -> Part:
        return Part(self._field.neg(a.exponent), self._field.inverse(a.power))

    @staticmethod
    def _chosen(choice: Array, a: Part, b: Part) -> Part:
        return _each(lambda arrays: np.where(choice, arrays[0], arrays[1]), [a, b])
