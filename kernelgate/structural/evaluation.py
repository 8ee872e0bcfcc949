"""Evaluating one graph in the field."""

import numpy as np

from kernelgate.structural import movement
from kernelgate.structural.exponents import Exponents
from kernelgate.structural.functions import Functions, Value, marked
from kernelgate.structural.graph import BadGraphError, Graph, Node
from kernelgate.structural.roots import Roots
from kernelgate.structural.truths import Truths


def used_constants(graph: Graph, known: dict[int, np.ndarray]) -> list[int]:
    """The known nodes that enter the field."""
    read = [source for index, node in enumerate(graph.nodes) if index not in known for source in node.inputs]
    return [index for index in dict.fromkeys([*read, *graph.outputs.values()]) if index in known]


def evaluate(graph: Graph, known: dict[int, np.ndarray], functions: Functions, *, reducing: bool) -> dict[int, Value]:
    values = {index: functions.constant(known[index]) for index in used_constants(graph, known)}
    exponents = Exponents(graph, functions, values)
    laws: list[Roots | Truths] = [Roots(graph, functions), Truths(graph, functions.field)] if reducing else []
    for index, node in enumerate(graph.nodes):
        if index in known:
            continue
        operands = [values[source] for source in node.inputs]
        if node.op in ("exp", "log"):
            result = (exponents.exp if node.op == "exp" else exponents.log)(index, node.inputs[0], operands[0])
        else:
            result = _compute(graph, node, operands, functions)
            for law in laws:
                result = law.reduced(index, node, operands, result)
            exponents.follow(index, node, operands, result)
        if result.residues.shape != node.shape:
            raise BadGraphError(f"step {index} does not have the shape that it states")
        values[index] = result
    return values


def _compute(graph: Graph, node: Node, operands: list[Value], functions: Functions) -> Value:
    match node.op:
        case "input":
            return marked(functions.field.uniform(f"input {node.name}", node.shape), None)
        case "switch":
            return functions.switch(node.name, node.shape)
        case "choice":
            return operands[0]
        case "add" | "sub" | "mul" | "div" | "greater" | "maximum" | "where" | "matmul":
            value: Value = getattr(functions, node.op)(*operands)
            return value
        case "cast" | "reshape" | "take" | "put":
            return _move(graph, node, operands)
        case "put_add":
            return functions.add(
                operands[0], functions.summed(operands[1], lambda x: movement.scattered(graph, node, x))
            )
        case "power":
            return functions.power(operands[0], node.number)
        case "sum":
            return functions.summed(operands[0], lambda x: np.reshape(x.sum(node.ints), node.shape))
        case "cumsum":
            return functions.summed(operands[0], lambda x: x.cumsum(node.ints[0]))
        case "amax":
            return functions.amax(operands[0], node.ints, node.shape)
        case "apply":
            return functions.apply(node.name, *operands)
        case "opaque":
            return functions.opaque(node.name, operands, node.shape)
    raise BadGraphError(f"a {node.op} depends on an input")


def _move(graph: Graph, node: Node, operands: list[Value]) -> Value:
    move = movement.mover(graph, node)
    residues = move([operand.residues for operand in operands])
    is_real = all(operand.special is None for operand in operands)
    special = None if is_real else move([operand.specials for operand in operands])
    if node.op == "put" and node.array >= 0:
        lost = movement.lost_writes(graph, node, residues, operands[1].residues)
        special = np.where(lost, np.nan, 0 if special is None else special)
    return marked(residues, special)
