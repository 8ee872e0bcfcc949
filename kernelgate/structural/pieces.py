"""One form for a piecewise function of one tensor, however its author split it. It is tried last.

Where a value is compared with constants, each stretch between them gets a formula of its own, in which the comparisons
are decided, and so does each constant itself. The formulas are then joined in a way that depends only on the function:
their mean, the sign of each comparison times the jump there, and what the function does at the constant besides.
"""

import bisect
import itertools
import math
from typing import NamedTuple

import numpy as np

from kernelgate.structural.constants import TOLERANCE
from kernelgate.structural.field import Field
from kernelgate.structural.functions import Value
from kernelgate.structural.graph import ELEMENTWISE, Graph, Node, Op

MOST_CUTS = 6


class _Term(NamedTuple):
    node: int  # in the new graph
    line: tuple[int | None, float, float] | None = None  # if it is linear: in what, its slope, and its value at zero

    @property
    def number(self) -> float | None:
        return self.line[2] if self.line and not self.line[1] else None


class _Pieces(NamedTuple):
    base: int | None
    cuts: list[float]
    terms: list[_Term]  # below the first cut, at it, between it and the next, and so on

    def at(self, x: float) -> _Term:
        below = bisect.bisect_left(self.cuts, x)
        return self.terms[2 * below + (x in self.cuts)]


def _samples(cuts: list[float]) -> list[float]:
    """One number from each stretch, and each cut."""
    if not cuts:
        return [0.0]
    between = [(low + high) / 2 for low, high in itertools.pairwise(cuts)]
    return sorted([cuts[0] - 1 - abs(cuts[0]), *cuts, *between, cuts[-1] + 1 + abs(cuts[-1])])


def _line(op: Op, terms: list[_Term]) -> tuple[int | None, float, float] | None:
    if op not in ("add", "sub", "mul", "div") or terms[0].line is None or terms[1].line is None:
        return None
    (x, a, b), (y, c, d) = terms[0].line, terms[1].line
    if op in ("add", "sub") and (x == y or not (a and c)):
        return x if a else y, *((a + c, b + d) if op == "add" else (a - c, b - d))
    if op == "mul" and not (a and c):
        return x if a else y, a * d + b * c, b * d
    return (x, a / d, b / d) if op == "div" and d and not c else None


