"""Reading PTX: a module's variables and functions, and the statements of a function."""

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

_NAME = r"[\w$%]+"
_FILE = re.compile(r'\.file\s+(\d+)\s+"(.*?)"[^\n]*')
_UNREAD = re.compile(r"//[^\n]*|/\*.*?\*/|\.section[^{]*\{[^}]*\}|\.(?:version|target|address_size)\b[^\n]*", re.DOTALL)
_FUNCTION = re.compile(
    rf"\.(entry|func)\s*(?:\.attribute\(.*?\)\))?\s*(?:\(([^)]*)\))?\s*({_NAME})\s*(?:\(([^)]*)\))?([^{{;]*)([{{;])"
)
_STATEMENT = re.compile(rf"\s*(?:(\.loc\b[^\n]*)|([{{}}])|({_NAME})\s*:(?!:)|([^;]*);)")
_INSTRUCTION = re.compile(rf"(?:@\s*(!?)\s*({_NAME})\s+)?([\w.:]+)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"(?:\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,])+")
_DECLARATION = re.compile(rf"((?:\.attribute\(.*?\)\s*|\.align\s+\d+\s*|\.\w+\s*)+)({_NAME}[^=]*)(?:=(.*))?", re.DOTALL)
_TYPE = re.compile(r"(?:[bsuf]|bf|tf)(\d+)(x2)?|pred|e[45]m[23](x2)?")
SPACES = ("reg", "param", "local", "shared", "global", "const")


class NotModelledError(Exception):
    pass


def size_of(kind: str) -> int:
    """In bytes."""
    found = _TYPE.fullmatch(kind)
    if found is None:
        raise NotModelledError
    return int(found[1] or 8) // 8 * (2 if kind.endswith("x2") else 1)


def number(text: str, kind: str) -> int:
    """The bits of a literal."""
    if text[:2].lower() in ("0f", "0d"):
        given = "f" if text[1] in "fF" else "d"
        if kind not in ("f32", "f64") or (kind == "f32") == (given == "f"):
            return int(text[2:], 16)
        value: float = struct.unpack(f">{given}", bytes.fromhex(text[2:]))[0]
    elif kind in ("f32", "f64") and "x" not in text.lower():
        value = float(text)
    else:
        digits = text.rstrip("U")
        return int(digits, 8 if re.fullmatch(r"-?0\d+", digits) else 0) % 2**64
    return int.from_bytes(struct.pack("<f" if kind == "f32" else "<d", value), "little")


@dataclass(frozen=True)
class Variable:
    name: str
    space: str
    kind: str
    size: int  # 0 for dynamic shared memory
    alignment: int
    is_numbered: bool = False  # as `%r<9>` declares %r0 to %r8
    values: tuple[str, ...] = ()


@dataclass
class Instruction:
    name: str  # as written, such as `ld.global.f32`
    operands: list[str]
    guard: str | None = None
    negated: bool = False

    def __post_init__(self) -> None:
        self.opcode, *rest = self.name.split(".")
        self.types = [part for part in rest if _TYPE.fullmatch(part)]
        self.unread = [part for part in rest if part not in self.types]

    @property
    def kind(self) -> str:
        return self.types[-1]

    def take(self, *modifiers: str) -> str | None:
        """The first of these that it has. An instruction with a modifier that nothing takes is not modelled."""
        found = next((part for part in self.unread if part in modifiers), None)
        if found is not None:
            self.unread.remove(found)
        return found


@dataclass(frozen=True)
class Label:
    name: str


@dataclass(frozen=True)
class Location:
    """A file's number, a line and a column, and the same of the call that it was inlined at."""

    own: tuple[int, ...]
    caller: tuple[int, ...]


Statement = Variable | Instruction | Label | Location | list["Statement"]


@dataclass(frozen=True)
class Function:
    name: str
    results: list[Variable]
    parameters: list[Variable]
    directives: str
    body: str

    def threads(self, directive: str) -> int | None:
        """As `.maxntid` or `.reqntid` limits them."""
        found = re.search(rf"\.{directive}\s+([\d,\s]+)", self.directives)
        return found and math.prod(map(int, found[1].split(",")))

    def statements(self) -> list[Statement]:
        """A list among them is a scope."""
        scopes: list[list[Statement]] = [[]]
        for location, brace, label, text in _STATEMENT.findall(self.body):
            if location:
                own, _, rest = location.partition(",")
                scopes[-1].append(Location(_numbers(own), _numbers(rest.partition("inlined_at")[2])))
            elif brace == "{":
                scopes.append([])
                scopes[-2].append(scopes[-1])
            elif brace:
                scopes.pop()
            elif label:
                scopes[-1].append(Label(label))
            elif text.startswith(tuple(f".{space}" for space in SPACES)):
                scopes[-1] += variables(text)
            elif found := _INSTRUCTION.fullmatch(text):
                scopes[-1].append(Instruction(found[3].lstrip("."), split(found[4]), found[2], bool(found[1])))
        return scopes[0]


@dataclass
class Module:
    files: dict[int, str] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)


def split(text: str) -> list[str]:
    return [operand for found in _OPERAND.findall(text) if (operand := "".join(found.split()))]


def elements(operand: str) -> list[str]:
    """Of a vector, or of a call's arguments."""
    return split(operand[1:-1]) if operand[0] in "{(" else [operand]


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def variables(text: str) -> Iterator[Variable]:
    found = _DECLARATION.match(text.strip())
    if found is None:
        return
    words = re.findall(r"\.(\w+)", found[1])
    space, kind = next((w for w in words if w in SPACES), None), next((w for w in words if _TYPE.fullmatch(w)), None)
    if space is None or kind is None:
        return
    width = size_of(kind) * next((int(word[1:]) for word in words if re.fullmatch(r"v\d", word)), 1)
    aligned = re.search(r"\.align\s+(\d+)", found[1].partition(".ptr")[0])
    values = tuple(split(re.sub("[{}]", "", found[3] or "")))
    for declared in split(found[2]):
        name = re.split(r"[<\[]", declared)[0]
        count = math.prod(int(size or len(values)) for size in re.findall(r"\[(\d*)\]", declared))
        yield Variable(name, space, kind, width * count, int(aligned[1]) if aligned else width, "<" in declared, values)


def parse(text: str) -> Module:
    module = Module({int(index): path for index, path in _FILE.findall(text)})
    text, outside, at = _UNREAD.sub("", _FILE.sub("", text)), [], 0
    while found := _FUNCTION.search(text, at):
        outside.append(text[at : found.start()])
        at = found.end()
        if found[6] == "{":
            depth = 1
            for brace in re.compile("[{}]").finditer(text, at):
                if not (depth := depth + (1 if brace[0] == "{" else -1)):
                    break
            results, parameters = ([v for each in (found[k] or "").split(",") for v in variables(each)] for k in (2, 4))
            body, at = text[at : brace.start()], brace.end()
            module.functions[found[3]] = Function(found[3], results, parameters, found[5], body)
    for declaration in ";".join([*outside, text[at:]]).split(";"):
        module.variables |= {variable.name: variable for variable in variables(declaration)}
    return module
