"""What the instructions of one kernel are translated in: its names, its memory, and the steps so far."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from kernelgate.devices.ptx import syntax
from kernelgate.devices.ptx.steps import LANES, OWN_REGISTERS, Assembly, Late, Slot, Step, Value
from kernelgate.devices.ptx.syntax import NotModelledError, Variable
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.protocol.faults import FaultKind

SHARED_GAP = 1024  # before each shared array, so that an overrun does not land in the next
DYNAMIC_SHARED, PARAMETERS = Late("dynamic shared memory"), Late("parameters")
_GIVEN = (*OWN_REGISTERS, *(f"%{name}.{axis}" for name in ("ntid", "nctaid") for axis in "xyz"), "%dynamic_smem_size")
_SPECIAL: dict[str, Value] = {
    **{name: Late(name) for name in _GIVEN},
    "WARP_SZ": LANES,
    "%laneid": tuple(range(LANES)),
    "%lanemask_eq": tuple(1 << lane for lane in range(LANES)),
    "%lanemask_lt": tuple((1 << lane) - 1 for lane in range(LANES)),
    "%lanemask_le": tuple((2 << lane) - 1 for lane in range(LANES)),
    "%lanemask_gt": tuple(2**32 - (2 << lane) for lane in range(LANES)),
    "%lanemask_ge": tuple(2**32 - (1 << lane) for lane in range(LANES)),
}


@dataclass(frozen=True)
class Symbol:
    """A variable in memory. A kernel's parameter has its offset among them as its address."""

    space: str
    address: int | Late


@dataclass
class Scope:
    names: dict[str, Slot | Symbol] = field(default_factory=dict)
    numbered: dict[str, str] = field(default_factory=dict)  # the type of each family of registers
    labels: dict[str, int] = field(default_factory=dict)


class Context(Assembly):
    def __init__(
        self, codes: Collection[str], updates: list[str], module: syntax.Module, address_of: Callable[[str], int]
    ) -> None:
        super().__init__(codes)
        self.module, self.updates, self._address_of = module, updates, address_of
        self.scopes: list[Scope] = []
        self.predicates: set[Slot] = set()
        self.shared: dict[str, range] = {}
        self.variables: set[str] = set()  # those of the module that it names
        self.frame = self.largest_frame = 0
        self.carry = self.fresh()
        self.stops: list[tuple[FaultKind, str]] = [(Reason.NOT_EMULATED, "lanes that meet from different instructions")]
        self.has_fence = self.asks_for_active_lanes = self.is_cuda = False

    def declare(self, variable: Variable) -> None:
        scope = self.scopes[-1]
        if variable.is_numbered:
            scope.numbered[variable.name] = variable.kind
        elif variable.space == "reg":
            scope.names[variable.name] = self._register(variable.kind)
        elif variable.space == "shared":
            scope.names[variable.name] = self._shared(variable)
        elif variable.space in ("local", "param"):  # a call's parameters are kept in local memory
            start = -(-self.frame // 16) * 16
            scope.names[variable.name], self.frame = Symbol("local", start), start + variable.size
            self.largest_frame = max(self.largest_frame, -(-self.frame // 16) * 16)

    def _register(self, kind: str) -> Slot:
        slot = self.fresh()
        self.predicates.update([slot] * (kind == "pred"))
        return slot

    def _shared(self, variable: Variable) -> Symbol:
        if not variable.size:
            return Symbol("shared", DYNAMIC_SHARED)
        start = self.next_shared
        return Symbol("shared", self.shared.setdefault(variable.name, range(start, start + variable.size)).start)

    @property
    def next_shared(self) -> int:
        return (-(-max((array.stop for array in self.shared.values()), default=0) // SHARED_GAP) + 1) * SHARED_GAP

    def named(self, name: str) -> Slot | Symbol:
        family = name.rstrip("0123456789")
        for scope in reversed(self.scopes):
            if name not in scope.names and family in scope.numbered and family != name:
                scope.names[name] = self._register(scope.numbered[family])
            if name in scope.names:
                return scope.names[name]
        if (variable := self.module.variables.get(name)) is None:
            raise NotModelledError(name)
        if variable.space == "shared":
            return self._shared(variable)
        self.variables.add(name)
        return Symbol("global", self._address_of(name))

    def register(self, operand: str) -> Slot:
        found = self.fresh() if operand == "_" else self.named(operand)
        if not isinstance(found, Slot):
            raise NotModelledError
        return found

    def read(self, operand: str, kind: str = "b64") -> Slot:
        if operand[0] == "!":
            return self.do("xor", self.read(operand[1:]), 1)
        if operand[0] in "-0123456789":
            return self.slot(syntax.number(operand, kind))
        if operand in _SPECIAL:
            return self.slot(_SPECIAL[operand])
        if operand[0] == "{" and len(parts := syntax.elements(operand)) == 1:
            return self.read(parts[0], kind)
        base, offset, _ = self.address(operand)
        return self.do("add", base, offset) if offset else base

    def address(self, operand: str) -> tuple[Slot, int, Symbol | None]:
        """A base, an offset, and the variable if it names one."""
        found = re.fullmatch(r"\[?([\w$%.]+)(?:\+?(-?\w+))?\]?", operand)
        if found is None:
            raise NotModelledError
        offset = (syntax.number(found[2] or "0", "s64") + 2**63) % 2**64 - 2**63
        base = self.read(found[1]) if found[1][0].isdigit() else self.named(found[1])
        if isinstance(base, Slot):
            return (base, offset, None) if abs(offset) < 2**31 else (self.do("add", base, offset), 0, None)
        if base.space == "param" and isinstance(base.address, int):
            return self.slot(PARAMETERS), base.address + offset, base
        return self.slot(base.address), offset, base

    def write(self, operand: str, value: Value) -> None:
        self.assign(self.register(syntax.elements(operand)[0]), value)

    def target(self, label: str) -> int:
        return next(scope.labels[label] for scope in reversed(self.scopes) if label in scope.labels)

    def stop(self, kind: FindingKind | Reason, why: str, also: Slot | None = None) -> None:
        """The launch ends if a thread gets here."""
        self.stops.append((kind, why))
        self.guarded(Step("stop", x=len(self.stops) - 1), also)

    def converge(self, members: Value = 2**LANES - 1, *, anywhere: bool = False) -> None:
        """With `anywhere`, the other lanes may wait at another instruction."""
        self.guarded(Step("converge", sources=[self.slot(members)], x=anywhere))
