"""Integers, bits and predicates. A slot's bits above its type are arbitrary, so a step that needs them extends."""

from kernelgate.devices.ptx.context import Context
from kernelgate.devices.ptx.instructions.table import sources, translates
from kernelgate.devices.ptx.steps import Slot, Value
from kernelgate.devices.ptx.syntax import Instruction, NotModelledError, elements, size_of


def integer(kind: str) -> str:
    return kind.replace("b", "u")


def extended(c: Context, value: Value, kind: str) -> Slot:
    return c.slot(value) if size_of(kind) == 8 else c.do(f"extend.{integer(kind)}", value)


def clamped(c: Context, value: Value, kind: str) -> Slot:
    """From a signed 64-bit value."""
    bits, is_signed = 8 * size_of(kind), kind[0] == "s"
    least, most = -(2 ** (bits - 1)) * is_signed, min(2 ** (bits - is_signed), 2**63) - 1
    return c.do("min.s64", c.do("max.s64", value, least), most)


def _summed(c: Context, i: Instruction, code: str, left: Slot, right: Slot) -> Slot:
    """`addc`, `subc` and `madc` take the carry in, and `.cc` gives it out."""
    if i.take("sat"):
        return clamped(c, c.do(code, extended(c, left, i.kind), extended(c, right, i.kind)), i.kind)
    terms, carries, total = [right, c.carry] if i.opcode.endswith("c") else [right], [], left
    gives_carry, unsigned = i.take("cc"), f"u{8 * size_of(i.kind)}"
    for term in terms:
        before, total = total, c.do(code, total, term)
        if gives_carry:
            carries.append(c.compare(unsigned, total if code == "add" else before, "<", term))
    if gives_carry:
        c.assign(c.carry, c.do("or", carries[0], carries[-1]))
    return total


@translates("add", "sub", "addc", "subc", floats=False)
def _add(c: Context, i: Instruction) -> Value:
    if i.kind.endswith("x2"):
        raise NotModelledError
    return _summed(c, i, i.opcode[:3], *sources(c, i))


@translates("mul", "mad", "madc", floats=False)
def _multiply(c: Context, i: Instruction) -> Value:
    a, b, *added = sources(c, i)
    half = i.take("lo", "hi", "wide")
    if half == "lo" and i.opcode == "mad" and not i.unread:
        return c.do("mad", a, b, *added)
    product = c.do({"lo": "mul", "hi": f"high.{i.kind}"}.get(half or "", f"wide.{i.kind}"), a, b)
    return _summed(c, i, "add", product, *added) if added else product


@translates("mul24", "mad24")
def _multiply_24(c: Context, i: Instruction) -> Value:
    a, b, *added = sources(c, i)
    product = c.do("mul", *(c.do(f"shr.{i.kind[0]}64", c.do("shl", each, 40), 40) for each in (a, b)))
    product = c.do("shr.s64", product, 16) if i.take("lo", "hi") == "hi" else product
    return _summed(c, i, "add", product, *added) if added else product


@translates("div", "rem", "min", "max", "shr", floats=False)
def _by_sign(c: Context, i: Instruction) -> Value:
    result = c.do(f"{i.opcode}.{integer(i.kind)}", *sources(c, i))
    return c.do(f"max.{i.kind}", result, 0) if i.take("relu") else result


@translates("and", "or", "xor", "shl")
def _bitwise(c: Context, i: Instruction) -> Value:
    return c.do(i.opcode, *sources(c, i))


@translates("not")
def _not(c: Context, i: Instruction) -> Value:
    return c.do("xor", *sources(c, i), -1)


@translates("cnot")
def _is_zero(c: Context, i: Instruction) -> Value:
    return c.compare(integer(i.kind), sources(c, i)[0], "=", 0)


@translates("neg", "abs", floats=False)
def _sign(c: Context, i: Instruction) -> Value:
    (value,) = sources(c, i)
    negated = c.do("sub", 0, value)
    return negated if i.opcode == "neg" else c.do(f"max.{i.kind}", value, negated)


@translates("sad")
def _distance(c: Context, i: Instruction) -> Value:
    a, b, added = sources(c, i)
    return c.do("add", c.do("sub", c.do(f"max.{i.kind}", a, b), c.do(f"min.{i.kind}", a, b)), added)


