"""The functions of an outline as source code. Equal ones, of whichever body, are written once."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from kernelgate.guest.scaffold.expressions import literal
from kernelgate.guest.scaffold.layout import Statement, indented, paragraphs
from kernelgate.guest.scaffold.names import Names, names_in
from kernelgate.guest.scaffold.outline import Call, Function, Outline
from kernelgate.guest.scaffold.program import GRADS, Callee, Program, Value, mapped
from kernelgate.guest.scaffold.samples import SELF
from kernelgate.guest.scaffold.statements import Statements

_NAME = "__function__"
_WORD = re.compile(
    r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z])|(?<=\d)(?=[A-Z]{2})|(?<=[A-Z])(?=[A-Z][a-z]{2})"
)


@dataclass
class Classes:
    names: dict[Callee, str] = field(default_factory=dict)
    _texts: dict[tuple[str, tuple[tuple[str, ...], ...]], str] = field(default_factory=dict)

    def add(self, outline: Outline) -> None:
        for function in outline.functions:
            kind = _WORD.sub("_", function.call.scope.kind).lower().strip("_")
            taken = Names(self._texts.values())
            taken.taken -= {kind} - set(self._texts.values())
            name = self._texts.setdefault((kind, self._printed(function)), taken.fresh(kind))
            self.names |= dict(zip(function.callees, (f"{name}_forward", f"{name}_backward"), strict=True))

    def blocks(self) -> list[list[str]]:
        """From the whole model down to its smallest parts."""
        pairs = reversed(self._texts.items())
        return [[line.replace(_NAME, name) for line in block] for (_, blocks), name in pairs for block in blocks]

    def _printed(self, function: Function) -> tuple[tuple[str, ...], ...]:
        call, numbers = function.call, function.numbers
        program, own = localised(call)
        names = Names([*numbers.definitions, *numbers.parameters, *self.names.values(), "saved"])
        statements = Statements(program, names, callees=self.names)
        spell = statements.spell
        takes, gives = ([[spell(own[value]) for value in each] for each in side] for side in (call.takes, call.gives))
        defined = {
            name: (spell(own[tensor]) if tensor in own else call.scope.members[tensor]) + read if tensor else read
            for name, (tensor, read) in numbers.definitions.items()
        }
        opening = list(_definitions(defined))
        read = set().union(*(names_in(each.code) for each in statements.backward), *map(names_in, gives[1]))
        known = set().union(takes[0], *(names_in(each.code) for each in statements.forward))
        saved = [name for name in dict.fromkeys(statements.tensor_names) if name in read & known]
        saved += [name for name in (*defined, *numbers.parameters) if name in read]
        packed = literal(tuple(saved), str)
        returned = ", ".join([*gives[0], *[packed] * bool(call.passes[1])])
        forward = _function("forward", [*takes[0], *numbers.parameters], [*opening, *statements.forward], returned)
        if not call.passes[1]:
            return (forward,)
        reopening = [Statement(f"{packed if len(saved) < 2 else packed[1:-1]} = saved")] * bool(saved)
        given = ["saved", *[GRADS.text] * function.takes_grads, *takes[1]]
        return forward, _function("backward", given, [*reopening, *statements.backward], ", ".join(gives[1]))


def _definitions(defined: dict[str, str]) -> Iterator[Statement]:
    """The leading sizes of one tensor take one line."""
    names, done = {code: name for name, code in defined.items()}, set[str]()
    for name, code in sorted(defined.items(), key=lambda item: item[1]):
        shape = code.removesuffix("[0]")
        leading = [names[each] for each in itertools.takewhile(names.get, (f"{shape}[{n}]" for n in itertools.count()))]
        if len(leading) > 1 and name == leading[0]:
            done.update(leading)
            yield Statement(f"{', '.join(leading)} = {shape}[:{len(leading)}]")
        elif name not in done:
            yield Statement(f"{name} = {code}")


def _function(way: str, parameters: list[str], work: list[Statement], returned: str) -> tuple[str, ...]:
    ending = [Statement(f"return {returned}", work[-1].comment if work else None)] * bool(returned)
    return f"def {_NAME}_{way}({', '.join([SELF, *parameters])}):", *indented(paragraphs([*work, *ending]))


def localised(call: Call, whole: Program | None = None) -> tuple[Program, dict[Value, Value]]:
    """The call as a program of its own, whose values have the names that they have in it. `whole` is for the root."""
    own: dict[Value, Value] = {}

    def local(leaf: object) -> object:
        if isinstance(leaf, Value) and leaf not in own:
            own[leaf] = Value(leaf.shape, leaf.dtype, leaf.names.get(call.scope))
        return own[leaf] if isinstance(leaf, Value) else leaf

    program = Program(forward_length=len(call.passes[0]))
    for one in call.operations:
        args, kwargs, result = mapped([one.args, one.kwargs, one.result], local)
        program.operations.append(one.but(args=args, kwargs=kwargs, result=result))
        for value in one.results if isinstance(one.target, Callee) else ():  # as the module that made it calls it
            inside = [name for scope, name in value.names.items() if scope.reached == one.args[0]]
            own[value].name = own[value].name or next(iter(inside), None)
    for value in call.takes[0]:
        own[value].name = own[value].name or value.name
    program.result = mapped(whole.result if whole else call.gives[0], local)
    program.members = {own[value]: path for value, path in call.scope.members.items() if value in own}
    if whole:
        program.inputs = {path: one for path, one in whole.inputs.items() if one not in call.scope.members}
        program.inputs, program.gradients = mapped([program.inputs, whole.gradients], local)
    else:
        program.taken, program.received, program.handed_back = mapped([*call.takes, call.gives[1]], local)
    for value, copy in own.items():
        copy.gradient_of = [own[owner] for owner in value.gradient_of if owner in own]
        copy.part_of = own.get(value.part_of) if value.part_of else None
    return program, own
