"""Turning a body's operations into statements: what gets a name, what is inlined, and which comment it is under."""

import re
from collections import defaultdict
from typing import Any

import torch

from kernelgate.guest.scaffold.expressions import expression, literal, short_name, tidy
from kernelgate.guest.scaffold.layout import Statement, indented
from kernelgate.guest.scaffold.names import Names, identifier
from kernelgate.guest.scaffold.program import END, FOR, Callee, Operation, Program, Value, mapped, values_in

MOST_INLINED_CHARS = 70
_FREE_VIEWS = {"t", "transpose", "permute", "unsqueeze", "expand"}  # they never copy, so they can be repeated
_REARRANGEMENTS = {"reshape", "view", "contiguous", *_FREE_VIEWS}
_STATISTICS = ("", "_mean", "_rstd")  # what the normalising operators return
_LAYER_SAVED = "layer_saved"
_VAGUE = {"to": "cast", "mm": "product", "bmm": "product", "addmm": "linear"}


class Statements:
    """`named` spells the dtypes that are read from an argument, and under `torch.device` the device."""

    def __init__(
        self,
        program: Program,
        names: Names,
        named: dict[Any, str] | None = None,
        callees: dict[Callee, str] | None = None,
    ) -> None:
        self._program, self._names, self._callees = program, Names(names.taken), callees or {}
        self.named = named or {}
        self._fixed: dict[Value, str] = {}  # what a loop hands on keeps one name
        self._texts: dict[Value, str] = {}
        self._variables: dict[Value, str] = {}
        self._users: dict[Value, list[int]] = defaultdict(list)
        for index, operation in enumerate(program.operations):
            for value in operation.operands:
                self._users[value].append(index)
        self._makers = {value: operation for operation in program.operations for value in operation.results}
        self._returned = set(values_in([program.result, program.gradients, program.handed_back]))
        for path, value in program.inputs.items():
            self._bind(value, path if path.isidentifier() else self._names.fresh(identifier(path)))
        for value, path in program.members.items():
            self._texts[value], self._variables[value] = path, identifier(path)
        for value in program.taken:
            self._bind(value, self._names.fresh(value.name or "given"))
        # The plain `d_x` is kept for the gradient that is returned.
        self._final: dict[Value, str] = {}
        for path, gradient in program.gradients.items():
            if gradient is not None and gradient not in self._final and gradient not in program.upstream.values():
                self._final[gradient] = self._names.fresh(f"d_{self.spell(program.inputs[path])}")
        self.forward = self._statements(range(program.forward_length))
        for output, upstream in program.upstream.items():
            self._bind(upstream, self._names.fresh(f"d_{self.spell(output)}"))
        for value in program.received:
            owners = [self._variables[one] for one in (*value.gradient_of, value.part_of) if one in self._variables]
            self._bind(value, self._names.fresh(f"d_{[*owners, 'output'][0]}"))
        self.backward = self._statements(range(program.forward_length, len(program.operations)))

    @property
    def tensor_names(self) -> list[str]:
        return [name for value, name in self._variables.items() if self._texts[value] == name != _LAYER_SAVED]

    def spell(self, value: Any) -> str:
        if isinstance(value, Value):
            return self._texts[value]
        if isinstance(value, Callee):
            return self._callees[value]
        if isinstance(value, torch.device):
            return self.named.get(torch.device, repr(value.type))
        if isinstance(value, torch.dtype) and value in self.named:
            return self.named[value]
        return literal(value, self.spell)

    def _bind(self, value: Value, name: str) -> str:
        self._texts[value] = self._variables[value] = name
        return name

    def _statements(self, indices: range) -> list[Statement]:
        statements: list[Statement] = []
        for index in indices:
            operation = self._program.operations[index]
            if operation.target == FOR:
                start, (before, header, ending) = len(statements), self._open_loop(index)
                continue
            if operation.target == END:
                turn = [*(each.code for each in statements[start:]), *ending]
                statements[start:] = [Statement("\n".join([*before, header, *indented(turn)]), _comment(operation))]
                continue
            if operation.target == "size":
                tensor, dimension, name = map(self.spell, operation.args)
                statements.append(Statement(tidy(f"{name} = ({tensor}).shape[{dimension}]"), _comment(operation)))
                continue
            code = tidy(expression(operation, self.spell))
            if self._is_inlined(index, code):
                self._texts[operation.result] = code
            else:
                statements.append(Statement(self._assignment(operation, code), _comment(operation)))
        return statements

    def _open_loop(self, index: int) -> tuple[list[str], str, list[str]]:
        """What comes before the loop, its first line, and its last ones."""
        opening = self._program.operations[index]
        closing = next(one for one in self._program.operations[index:] if one.target == END)
        ((over,), starts), (entering, bound) = opening.args, opening.result
        (ends, kept), (final, stack) = closing.args, closing.result
        before = []
        for start, inner, end, last in zip(starts, entering, ends, final, strict=True):
            is_free = self._users[start] == [index] and start not in self._returned and start in self._makers
            wanted = last.name or ("d_hidden" if opening.backward else "hidden")
            is_reused = is_free and start in self._variables and (opening.backward or not last.name)
            name = self._variables[start] if is_reused else self._names.fresh(wanted)
            before += [f"{name} = {self.spell(start)}"] * (name != self.spell(start))
            self._fixed[end] = self._bind(inner, self._bind(last, name))
        if opening.backward:
            return before, f"for layer, {self._bind(bound[0], _LAYER_SAVED)} in reversed({self.spell(over)}):", []
        self._fixed |= dict.fromkeys(kept, _LAYER_SAVED)
        before += [f"{self._bind(value, self._names.fresh(value.name))} = []" for value in stack]
        appended = [f"{self.spell(value)}.append((layer, {_LAYER_SAVED}))" for value in stack]
        return before, f"for layer in {self.spell(over)}:", appended

    def _assignment(self, operation: Operation, code: str) -> str:
        def is_used(value: Value | None) -> bool:
            return value is not None and (bool(self._users[value]) or value in self._returned)

        result = operation.result
        is_in_place = operation.writes and not isinstance(operation.target, Callee)
        if is_in_place and isinstance(result, Value) and result not in self._final:
            target = operation.kwargs.get("out") or operation.args[0]
            if short_name(operation).endswith("_") and target in self._variables and result not in self._returned:
                self._texts[result], self._variables[result] = self._texts[target], self._variables[target]
                return code
        if not any(map(is_used, operation.results)):
            return code
        names = mapped(result, lambda value: self._bind(value, self._name(value, operation)) if is_used(value) else "_")
        if isinstance(names, str):
            return f"{names} = {code}"
        return tidy(
            f"{literal(tuple(names), lambda item: item if isinstance(item, str) else literal(item, str))} = {code}"
        )

    def _name(self, value: Value, operation: Operation) -> str:
        if value in self._fixed or value in self._final:
            return (self._final | self._fixed)[value]
        if wanted := self._own_name(value, operation):
            return self._names.fresh(wanted)
        if value in self._returned and not operation.backward:
            return self._names.fresh("loss" if value is self._program.result and not value.shape else "output")
        whole = next((self._variables[owner] for owner in value.gradient_of if owner in self._variables), None)
        if whole is not None:
            return self._names.fresh(f"d_{whole}")
        if value.part_of in self._variables:
            return self._names.fresh(f"d_{self._variables[value.part_of]}_part")
        if operation.backward and (value.gradient_of or value.part_of):
            return self._names.fresh("grad")
        return self._names.fresh(self._descriptive_name(value))

    def _descriptive_name(self, value: Value) -> str:
        if value in self._variables:
            return self._variables[value]
        operation = self._makers[value]
        if isinstance(operation.target, Callee):
            return "grad" if operation.backward else identifier(operation.args[0].text.rpartition(".")[2] + " output")
        name = short_name(operation).strip("_").removeprefix("native_").removesuffix("_forward")
        name = "attention" if "attention" in name else _VAGUE.get(name, name)
        if name in _REARRANGEMENTS or name == "cast":
            source = re.sub(r"_\dd(_\d+)?$", "", self._descriptive_name(operation.args[0]))
            suffix = f"{len(value.shape)}d" if name in ("reshape", "view") else name
            return f"{source}_{suffix}" if operation.args[0] in self._variables else source
        if isinstance(operation.result, Value):
            return name
        index, returns = operation.results.index(value), operation.target._schema.returns
        if len(returns) == 1:  # a list of equals
            return f"{name}_{index}"
        if "norm" in name and index < len(_STATISTICS):
            return name + _STATISTICS[index]
        return (returns[index].name or f"{name}_saved") if index else name

    def _own_name(self, value: Value, operation: Operation) -> str | None:
        """The reference's name for the value, or for what it is the gradient of."""
        if value.name is not None:
            return value.name
        named = [owner for owner in value.gradient_of if owner in self._variables]
        named = [owner for owner in named if owner.name or owner in self._returned]
        return f"d_{self._variables[named[0]]}" if named and operation.backward else None

    def _is_inlined(self, index: int, code: str) -> bool:
        operations, length = self._program.operations, self._program.forward_length
        operation = operations[index]
        value = operation.result
        if not isinstance(value, Value) or operation.writes or operation.has_effect or value in self._returned:
            return False
        users = self._users[value]
        if not users or self._own_name(value, operation) or len(code) > MOST_INLINED_CHARS:
            return False
        if short_name(operation) in _FREE_VIEWS and operation.args[0] in self._variables:
            return True
        user = operations[users[0]]
        if len(users) > 1 or (index < length) != (users[0] < length) or _comment(user) != _comment(operation):
            return False
        # What is inlined runs later, and nothing may be written in between. A written tensor needs a name.
        return user.target not in ("size", FOR) and not any(other.writes for other in operations[index : users[0] + 1])


def _comment(operation: Operation) -> str | None:
    if operation.line is None or not operation.line.text:
        return None
    return f"backward of: {operation.line.text}" if operation.backward else operation.line.text
