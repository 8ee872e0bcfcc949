"""Loads, stores, atomics, asynchronous copies and addresses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernelgate.devices.ptx import steps
from kernelgate.devices.ptx.context import PARAMETERS, Context
from kernelgate.devices.ptx.instructions.table import is_float, translates
from kernelgate.devices.ptx.steps import SPACES, WINDOWS, Late, Slot, Step, Value
from kernelgate.devices.ptx.syntax import Instruction, NotModelledError, elements, size_of

_SPACES = ("global", "const", "param", "param::entry", "param::func", "shared", "shared::cta", "local")
_ORDERINGS = ("acquire", "release", "acq_rel")


@dataclass(frozen=True)
class Address:
    base: Slot
    offset: int
    space: str | None

    def step(self, code: str, size: int, flags: int = 0, **slots: Sequence[Slot]) -> Step:
        return Step(code, None, [self.base], size, SPACES[self.space] | flags, offset=self.offset, **slots)  # type: ignore[arg-type]

    def moved(self, by: int) -> "Address":
        return replace(self, offset=self.offset + by)


def space_of(i: Instruction) -> str | None:
    return (space := i.take(*_SPACES)) and space.partition("::")[0]


def address_of(c: Context, operand: str, space: str | None) -> Address:
    base, offset, symbol = c.address(operand)
    return Address(base, offset, symbol.space if symbol else space)


def _flags(c: Context, i: Instruction) -> int:
    ordering = i.take("volatile", "relaxed", *_ORDERINGS)
    c.has_fence |= ordering in _ORDERINGS
    i.take("v2", "v4", "v8")
    if size_of(i.kind) > 8:
        raise NotModelledError
    return steps.VOLATILE * bool(ordering)


@translates("ld", "ldu")
def _load(c: Context, i: Instruction) -> None:
    address, size, flags = address_of(c, i.operands[1], space_of(i)), size_of(i.kind), _flags(c, i)
    targets, is_signed = [c.register(each) for each in elements(i.operands[0])], i.kind[0] == "s"
    if address.base == c.slot(PARAMETERS):
        for at, target in enumerate(targets):
            c.assign(target, Late("parameter", address.offset + at * size, size, is_signed))
    else:
        c.guarded(address.step("load", size, flags | steps.SIGNED * is_signed, writes=targets))


@translates("st")
def _store(c: Context, i: Instruction) -> None:
    address, values = address_of(c, i.operands[0], space_of(i)), [c.read(v, i.kind) for v in elements(i.operands[1])]
    c.guarded(address.step("store", size_of(i.kind), _flags(c, i), reads=values))


@translates("atom", "red")
def _update(c: Context, i: Instruction) -> None:
    results, place, operand, *rest = i.operands if i.opcode == "atom" else [None, *i.operands]
    assert place and operand
    address, size = address_of(c, place, space_of(i)), size_of(i.kind)
    _flags(c, i)
    i.take("noftz")
    name = operation = i.take("add", "and", "or", "xor", "exch", "cas", "inc", "dec", "min", "max")
    if operation in ("min", "max") or (operation == "add" and is_float(i.kind)):
        name = f"{operation}.{i.kind.removesuffix('x2')}"
    if name not in c.updates:
        raise NotModelledError
    flags = c.updates.index(name) << steps.OPERATION_SHIFT | steps.ADDS * (operation == "add")
    values = [c.read(each, i.kind) for each in elements(operand)]
    other = c.read(rest[0] or "", i.kind) if operation == "cas" else c.slot(0)
    for at, value in enumerate(values):
        step = address.moved(at * size).step("update", size, flags, reads=[value, other])
        step.d = c.register(elements(results)[at]) if results else c.fresh()
        c.guarded(step)


@translates("cp")
def _copy(c: Context, i: Instruction) -> None:
    if not i.take("async"):
        raise NotModelledError
    if action := i.take("commit_group", "wait_group", "wait_all"):
        if action != "wait_group":
            c.guarded(Step("commit"))
        if action != "commit_group":
            c.guarded(Step("wait", x=int(i.operands[0], 0) if i.operands else 0))
        return
    if "bulk" in i.unread or "mbarrier" in i.unread:
        raise NotModelledError
    to, source, size, *rest = i.operands[: -1 if "L2::cache_hint" in i.unread else None]
    target, origin = address_of(c, to, space_of(i)), address_of(c, source, space_of(i))
    words, is_whole = [c.do("mov", 0) for _ in range(int(size, 0) // 4)], None
    if rest and (given := c.read(rest[0])) in c.predicates:
        is_whole = c.do("xor", given, 1)
    elif rest:
        is_whole = c.compare("u32", given, ">=", 4 * len(words))
        _load_some(c, origin, words, given, is_whole)
    c.guarded(origin.step("load", 4, writes=words), is_whole)
    c.guarded(target.step("store", 4, steps.IN_FLIGHT, reads=words))


def _load_some(c: Context, origin: Address, words: list[Slot], count: Slot, is_whole: Slot) -> None:
    """Byte by byte, which the lanes that want all or none skip."""
    past = c.fresh()
    c.guarded(Step("branch", x=past), c.do("or", is_whole, c.compare("u32", count, "=", 0)))
    for at in range(4 * len(words) - 1):
        byte = c.do("mov", 0)
        c.guarded(origin.moved(at).step("load", 1, writes=[byte]), c.compare("u32", count, ">", at))
        c.assign(words[at // 4], c.do("or", words[at // 4], c.do("shl", byte, at % 4 * 8)))
    c.label(past)


@translates("cvta")
def _convert_address(c: Context, i: Instruction) -> Value:
    is_from_generic, window, address = i.take("to"), WINDOWS.get(space_of(i) or ""), c.read(i.operands[1])
    if window is None:
        return address
    return c.bits(address, 0, 32) if is_from_generic else c.packed([address, window >> 32], 32)


@translates("isspacep")
def _is_in_space(c: Context, i: Instruction) -> Value:
    space = space_of(i)
    if space not in ("global", *WINDOWS):
        raise NotModelledError
    return c.compare("u32", c.bits(c.read(i.operands[1]), 60, 4), "=", WINDOWS.get(space, 0) >> 60)


@translates("membar", "fence")
def _fence(c: Context, i: Instruction) -> None:
    """Every write is seen at once."""
    c.has_fence |= "proxy" not in i.unread
    i.unread.clear()


@translates("prefetch", "prefetchu", "createpolicy", "nanosleep", "griddepcontrol", "pragma")
def _hint(c: Context, i: Instruction) -> None:
    i.unread.clear()