class _Rewriter:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._substituted: dict[tuple[int, int, float], int] = {}

    def emit(self, node: Node, inputs: list[int]) -> int:
        is_elementwise = node.op in ELEMENTWISE and inputs
        shape = np.broadcast_shapes(*(self.nodes[at].shape for at in inputs)) if is_elementwise else node.shape
        self.nodes.append(node._replace(inputs=tuple(inputs), shape=shape))
        return len(self.nodes) - 1

    def make(self, op: Op, *inputs: int, number: float = 0.0, shape: tuple[int, ...] = ()) -> int:
        return self.emit(Node(op, (), shape, (), "", number, -1, -1), list(inputs))

    def constant(self, number: float) -> _Term:
        return _Term(self.make("constant", number=number), (None, 0.0, number))

    def elementwise(self, node: Node, operands: list[_Pieces]) -> _Pieces:
        base = next((each.base for each in operands if each.cuts), None)
        operands = [self.joined(each) if each.cuts and each.base != base else each for each in operands]
        cuts = sorted({cut for each in operands for cut in each.cuts})
        if node.op in ("greater", "maximum"):
            for x in _samples(cuts):
                gap = _line("sub", [each.at(x) for each in operands])
                if gap and gap[1] and base in (None, gap[0]) and len(cuts) < MOST_CUTS:
                    base, root = gap[0], -gap[2] / gap[1] + 0.0
                    cuts += [] if any(math.isclose(root, cut, rel_tol=TOLERANCE) for cut in cuts) else [root]
        cuts.sort()
        made: dict[object, _Term] = {}
        terms = []
        for x in _samples(cuts):
            given = [each.at(x) for each in operands]
            if (term := self._decided(node, given, base, cuts, x)) is None:
                if (key := tuple(given)) not in made:
                    made[key] = _Term(self.emit(node, [each.node for each in given]), _line(node.op, given))
                term = made[key]
            terms.append(term)
        return _Pieces(base, cuts, terms)

    def _decided(self, node: Node, given: list[_Term], base: int | None, cuts: list[float], x: float) -> _Term | None:
        if node.op == "cast":
            return given[0]
        if node.op == "where" and given[0].number in (0, 1):
            return given[1] if given[0].number else given[2]
        if node.op not in ("greater", "maximum") or (gap := _line("sub", given)) is None:
            return None
        is_above = gap[2] > 0
        if gap[1]:
            cut = next((cut for cut in cuts if math.isclose(-gap[2] / gap[1], cut, rel_tol=TOLERANCE)), None)
            if gap[0] != base or cut is None:
                return None
            is_above = gap[1] * (x - cut) > 0
        return self.constant(float(is_above)) if node.op == "greater" else given[not is_above]

    def joined(self, pieces: _Pieces) -> _Pieces:
        if not pieces.cuts or pieces.base is None:
            return pieces
        make, base, terms = self.make, pieces.base, [term.node for term in pieces.terms]
        total = make("add", terms[0], terms[-1])
        for at, cut in enumerate(pieces.cuts):
            level, (left, there, right) = make("constant", number=cut), terms[2 * at : 2 * at + 3]
            above, below = make("greater", base, level), make("greater", level, base)
            sign, is_on = make("sub", above, below), make("sub", make("sub", self.constant(1).node, above), below)
            # Each is multiplied by itself, so that it is read as a constant before anything cancels.
            total = make("add", total, make("sub", make("mul", sign, right), make("mul", sign, left)))
            for op, term in (("add", there), ("add", there), ("sub", left), ("sub", right)):
                total = make(op, total, make("mul", is_on, self._with(term, base, cut)))  # type: ignore[arg-type]
        whole = make("div", total, self.constant(2).node)
        return _Pieces(None, [], [_Term(whole, (whole, 1.0, 0.0))])

    def _with(self, index: int, base: int, number: float) -> int:
        """The formula where the base is that number."""
        node, key = self.nodes[index], (index, base, number)
        if key not in self._substituted:
            inputs = [self._with(at, base, number) for at in node.inputs if index > base and node.op in ELEMENTWISE]
            is_kept = not inputs or tuple(inputs) == node.inputs
            changed = index if is_kept else self.emit(node, inputs)
            self._substituted[key] = self.constant(number).node if index == base else changed
        return self._substituted[key]


def in_pieces(graph: Graph, known: dict[int, np.ndarray], values: dict[int, Value], field: Field) -> Graph:
    """`values` are those of an evaluation of the graph, and show which steps compute the same tensor."""
    new, found, wholes = _Rewriter(), list[_Pieces](), dict[int, int]()
    firsts: dict[object, int] = {}

    def whole(index: int) -> int:
        if index not in wholes:
            at, shape = new.joined(found[index]).terms[0].node, graph.nodes[index].shape
            wholes[index] = (
                at if new.nodes[at].shape == shape else new.make("add", at, new.make("constant", shape=shape))
            )
        return wholes[index]

    for index, node in enumerate(graph.nodes):
        value = None if index in known else values[index]
        is_real = value is not None and value.special is None
        keys = (
            [(node.shape, x.tobytes()) for x in (value.residues, field.neg(value.residues))]
            if value and is_real
            else []
        )
        if keys and keys[0] in firsts and node.op != "choice":
            pieces = found[firsts[keys[0]]]
        elif keys and keys[1] in firsts and node.op in ELEMENTWISE:
            negation = Node("mul", (), (), (), "", 0.0, -1, node.place)
            pieces = new.elementwise(negation, [found[firsts[keys[1]]], _Pieces(None, [], [new.constant(-1)])])
        elif is_real and node.op in ELEMENTWISE:
            pieces = new.elementwise(node, [found[source] for source in node.inputs])
        else:
            pieces = _Pieces(None, [], [_Term(new.emit(node, list(map(whole, node.inputs))))])
        if not pieces.cuts and (term := pieces.terms[0]).line is None:
            numbers = np.unique(known.get(index, []))
            is_number = len(numbers) == 1 and math.isfinite(numbers[0])
            line = (None, 0.0, float(numbers[0])) if is_number else (term.node, 1.0, 0.0) if is_real else None
            pieces = _Pieces(None, [], [_Term(term.node, line)])
        found.append(pieces)
        firsts |= {key: index for key in keys[:1] if key not in firsts}
    outputs = {label: whole(index) for label, index in graph.outputs.items()}
    return graph.model_copy(update={"nodes": new.nodes, "outputs": outputs})
