"""The laws of exp and log that softmax rests on, which a hash does not obey by itself.

On the way to an `exp`, a value carries the *shift* that was added to it: a maximum or a logarithm, whose exponential
is known. On the way to a `log`, it carries the exponentials that it was multiplied by: that of such a shift, and *own*.
A shift is carried times each constant that it will meet, as ln 2 in `exp2(x - top)`, so that its terms stay apart.
Any parts are true of any value, so what is carried decides only which proofs are found.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernelgate.structural import movement
from kernelgate.structural.functions import Functions, Value, marked
from kernelgate.structural.graph import Graph, Node

Array = np.ndarray
MOST_SCALES = 4  # for one value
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

    def __init__(self, graph: Graph, functions: Functions, constants: dict[int, Value]) -> None:
        self._graph, self._functions, self._field = graph, functions, functions.field
        self._to_log = _leading_to(graph, "log", _KEEP_FACTORS)
        self._scalings: dict[int, tuple[int, int]] = {}  # for a product with one number: its source, and the number
        self._scales: defaultdict[int, set[int]] = defaultdict(set)
        self._find_scales(constants)
        self._added: defaultdict[int, dict[int, Part]] = defaultdict(dict)  # by scale, then by node
        self._shared: dict[int, Part] = {}
        self._own: dict[int, Part] = {}

    def _find_scales(self, constants: dict[int, Value]) -> None:
        p = self._field.p
        for index, node in reversed(list(enumerate(self._graph.nodes))):
            scales = {1} if node.op == "exp" else self._scales.get(index) if node.op in _KEEP_SHIFTS else None
            if not scales:
                continue
            for at in {"mul": (0, 1), "div": (1,)}.get(node.op, ()):
                numbers = np.unique(constants[node.inputs[at]].residues if node.inputs[at] in constants else [])
                if len(numbers) == 1 and numbers[0]:
                    self._scalings[index] = node.inputs[1 - at], pow(int(numbers[0]), 1 if node.op == "mul" else -1, p)
            factor = self._scalings[index][1] if index in self._scalings else 1
            for source in node.inputs:
                if len(self._scales[source]) < MOST_SCALES:
                    self._scales[source] |= {min(each := scale * factor % p, p - each) for scale in scales}

    def exp(self, index: int, source: int, x: Value) -> Value:
        shift = self._part(self._added[1], source)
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
        for scale in self._scales.get(index, ()):
            shift = self._joined(Part(result, x.residues), self._inverted(own))
            shift = shift if scale == 1 else self._of(field.mul(shift.exponent, scale))
            self._added[scale][index] = self._chosen(is_zero, _NOTHING, shift)
        return marked(result, np.where(x.specials == 0, np.where(is_zero, -np.inf, 0), np.log(x.specials)))

    def follow(self, index: int, node: Node, operands: list[Value], result: Value) -> None:
        for scale in self._scales.get(index, ()):
            if (shift := self._shift(index, scale, operands, result)) is not None:
                self._added[scale][index] = shift
        if index in self._to_log and node.op in _KEEP_FACTORS and any(i in self._shared for i in node.inputs):
            self._shared[index] = self._factor(self._shared, node, operands)
            if node.op not in ("add", "sum"):
                self._own[index] = self._factor(self._own, node, operands)

    def _shift(self, index: int, scale: int, operands: list[Value], result: Value) -> Part | None:
        field, node, added = self._field, self._graph.nodes[index], self._added[scale]
        if index in self._scalings:
            source, factor = self._scalings[index]
            whole = scale * factor % field.p
            if source not in (added := self._added[min(whole, field.p - whole)]):
                return None
            return added[source] if 2 * whole < field.p else self._inverted(added[source])
        carried = any(source in added for source in node.inputs)
        constants = [operand for operand in operands if operand.known is not None]
        if node.op == "amax" or (node.op == "maximum" and (carried or not constants)):
            return self._of(field.mul(result.residues, scale))
        if not carried or node.op not in _KEEP_SHIFTS:
            return None
        parts = [self._part(added, source) for source in node.inputs]
        if node.op in ("add", "sub"):
            return self._joined(parts[0], parts[1] if node.op == "add" else self._inverted(parts[1]))
        if node.op not in ("mul", "div"):
            return self._moved(node, parts, operands)
        if not constants or (node.op == "div" and operands[0].known is not None):
            return None
        shift, factors = parts[operands[0].known is not None], constants[0].residues
        return self._of(field.mul(shift.exponent, factors if node.op == "mul" else field.inverse(factors)))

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
