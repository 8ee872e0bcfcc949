"""Translating one kernel, with the functions that it calls written into it."""

from kernelgate.devices.ptx import instructions, syntax
from kernelgate.devices.ptx.context import Context, Scope, Symbol
from kernelgate.devices.ptx.steps import Step
from kernelgate.devices.ptx.syntax import Function, Instruction, Label, Location, NotModelledError, Statement, Variable
from kernelgate.model.codes import FindingKind, Reason

MOST_STEPS = 2_000_000
Line = tuple[int, int]  # a file's number, and a line in it


class Translator:
    def __init__(self, context: Context, own_files: set[int]) -> None:
        """Steps are traced to lines of `own_files`, and not to the headers that those call."""
        self._context, self._own_files = context, own_files
        self._calls: dict[str, int] = {}  # the label at the end of each function that is being written
        self._lines: dict[tuple[int, ...], Line] = {}
        self._jumps: dict[int, list[str]] = {}  # the tables of `brx`, by their labels
        self.sites: dict[Line | None, int] = {None: 0}
        self.parameters: list[range] = []

    def kernel(self, function: Function) -> None:
        scope, end = Scope(), 0
        for parameter in function.parameters:
            start = -(-end // parameter.alignment) * parameter.alignment
            scope.names[parameter.name], end = Symbol("param", start), start + parameter.size
            self.parameters.append(range(start, end))
        self._function(function, scope)
        self._context.steps.append(Step("exit"))

    def _function(self, function: Function, parameters: Scope) -> None:
        c = self._context
        outer, c.scopes, site = c.scopes, [parameters], c.site
        self._calls[function.name] = end = c.fresh()
        self._scope(function.statements())
        c.label(end)
        del self._calls[function.name]
        c.scopes, c.site = outer, site

    def _scope(self, statements: list[Statement]) -> None:
        c = self._context
        frame, label = c.frame, 0
        c.scopes.append(Scope(labels={each.name: c.fresh() for each in statements if isinstance(each, Label)}))
        for statement in statements:
            if isinstance(statement, list):
                self._scope(statement)
            elif isinstance(statement, Variable):
                c.declare(statement)
            elif isinstance(statement, Label):
                c.label(label := c.target(statement.name))
            elif isinstance(statement, Location):
                self._locate(statement)
            elif statement.opcode == "branchtargets":
                self._jumps[label] = statement.operands
            elif statement.opcode != "callprototype":
                self._instruction(statement)
        c.scopes.pop()
        c.frame = frame

    def _locate(self, location: Location) -> None:
        file, line = location.own[:2]
        found = (file, line) if file in self._own_files and line else self._lines.get(location.caller)
        if found is None and location.caller[:1] and location.caller[0] in self._own_files:
            found = location.caller[0], location.caller[1]
        if found is not None:
            self._lines[location.own] = found
            self._context.site = self.sites.setdefault(found, min(len(self.sites), 2**16 - 1))

    def _instruction(self, i: Instruction) -> None:
        """What is not modelled stops only a launch that reaches it."""
        c, start = self._context, len(self._context.steps)
        c.guard = (c.register(i.guard) if i.guard else None), i.negated
        try:
            if i.opcode == "ret":
                c.guarded(Step("exit") if len(self._calls) == 1 else Step("branch", x=[*self._calls.values()][-1]))
            elif i.opcode == "call":
                self._call(i)
            elif i.opcode == "brx":
                for at, label in enumerate(self._jumps[c.target(i.operands[1])]):
                    c.guarded(Step("branch", x=c.target(label)), c.compare("u32", c.read(i.operands[0]), "=", at))
            else:
                instructions.translate(c, i)
        except (NotModelledError, LookupError, ValueError) as error:  # the last two: operands in an unforeseen form
            del c.steps[start:]
            named = f" of {error}" if isinstance(error, NotModelledError) and error.args else ""
            c.stop(Reason.NOT_EMULATED, f"the instruction {i.name}{named}")

    def _call(self, i: Instruction) -> None:
        c = self._context
        results = syntax.elements(i.operands.pop(0)) if i.operands[0][0] == "(" else []
        name, arguments = i.operands[0], syntax.elements(i.operands[1]) if i.operands[1:] else []
        if name == "vprintf":
            return
        if name == "__assertfail":
            c.stop(FindingKind.CRASHED, "fails an assertion")
            return
        function = c.module.functions.get(name)
        if function is None or name in self._calls or len(c.steps) > MOST_STEPS:
            raise NotModelledError("a function pointer" if name[0] == "%" else name + ", which recurs" * bool(function))
        pairs = zip([*function.results, *function.parameters], [*results, *arguments], strict=True)
        scope, past = Scope({formal.name: c.named(actual) for formal, actual in pairs}), c.fresh()
        if c.guard[0] is not None:
            c.steps.append(Step("branch", x=past, guard=c.guard[0], negated=not c.guard[1]))
        self._function(function, scope)
        c.label(past)
