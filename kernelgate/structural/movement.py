"""Steps that only move elements, for arrays of any kind."""

import math
from collections.abc import Callable

import numpy as np

from kernelgate.structural.graph import Graph, Node

MOVES = frozenset(("cast", "reshape", "take", "put"))
Move = Callable[[list[np.ndarray]], np.ndarray]


def positions(graph: Graph, node: Node) -> np.ndarray:
    """Where in the flattened source a `take` reads, or where a `put` writes."""
    shape = node.shape if node.op == "take" else graph.nodes[node.inputs[1]].shape
    if node.array >= 0:
        return graph.arrays[node.array].astype(np.int64, casting="equiv").reshape(shape)
    offset, *strides = node.ints
    index = np.array(offset, np.int64)
    for size, stride in zip(shape, strides, strict=True):
        index = index[..., None] + np.arange(size) * stride
    return index


def mover(graph: Graph, node: Node) -> Move:
    if node.op in ("cast", "reshape"):
        return lambda arrays: np.reshape(arrays[0], node.shape)
    index = positions(graph, node)
    if node.op == "take":
        return lambda arrays: np.take(arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=None), index)

    def put(arrays: list[np.ndarray]) -> np.ndarray:
        result = np.array(arrays[0]).ravel()
        result[index] = arrays[1]
        return result.reshape(node.shape)

    return put


def scattered(graph: Graph, node: Node, terms: np.ndarray) -> np.ndarray:
    """What a `put_add` adds to its first input."""
    total = np.zeros(math.prod(node.shape), terms.dtype)
    np.add.at(total, positions(graph, node), terms)
    return total.reshape(node.shape)


def lost_writes(graph: Graph, node: Node, result: np.ndarray, written: np.ndarray) -> np.ndarray:
    """Where a `put` wrote different values to one position, so that the order of threads picks the winner."""
    return scattered(graph, node, np.asarray(np.take(result, positions(graph, node)) != written))
