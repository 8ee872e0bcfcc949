"""A captured call as data: a few primitive operations on real tensors, with every size and index concrete."""

import math
from typing import Literal, NamedTuple

import numpy as np

from kernelgate.model.report import Place
from kernelgate.model.text import Text
from kernelgate.protocol.calls import Call, Site
from kernelgate.protocol.message import Message, Request
from kernelgate.protocol.replies import Instruction

MAX_NODES = 200_000
MAX_ELEMENTS = 2**25  # of all nodes together; a matrix product also counts one for every 64 multiplications
MAX_DIMS = 32

Op = Literal[
    "input", "constant",
    "switch",  # an input whose elements are 0 or 1
    "choice",  # its input, rows of scores, from each of which `name` picked the positions in `array`
    "table",  # its input, for which `array` holds what the program itself computed
    "cast",  # to the narrower dtype `name`
    "reshape",
    "take",  # elements of its inputs, laid end to end
    "put", "put_add",  # the second input into positions of the first
    "add", "sub", "mul", "div", "power", "exp", "log", "greater", "maximum", "where",
    "sum", "cumsum", "amax", "matmul",
    "apply",  # the elementwise function `name`
    "opaque",  # the function `name` of whole tensors
]  # fmt: skip
ELEMENTWISE = frozenset(
    ("table", "cast", "add", "sub", "mul", "div", "power", "exp", "log", "greater", "maximum", "where", "apply")
)


class Node(NamedTuple):
    op: Op
    inputs: tuple[int, ...]  # earlier nodes
    shape: tuple[int, ...]
    ints: tuple[int, ...]  # dimensions; for `take` and `put` without an array, the offset and the strides
    name: Text
    number: float
    array: int  # into `Graph.arrays`, or -1
    place: int  # into `Graph.places`, or -1


class Graph(Message):
    nodes: list[Node]
    arrays: list[np.ndarray]
    places: list[Place]
    outputs: dict[Text, int]
    unknown_ops: list[Text]
    has_float64: bool

    def place(self, index: int) -> Place | None:
        at = self.nodes[index].place
        return self.places[at] if at >= 0 else None


class Capture(Message):
    graph: Graph
    sites: list[Site]  # those unlike any in the process's earlier captures
    instructions: list[Instruction]


class CaptureGraph(Request[Capture]):
    call: Call
    step: bool
    values: str  # the case's regime
    seed: int  # for its random draws
    turn: int


class CaptureFusion(Request[Capture]):
    site: Site
    body: bool  # or else its reference
    turn: int


class BadGraphError(Exception):
    """A graph comes from a process that ran uploaded code, so nothing in it is taken on trust."""


class TooLargeError(Exception):
    pass


def checked_cost(graph: Graph) -> int:
    """The elements that evaluating the graph makes. No node may need more than its stated shape."""
    nodes, cost = graph.nodes, 0
    for index, node in enumerate(nodes):
        if not (all(0 <= source < index for source in node.inputs) and node.place < len(graph.places)):
            raise BadGraphError(f"step {index} refers to something that does not precede it")
        if len(node.shape) > MAX_DIMS or any(not 0 <= size <= MAX_ELEMENTS for size in node.shape):
            raise BadGraphError(f"step {index} has an impossible shape")
        shapes = [nodes[source].shape for source in node.inputs]
        size = math.prod(size or 1 for size in node.shape)
        if node.op == "matmul":
            left, right = shapes
            fits = (*left[:-1], right[-1]) == node.shape and left[:-2] == right[:-2]
            size += size * left[-1] // 64
        else:
            fits = node.op not in ELEMENTWISE or np.broadcast_shapes(*shapes) == node.shape
        if not fits:
            raise BadGraphError(f"the shape of step {index} does not follow from its inputs")
        cost += max(size, sum(map(math.prod, shapes)) if len(shapes) > 1 and node.op not in ELEMENTWISE else 0)
    if not all(0 <= index < len(nodes) for index in graph.outputs.values()):
        raise BadGraphError("an output is not among the steps")
    if len(nodes) > MAX_NODES or cost > MAX_ELEMENTS:
        raise TooLargeError
    return cost
