"""One body as source code: a step, an `autograd.Function`, or the forward pass alone."""

from dataclasses import dataclass

from kernelgate.guest.scaffold.body import Body
from kernelgate.guest.scaffold.classes import Classes, localised
from kernelgate.guest.scaffold.conditions import definitions
from kernelgate.guest.scaffold.expressions import literal, tidy
from kernelgate.guest.scaffold.layout import Statement, indented, paragraphs
from kernelgate.guest.scaffold.names import Names, names_in
from kernelgate.guest.scaffold.outline import Outline
from kernelgate.guest.scaffold.program import GRADS, Program, values_in
from kernelgate.guest.scaffold.samples import SELF
from kernelgate.guest.scaffold.statements import Statements

FUNCTION = "Explicit"


@dataclass(frozen=True)
class Printed:
    lines: tuple[str, ...]  # the inside of a function with the reference's parameters
    methods: tuple[str, ...] = ()  # the inside of the Function that it applies


def print_body(body: Body, classes: Classes, function: str = FUNCTION) -> Printed:
    """The functions for a module's classes are added to `classes`."""
    program, named = body.program, body.named
    if program.root is not None:
        classes.add(outline := Outline(program, named))
        program = localised(outline.root, program)[0]
    statements = Statements(program, Names([*body.names.taken, *classes.names.values()]), named, classes.names)
    return _as_function(body, statements, function) if program.upstream else _as_sequence(body, program, statements)


def _as_sequence(body: Body, program: Program, statements: Statements) -> Printed:
    spell, is_outlined = statements.spell, body.program.root is not None
    returned = spell(program.result)
    if body.step:
        gradients = [
            f"torch.zeros_like({spell(program.inputs[path])})" if gradient is None else spell(gradient)
            for path, gradient in program.gradients.items()
        ]
        collected = f"collected({SELF}, {GRADS.text})"
        listed = literal((*gradients, *[f"*{collected}"] * is_outlined), str)
        returned += f", {collected if is_outlined and not gradients else listed}"
    between = [Statement(f"{GRADS.text} = {{}}")] * is_outlined
    work = [*statements.forward, *between, *statements.backward, Statement(f"return {returned}")]
    code = [statement.code for statement in work]
    used = set().union(*map(names_in, code))
    opening = [f"{spell(value)} = {path}" for path, value in program.inputs.items() if spell(value) in used - {path}]
    opening += [str(one) for one in definitions(body, code, lambda path: path) if one.names != [one.code]]
    return Printed(tuple(paragraphs([*map(Statement, opening), *work])))


def _as_function(body: Body, statements: Statements, function: str) -> Printed:
    program, spell = body.program, statements.spell
    outputs = list(dict.fromkeys(values_in(program.result)))
    names = [spell(output) for output in outputs]
    inputs = {path: spell(value) for path, value in program.inputs.items()}
    gradients = [spell(program.gradients.get(path)) for path in inputs]
    forward = [statement.code for statement in statements.forward]
    backward = [*(statement.code for statement in statements.backward), *gradients]

    # Sizes and dtypes are read from tensors inside the Function; other numbers are handed to it.
    defined = definitions(body, forward + backward, lambda path: inputs.get(path, path))
    inner = [one for one in defined if one.path in inputs or one.code != one.path]
    given = inputs | {one.path: one.names[0] for one in defined if one not in inner}
    given |= {one.path: one.names[0] for one in inner if one.path not in given}
    opening = [str(one) if one.path in inputs else str(one).replace(one.path, given[one.path]) for one in inner]
    gradients += ["None"] * (len(given) - len(inputs))

    read = set().union(*map(names_in, backward))
    known = set().union(given.values(), *map(names_in, forward + opening))
    saved = [name for name in dict.fromkeys(statements.tensor_names) if name in read & known]
    counts = [spell(one.args[2]) for one in program.operations[: program.forward_length] if one.target == "size"]
    numbers = [name for name in [*(name for one in defined for name in one.names), *counts] if name in read]
    closing = [f"ctx.save_for_backward({', '.join(saved)})"] * bool(saved)
    closing += [f"ctx.numbers = {_listed(numbers)}"] * bool(numbers)
    if constant := [spell(output) for output in outputs if output not in program.upstream]:
        closing.append(f"ctx.mark_non_differentiable({', '.join(constant)})")
    reopening = [f"{_listed(saved)} = ctx.saved_tensors"] * bool(saved)
    reopening += [f"{_listed(numbers)} = ctx.numbers"] * bool(numbers)
    upstream = [spell(program.upstream[one]) if one in program.upstream else f"_d_{spell(one)}" for one in outputs]

    methods = [
        *_method("forward", [*given.values()], opening, statements.forward, [*closing, f"return {', '.join(names)}"]),
        "",
        *_method("backward", upstream, reopening, statements.backward, [f"return {', '.join(gradients)}"]),
    ]
    applied, returned = f"{function}.apply({', '.join(given)})", tidy(spell(program.result))
    if returned == tidy(", ".join(names)):
        return Printed((f"return {applied}",), tuple(methods))
    around = [str(one) for one in definitions(body, [returned], lambda path: path) if one.names != [one.code]]
    return Printed((*around, f"{', '.join(names)} = {applied}", f"return {returned}"), tuple(methods))


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) > 1 else literal(tuple(names), str)


def _method(name: str, parameters: list[str], first: list[str], work: list[Statement], last: list[str]) -> list[str]:
    inside = paragraphs([*map(Statement, first), *work, *map(Statement, last)])
    return ["@staticmethod", f"def {name}(ctx, {', '.join(parameters)}):", *indented(inside)]
