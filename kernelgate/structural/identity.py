"""Whether two graphs are one function: both are evaluated on the same random elements of a finite field."""

import contextlib
import random
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernelgate.structural.constants import read_constants
from kernelgate.structural.evaluation import evaluate, used_constants
from kernelgate.structural.field import Field
from kernelgate.structural.folding import fold
from kernelgate.structural.functions import Functions, Value
from kernelgate.structural.graph import BadGraphError, Graph, checked_cost


@dataclass(frozen=True)
class Side:
    graph: Graph
    values: dict[int, Value]

    def output(self, label: str) -> Value:
        return self.values[self.graph.outputs[label]]


@dataclass(frozen=True)
class Identity:
    field: Field
    reference: Side
    submission: Side
    differing: list[str]  # outputs
    undefined: list[str]  # outputs of which the reference leaves some element undefined
    readings: list[str]
    cost: int


def compare_graphs(reference: Graph, submission: Graph, rng: random.Random) -> Identity:
    """Raises `BadGraphError` and `TooLargeError`."""
    with _distrusting():
        cost = checked_cost(reference) + checked_cost(submission)
        identity = _compare((reference, submission), rng, cost, as_computed=False)
        # A table that one side made before the call is known only by its rounded values.
        if identity.differing and any(step.op == "table" for step in (*reference.steps, *submission.steps)):
            second = _compare((reference, submission), rng, cost, as_computed=True)
            return identity if second.differing else second
        return identity


@contextlib.contextmanager
def _distrusting() -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (ArithmeticError, LookupError, TypeError, ValueError, MemoryError) as error:
        raise BadGraphError(f"{type(error).__name__}: {error}") from error


def _compare(graphs: tuple[Graph, Graph], rng: random.Random, cost: int, *, as_computed: bool) -> Identity:
    folded = [(graph, fold(graph, as_computed=as_computed)) for graph in graphs]
    arrays = [known[index] for graph, known in folded for index in used_constants(graph, known)]
    # Also the numbers that went into folded ones, of which the other side's constants may be products.
    numbers = {step.number for graph in graphs for step in graph.steps if step.op == "constant" and step.array < 0}
    arrays += [np.array(number) for number in numbers]
    constants = read_constants(arrays, rng, float32=not graphs[0].has_float64)
    functions = Functions(constants)
    theirs, ours = (Side(graph, evaluate(graph, known, functions)) for graph, known in folded)
    differing, undefined = [], []
    for label in theirs.graph.outputs:
        due = theirs.output(label)
        is_defined = ~np.isnan(due.specials)
        undefined += [] if is_defined.all() else [label]
        differing += [] if label in ours.graph.outputs and _agrees(ours.output(label), due, is_defined) else [label]
    return Identity(constants.field, theirs, ours, differing, undefined, constants.readings, cost)


def _agrees(given: Value, due: Value, where: np.ndarray) -> bool:
    if given.residues.shape != due.residues.shape:
        return False
    return bool(np.all((given.residues == due.residues) & (given.specials == due.specials), where=where))
