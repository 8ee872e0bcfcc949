"""Whether two graphs are one function: both are evaluated on the same random elements of a finite field."""

import contextlib
import dataclasses
import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernelgate.structural.constants import STRICT_TOLERANCE, TOLERANCE, Constants, read_constants, well_known
from kernelgate.structural.evaluation import evaluate, used_constants
from kernelgate.structural.field import Field
from kernelgate.structural.folding import fold
from kernelgate.structural.functions import Functions, Value
from kernelgate.structural.graph import BadGraphError, Graph, TooLargeError, checked_cost
from kernelgate.structural.pieces import in_pieces
from kernelgate.structural.roots import is_root
from kernelgate.structural.truths import makes_truth


@dataclass(frozen=True)
class Side:
    graph: Graph
    known: dict[int, np.ndarray]
    values: dict[int, Value]

    def output(self, label: str) -> Value:
        return self.values[self.graph.outputs[label]]


@dataclass(frozen=True)
class Identity:
    constants: Constants
    reference: Side
    submission: Side
    differing: list[str]  # outputs
    undefined: list[str]  # outputs of which the reference leaves some element undefined
    cost: int
    stray: list[int]  # the submission's choices from scores that the reference does not choose from
    picks_alike: bool  # where the scores are equal; rounding may break a tie either way

    @property
    def faults(self) -> int:
        return len(self.differing) + len(self.stray)

    @property
    def field(self) -> Field:
        return self.constants.field


class _Way(NamedTuple):
    """Each way of evaluating is sound, and finds proofs that another misses."""

    tolerance: float
    as_computed: bool
    reducing: bool  # squares of roots and of truths
    softplus: bool = False


def compare_graphs(reference: Graph, submission: Graph, rng: random.Random) -> Identity:
    """Raises `BadGraphError` and `TooLargeError`."""
    with _distrusting():
        cost = checked_cost(reference) + checked_cost(submission)
        nodes = [*reference.nodes, *submission.nodes]
        # A table that one side made before the call is known only by its rounded values.
        tables = (False, True) if any(node.op == "table" for node in nodes) else (False,)
        laws = (False, True) if any(is_root(node) or makes_truth(node) for node in nodes) else (False,)
        best: Identity | None = None
        for way in itertools.starmap(_Way, itertools.product((TOLERANCE, STRICT_TOLERANCE), tables, laws)):
            if best is not None and (not best.faults or (way.tolerance < TOLERANCE and best.constants.are_simple)):
                break
            identity = _compare((reference, submission), rng, cost, way)
            best = identity if best is None or identity.faults < best.faults else best
        assert best is not None
        if best.faults and any(makes_truth(node) or node.op == "log" for node in nodes) and _holds_in_pieces(best, rng):
            return dataclasses.replace(best, differing=[], stray=[])
        return best


def _holds_in_pieces(first: Identity, rng: random.Random) -> bool:
    """A formula may be undefined outside its stretch, and then shows nothing."""
    with contextlib.suppress(TooLargeError, RecursionError):
        theirs, ours = (in_pieces(s.graph, s.known, s.values, first.field) for s in (first.reference, first.submission))
        cost = checked_cost(theirs) + checked_cost(ours)
        for reducing in (False, True):
            again = _compare((theirs, ours), rng, cost, _Way(TOLERANCE, False, reducing, softplus=True))
            if not (again.faults or again.undefined) and again.picks_alike:
                return True
    return False


@contextlib.contextmanager
def _distrusting() -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (ArithmeticError, LookupError, TypeError, ValueError, MemoryError) as error:
        raise BadGraphError(f"{type(error).__name__}: {error}") from error


def _compare(graphs: tuple[Graph, Graph], rng: random.Random, cost: int, way: _Way) -> Identity:
    # Before a product hides it, as 1.44269504 in `scale * 1.44269504`.
    meant = well_known if way.tolerance == TOLERANCE and not graphs[0].has_float64 else float
    folded = [(graph, fold(graph, as_computed=way.as_computed, meant=meant)) for graph in graphs]
    arrays = [known[index] for graph, known in folded for index in used_constants(graph, known)]
    # Also the numbers that went into folded ones, of which the other side's constants may be products.
    numbers = {node.number for graph in graphs for node in graph.nodes if node.op == "constant" and node.array < 0}
    arrays += [np.array(number) for number in numbers]
    constants = read_constants(arrays, rng, way.tolerance, float32=not graphs[0].has_float64)
    functions = Functions(constants, softplus=way.softplus)
    theirs, ours = (
        Side(graph, known, evaluate(graph, known, functions, reducing=way.reducing)) for graph, known in folded
    )
    differing, undefined = [], []
    for label in theirs.graph.outputs:
        due = theirs.output(label)
        is_defined = ~np.isnan(due.specials)
        undefined += [] if is_defined.all() else [label]
        differing += [] if label in ours.graph.outputs and _agrees(ours.output(label), due, is_defined) else [label]
    due_picks, picks = {key: picked for _, key, picked in _choices(theirs)}, list(_choices(ours))
    stray = sorted({index for index, key, _ in picks if key not in due_picks})
    picks_alike = all(due_picks.get(key, picked) == picked for _, key, picked in picks)
    return Identity(constants, theirs, ours, differing, undefined, cost, stray, picks_alike)


def _choices(side: Side) -> Iterator[tuple[int, tuple[object, ...], bytes]]:
    """Row by row, since a submission may pick for its rows in other batches."""
    for index, node in enumerate(side.graph.nodes):
        if node.op == "choice" and index in side.values:
            scores, picked = side.values[index], side.graph.arrays[node.array].reshape(node.shape[0], -1)
            for residues, specials, row in zip(scores.residues, scores.specials, picked, strict=True):
                yield index, (node.name, residues.tobytes(), (specials + 0.0).tobytes()), row.tobytes()


def _agrees(given: Value, due: Value, where: np.ndarray) -> bool:
    if given.residues.shape != due.residues.shape:
        return False
    return bool(np.all((given.residues == due.residues) & (given.specials == due.specials), where=where))