@translates("popc", "clz", "brev")
def _count(c: Context, i: Instruction) -> Value:
    value, bits = extended(c, sources(c, i)[0], i.kind), 8 * size_of(i.kind)
    if i.opcode == "brev":
        return c.do("shr.u64", c.do("brev", value), 64 - bits)
    return c.do("popc", value) if i.opcode == "popc" else c.do("sub", bits, c.do("length", value))


@translates("bfind")
def _find(c: Context, i: Instruction) -> Value:
    value = extended(c, sources(c, i)[0], i.kind)
    length = c.do("length", c.do("xor", value, c.do("shr.s64", value, 63)) if i.kind[0] == "s" else value)
    found = c.do("sub", 8 * size_of(i.kind), length) if i.take("shiftamt") else c.do("sub", length, 1)
    return c.do("select", -1, found, c.compare("u32", length, "=", 0))


def _ones(c: Context, count: Value) -> Slot:
    return c.do("sub", c.do("shl", 1, count), 1)


@translates("bfe")
def _extract(c: Context, i: Instruction) -> Value:
    value, start, count = sources(c, i)
    shifted = c.do(f"shr.{i.kind}", value, c.bits(start, 0, 8))
    spare = c.do("sub", 64, c.do("min.u32", c.bits(count, 0, 8), 64))
    return c.do(f"shr.{i.kind[0]}64", c.do("shl", shifted, spare), spare)


@translates("bfi")
def _insert(c: Context, i: Instruction) -> Value:
    field, value, start, count = sources(c, i)
    start = c.bits(start, 0, 8)
    mask = c.do("shl", _ones(c, c.bits(count, 0, 8)), start)
    return c.do("lop3", mask, c.do("shl", field, start), value, x=0xCA)


def _limited(c: Context, amount: Slot, mode: str | None) -> Slot:
    return c.do("min.u32", amount, 32) if mode == "clamp" else c.do("and", amount, 31)


@translates("bmsk")
def _mask(c: Context, i: Instruction) -> Value:
    mode = i.take("clamp", "wrap")
    start, count = (_limited(c, each, mode) for each in sources(c, i))
    return c.do("shl", _ones(c, count), start)


@translates("shf")
def _funnel(c: Context, i: Instruction) -> Value:
    low, high, amount = sources(c, i)
    both, amount = c.packed([low, high], 32), _limited(c, amount, i.take("clamp", "wrap"))
    return c.bits(c.do("shl", both, amount), 32, 32) if i.take("l", "r") == "l" else c.do("shr.u64", both, amount)


@translates("prmt")
def _permute(c: Context, i: Instruction) -> Value:
    return c.do("prmt", *sources(c, i))


@translates("lop3")
def _look_up(c: Context, i: Instruction) -> Value:
    table = i.operands.pop()
    return c.do("lop3", *sources(c, i), x=int(table, 0) & 255)


@translates("dp4a", "dp2a")
def _dot(c: Context, i: Instruction) -> Value:
    a, b, total = sources(c, i)
    width, first = (8, 0) if i.opcode == "dp4a" else (16, 2 * (i.take("lo", "hi") == "hi"))
    for at in range(32 // width):
        left = extended(c, c.bits(a, at * width, width), f"{i.types[0][0]}{width}")
        total = c.do("mad", left, extended(c, c.bits(b, 8 * (first + at), 8), f"{i.types[1][0]}8"), total)
    return total


@translates("selp")
def _select(c: Context, i: Instruction) -> Value:
    return c.do("select", *sources(c, i))


@translates("slct")
def _select_by_sign(c: Context, i: Instruction) -> Value:
    kind = i.kind + ".ftz" * bool(i.take("ftz"))
    a, b = (c.read(operand, i.types[0]) for operand in i.operands[1:3])
    return c.do("select", a, b, c.compare(kind, c.read(i.operands[3], i.kind), ">=", 0))


@translates("mov")
def _move(c: Context, i: Instruction) -> Value | None:
    """It also packs and unpacks."""
    targets, parts = (elements(operand) for operand in i.operands)
    bits = 8 * size_of(i.kind)
    if bits > 64:
        raise NotModelledError
    value = c.packed([c.read(part, i.kind) for part in parts], bits // len(parts))
    if len(targets) == 1:
        return value
    width = bits // len(targets)
    for at, target in enumerate(targets):
        c.write(target, c.bits(value, at * width, width))
    return None
