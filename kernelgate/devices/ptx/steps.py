"""The machine's own code, into which each PTX instruction is translated."""

import itertools
import struct
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from kernelgate.devices.ptx.syntax import NotModelledError

LANES = 32
SPACES = {None: 0, "global": 1, "const": 1, "param": 1, "shared": 2, "local": 3}
WINDOWS = {"shared": 1 << 60, "local": 2 << 60}  # of generic addresses
SIGNED, VOLATILE, ADDS, IN_FLIGHT, OPERATION_SHIFT = 4, 8, 16, 32, 8
# The machine fills the first slots with these.
OWN_REGISTERS = (*(f"%{name}.{axis}" for name in ("ctaid", "tid") for axis in "xyz"), "%warpid")


class Slot(int):
    """A register of the machine. Where a step takes a slot, a plain number stands for a constant."""


@dataclass(frozen=True)
class Late:
    """A constant that each launch gives: a special register by its name, or some bytes of the parameters."""

    name: str
    offset: int = 0
    size: int = 0
    is_signed: bool = False


Value = Slot | int | float | tuple[int, ...] | Late  # a tuple has one number for each lane


@dataclass(slots=True)
class Step:
    """native/state.h has its fields in the machine, where a list names `reads` and then `writes`."""

    code: str
    d: Slot | None = None
    sources: Sequence[Slot] = ()
    x: int = 0
    y: int = 0
    reads: Sequence[Slot] = ()
    writes: Sequence[Slot] = ()
    offset: int | None = None  # of an address, in place of the third source
    guard: Slot | None = None
    negated: bool = False
    site: int = 0

    @property
    def used(self) -> list[Slot]:
        return [*self.sources, *self.reads, *(() if self.guard is None else (self.guard,))]

    @property
    def defined(self) -> list[Slot]:
        return [*self.writes, *(() if self.d is None else (self.d,))]


class Assembly:
    """Steps as they are written. A step with the code `label` marks the place that branches name by its x."""

    def __init__(self, codes: Collection[str]) -> None:
        self._codes, self._numbers = codes, itertools.count()
        self.steps: list[Step] = []
        self.constants: dict[int | tuple[int, ...] | Late, Slot] = {}
        self.site = 0
        self.guard: tuple[Slot | None, bool] = None, False  # of the instruction that is being translated
        for name in OWN_REGISTERS:
            self.slot(Late(name))

    def fresh(self) -> Slot:
        return Slot(next(self._numbers))

    def slot(self, value: Value) -> Slot:
        if isinstance(value, Slot):
            return value
        key = struct.unpack("Q", struct.pack("d", value))[0] if isinstance(value, float) else value
        key = key % 2**64 if isinstance(key, int) else key
        if key not in self.constants:
            self.constants[key] = self.fresh()
        return self.constants[key]

    def do(self, code: str, *sources: Value, x: int = 0, rounding: int = 0, reads: Sequence[Slot] = ()) -> Slot:
        """A step without effects, so it needs no guard. Returns the slot of its result."""
        if code not in self._codes:
            raise NotModelledError
        result = self.fresh()
        self.steps.append(Step(code, result, [*map(self.slot, sources)], x, rounding, reads, site=self.site))
        return result

    def guarded(self, step: Step, also: Slot | None = None) -> None:
        """Under the instruction's guard, and `also`."""
        step.guard, step.negated = self.guard
        if also is not None:
            step.guard, step.negated = also if step.guard is None else self.do("and", self.holds(), also), False
        step.site = self.site
        self.steps.append(step)

    def holds(self) -> Slot:
        """Whether the instruction's guard does."""
        guard, negated = self.guard
        return self.slot(1) if guard is None else self.do("xor", guard, 1) if negated else guard

    def assign(self, slot: Slot, value: Value, also: Slot | None = None) -> None:
        self.guarded(Step("mov", slot, [self.slot(value)]), also)

    def bits(self, value: Value, start: int, count: int) -> Slot:
        return self.do("field", value, x=start | count << 8)

    def packed(self, parts: Sequence[Value], width: int) -> Slot:
        """The first part is the lowest."""
        whole = self.slot(parts[0])
        for at, part in enumerate(parts[1:], 1):
            whole = self.do("join", whole, part, x=at * width)
        return whole

    def compare(self, kind: str, left: Value, relation: str, right: Value) -> Slot:
        """The relation is made of `<`, `=`, `>`, and `?` for unordered."""
        return self.do(f"compare.{kind}", left, right, x=sum(1 << "<=>?".index(sign) for sign in relation))

    def label(self, number: int) -> None:
        self.steps.append(Step("label", x=number))
