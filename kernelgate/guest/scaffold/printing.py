"""The printed file: its imports, an entry point that chooses a body, and the bodies."""

import ast
import inspect
import itertools
import textwrap
from dataclasses import dataclass

from kernelgate.formats.reference import Reference
from kernelgate.formats.submission import STEP
from kernelgate.guest.scaffold.body import Body
from kernelgate.guest.scaffold.classes import Classes
from kernelgate.guest.scaffold.conditions import fits_lines
from kernelgate.guest.scaffold.constructor import constructor_source
from kernelgate.guest.scaffold.expressions import literal, tidy
from kernelgate.guest.scaffold.functions import FUNCTION, Printed, print_body
from kernelgate.guest.scaffold.helpers import HELPERS
from kernelgate.guest.scaffold.layout import WIDTH, indented, wrapped
from kernelgate.guest.scaffold.names import names_in
from kernelgate.guest.scaffold.samples import is_plain, signature_of

_UNFIT = "this scaffold was not traced for such sizes, dtypes or arguments"


@dataclass(frozen=True)
class Branch:
    body: Body
    when: tuple[str, ...] = ()  # further conditions, under which its bits are right and a later body's are not


@dataclass
class Printer:
    reference: Reference
    step: bool
    passed: set[str]  # the parameters that some call gives a value
    module_types: bool  # whether the kinds of submodules vary

    def fits(self, body: Body, name: str = "fits") -> list[str]:
        inside = fits_lines(body, self.module_types)
        return [f"def {name}({self._names()}):", *indented(inside)]

    def test(self, body: Body) -> str:
        """A file that defines only `fits`."""
        return self._assemble([], [self.fits(body)], [])

    def file(self, branches: list[Branch], notes: list[str], limit: str = "") -> str:
        unfit = f"raise NotImplementedError({_UNFIT + limit!r})"
        bodies = list(dict.fromkeys(branch.body for branch in branches))
        classes = Classes()
        if len(bodies) == 1:
            printed = print_body(bodies[0], classes)
            entry = [f"if not fits({self._names()}):", f"    {unfit}", *printed.lines]
            blocks = [self._entry(entry, bodies), *self._function(FUNCTION, printed), *classes.blocks()]
            return self._assemble(notes, [*blocks, self.fits(bodies[0])], self._constructor())
        numbers: dict[Printed, int] = {}  # traces under different assumptions often read the same
        entry, blocks = [], []
        for body, group in itertools.groupby(branches, key=lambda branch: branch.body):
            is_new = (text := print_body(body, classes)) not in numbers
            number = numbers.setdefault(text, len(numbers) + 1)
            if is_new:
                printed = print_body(body, classes, f"{FUNCTION}{number}")
                blocks.append([f"def body_{number}({self._names()}):", *indented(printed.lines)])
                blocks += self._function(f"{FUNCTION}{number}", printed)
            when = " or ".join(sorted(" and ".join(branch.when) or "True" for branch in group))
            test = f"fits_{bodies.index(body) + 1}({self._names()})" + f" and ({when})" * (when != "True")
            entry += [f"if {tidy(test)}:", f"    return body_{number}({self._names()})"]
        blocks += classes.blocks() + [self.fits(body, f"fits_{index + 1}") for index, body in enumerate(bodies)]
        return self._assemble(notes, [self._entry([*entry, unfit], bodies), *blocks], self._constructor())

    def parameters(self) -> list[inspect.Parameter]:
        """Without those that always keep a default which cannot be written, such as a function."""
        return [
            one.replace(annotation=one.empty, default=_Spelt(one.default) if is_plain(one.default) else one.empty)
            for one in signature_of(self.reference).parameters.values()
            if one.name in self.passed
        ]

    def _names(self) -> str:
        return ", ".join(parameter.name for parameter in self.parameters())

    def _entry(self, inside: list[str], bodies: list[Body]) -> list[str]:
        is_module = self.reference.spec.is_module
        name = STEP if self.step else "forward" if is_module else "kernel"
        lines = [f"def {name}{inspect.Signature(self.parameters())}:", *indented(inside)]
        is_plain_kernel = not self.step and not any(body.program.upstream for body in bodies)
        if is_plain_kernel and any(body.sample.differentiable for body in bodies):
            lines.insert(0, "@torch.no_grad()")
        return ["class kernel(reference):", *indented(lines)] if is_module else lines

    @staticmethod
    def _function(name: str, printed: Printed) -> list[list[str]]:
        return [[f"class {name}(torch.autograd.Function):", *indented(printed.methods)]] if printed.methods else []

    def _constructor(self) -> list[ast.stmt]:
        return constructor_source(self.reference.target.root) if self.reference.spec.is_module else []

    @staticmethod
    def _assemble(notes: list[str], blocks: list[list[str]], copied: list[ast.stmt]) -> str:
        texts = list(map(_wrapped, blocks))
        used = set().union(*map(names_in, texts))
        texts += [text.strip() for name, text in HELPERS.items() if name in used]
        imports = [ast.unparse(one) for one in copied if isinstance(one, ast.ImportFrom)]
        imports += [
            f"import {ast.unparse(name)}" for one in copied if isinstance(one, ast.Import) for name in one.names
        ]
        used |= {"functools"} if "settings" in used else set()
        imports += [f"import {name}" for name in ("functools", "math") if name in used] + ["import torch"]
        imports = sorted(set(imports), key=lambda line: ("__future__" not in line, line.split()[1], line))
        state = [ast.unparse(one) for one in copied if not isinstance(one, ast.Import | ast.ImportFrom)]
        state = [text if '"""' in text else _wrapped(text.split("\n")) for text in state]
        if state:
            state[0] = f"# From the reference, to build the same state.\n{state[0]}"
        prose = "\n\n".join(textwrap.fill(note, WIDTH - 3) for note in notes).replace("\\", "\\\\").replace('"', "'")
        head = [f'"""{prose}\n"""'] * bool(notes) + ["\n".join(imports)] + ["aten = torch.ops.aten"] * ("aten" in used)
        return "\n\n\n".join(["\n\n".join(head), *state, *texts]) + "\n"


def _wrapped(lines: list[str]) -> str:
    return "\n".join(piece for line in lines for piece in wrapped(line))


@dataclass(frozen=True)
class _Spelt:
    """A default value, as `inspect.Signature` is to print it."""

    value: object

    def __repr__(self) -> str:
        return literal(self.value)
