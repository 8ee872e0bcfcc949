"""Finding the function that translates an instruction."""

from collections.abc import Callable
from typing import TypeVar

from kernelgate.devices.ptx.context import Context
from kernelgate.devices.ptx.steps import Slot, Value
from kernelgate.devices.ptx.syntax import Instruction, NotModelledError

# What it returns goes to the first operand.
Translation = Callable[[Context, Instruction], Value | None]
Function = TypeVar("Function", bound=Translation)

TABLE: dict[tuple[str, bool | None], Translation] = {}  # by opcode, and whether it is for floats alone or not for them
# Caching, the reach of an ordering, and promises about lanes change no result here.
_HINTS = {"ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "weak", "cta", "gpu", "sys", "cluster", "uni", "aligned"}


def translates(*opcodes: str, floats: bool | None = None) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        TABLE.update({(opcode, floats): function for opcode in opcodes})
        return function

    return register


def is_float(kind: str) -> bool:
    return kind.startswith(("f", "bf", "tf", "e"))


def sources(c: Context, i: Instruction) -> list[Slot]:
    return [c.read(operand, i.kind) for operand in i.operands[1:]]


def translate(c: Context, i: Instruction) -> None:
    function = TABLE.get((i.opcode, bool(i.types) and is_float(i.kind))) or TABLE.get((i.opcode, None))
    if function is None:
        raise NotModelledError
    if (result := function(c, i)) is not None:
        c.write(i.operands[0], result)
    if any(part not in _HINTS and not part.startswith(("L1::", "L2::")) for part in i.unread):
        raise NotModelledError
