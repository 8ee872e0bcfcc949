"""Steps that only move elements, for arrays of any kind."""

import math
from collections.abc import Callable

import numpy as np

from kernelgate.structural.graph import Graph, Step

MOVES = frozenset(("cast", "reshape", "take", "put"))
Move = Callable[[list[np.ndarray]], np.ndarray]


def positions(graph: Graph, step: Step) -> np.ndarray:
    """Where in the flattened source a `take` reads, or where a `put` writes."""
    shape = step.shape if step.op == "take" else graph.steps[step.inputs[1]].shape
    if step.array >= 0:
        return graph.arrays[step.array].astype(np.int64, casting="equiv").reshape(shape)
    offset, *strides = step.ints
    index = np.array(offset, np.int64)
    for size, stride in zip(shape, strides, strict=True):
        index = index[..., None] + np.arange(size) * stride
    return index


def mover(graph: Graph, step: Step) -> Move:
    if step.op in ("cast", "reshape"):
        return lambda arrays: np.reshape(arrays[0], step.shape)
    index = positions(graph, step)
    if step.op == "take":
        return lambda arrays: np.take(arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=None), index)

    def put(arrays: list[np.ndarray]) -> np.ndarray:
        result = np.array(arrays[0]).ravel()
        result[index] = arrays[1]
        return result.reshape(step.shape)

    return put


def scattered(graph: Graph, step: Step, terms: np.ndarray) -> np.ndarray:
    """What a `put_add` adds to its first input."""
    total = np.zeros(math.prod(step.shape), terms.dtype)
    np.add.at(total, positions(graph, step), terms)
    return total.reshape(step.shape)


def lost_writes(graph: Graph, step: Step, result: np.ndarray, written: np.ndarray) -> np.ndarray:
    """Where a `put` wrote different values to one position, so that the order of threads picks the winner."""
    return scattered(graph, step, np.asarray(np.take(result, positions(graph, step)) != written))
