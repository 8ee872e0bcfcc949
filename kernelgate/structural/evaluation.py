"""Evaluating one graph in the field."""

import numpy as np

from kernelgate.structural import movement
from kernelgate.structural.exponents import Exponents
from kernelgate.structural.functions import Functions, Value, marked
from kernelgate.structural.graph import BadGraphError, Graph, Step
from kernelgate.structural.roots import Roots
from kernelgate.structural.truths import Truths


def used_constants(graph: Graph, known: dict[int, np.ndarray]) -> list[int]:
    """The known steps that enter the field."""
    read = [source for index, step in enumerate(graph.steps) if index not in known for source in step.inputs]
    return [index for index in dict.fromkeys([*read, *graph.outputs.values()]) if index in known]


def evaluate(graph: Graph, known: dict[int, np.ndarray], functions: Functions, *, reducing: bool) -> dict[int, Value]:
    values = {index: functions.constant(known[index]) for index in used_constants(graph, known)}
    exponents = Exponents(graph, functions)
    laws: list[Roots | Truths] = [Roots(graph, functions), Truths(graph, functions.field)] if reducing else []
    for index, step in enumerate(graph.steps):
        if index in known:
            continue
        operands = [values[source] for source in step.inputs]
        if step.op in ("exp", "log"):
            result = (exponents.exp if step.op == "exp" else exponents.log)(index, step.inputs[0], operands[0])
        else:
            result = _compute(graph, step, operands, functions)
            for law in laws:
                result = law.reduced(index, step, operands, result)
            exponents.follow(index, step, operands, result)
        if result.residues.shape != step.shape:
            raise BadGraphError(f"step {index} does not have the shape that it states")
        values[index] = result
    return values


def _compute(graph: Graph, step: Step, operands: list[Value], functions: Functions) -> Value:
    match step.op:
        case "input":
            return marked(functions.field.uniform(f"input {step.name}", step.shape), None)
        case "add" | "sub" | "mul" | "div" | "greater" | "maximum" | "where" | "matmul":
            value: Value = getattr(functions, step.op)(*operands)
            return value
        case "cast" | "reshape" | "take" | "put":
            return _move(graph, step, operands)
        case "put_add":
            return functions.add(
                operands[0], functions.summed(operands[1], lambda x: movement.scattered(graph, step, x))
            )
        case "power":
            return functions.power(operands[0], step.number)
        case "sum":
            return functions.summed(operands[0], lambda x: np.reshape(x.sum(step.ints), step.shape))
        case "cumsum":
            return functions.summed(operands[0], lambda x: x.cumsum(step.ints[0]))
        case "amax":
            return functions.amax(operands[0], step.ints, step.shape)
        case "apply":
            return functions.apply(step.name, *operands)
        case "opaque":
            return functions.opaque(step.name, operands, step.shape)
    raise BadGraphError(f"a {step.op} depends on an input")


def _move(graph: Graph, step: Step, operands: list[Value]) -> Value:
    move = movement.mover(graph, step)
    residues = move([operand.residues for operand in operands])
    is_real = all(operand.special is None for operand in operands)
    special = None if is_real else move([operand.specials for operand in operands])
    if step.op == "put" and step.array >= 0:
        lost = movement.lost_writes(graph, step, residues, operands[1].residues)
        special = np.where(lost, np.nan, 0 if special is None else special)
    return marked(residues, special)
