"""Tensor cores: `mma`, `wmma`, and the instructions that move their fragments."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from kernelgate.devices.ptx.context import Context
from kernelgate.devices.ptx.instructions.conversions import TF32_BITS
from kernelgate.devices.ptx.instructions.floats import narrowed, widened
from kernelgate.devices.ptx.instructions.integers import extended
from kernelgate.devices.ptx.instructions.memory import Address, address_of, space_of
from kernelgate.devices.ptx.instructions.table import is_float, translates
from kernelgate.devices.ptx.steps import LANES, Slot, Step, Value
from kernelgate.devices.ptx.syntax import Instruction, NotModelledError, elements, size_of
from kernelgate.model.codes import FindingKind

_LOW_HALVES = (0x5410, 0x7632)  # for `prmt`: the low or the high halves of two words


def _each_lane(value: Callable[[int], int]) -> tuple[int, ...]:
    return tuple(map(value, range(LANES)))


@dataclass(frozen=True)
class _Fragment:
    """What each lane holds of the matrix a, b or c."""

    matrix: str
    rows: int
    columns: int
    kind: str
    registers: list[str]
    is_opaque: bool  # `wmma` leaves its layouts open

    @property
    def together(self) -> int:
        """Elements in a register."""
        return max(1, 4 // size_of(self.kind))

    def place(self, lane: int, element: int) -> tuple[int, int]:
        group, member = divmod(lane, 4)
        if self.matrix == "c":
            tile_column, tile_row = divmod(element // 2, self.rows // 8)
            return 8 * tile_row + group, 8 * tile_column + 2 * member + element % 2
        if self.is_opaque:
            return divmod((element * LANES + lane) % (self.rows * self.columns), self.columns)
        register, within = divmod(element, self.together)
        tile, half = divmod(register, self.rows // 8) if self.matrix == "a" else (register, 0)
        inner = (4 * tile + member) * self.together + within
        return (8 * half + group, inner) if self.matrix == "a" else (inner, group)

    def places(self, index: Callable[[int, int], int]) -> list[tuple[int, ...]]:
        count = len(self.registers) * self.together
        return [tuple(index(*self.place(lane, element)) for lane in range(LANES)) for element in range(count)]

    def read(self, c: Context) -> list[Slot]:
        """The bits of each element."""
        width, words = 8 * size_of(self.kind), [c.read(register, self.kind) for register in self.registers]
        return [c.bits(word, at * width, width) if at else word for word in words for at in range(self.together)]

    def write(self, c: Context, values: list[Slot]) -> None:
        for at, register in enumerate(self.registers):
            c.write(register, c.packed(values[at * self.together :][: self.together], 8 * size_of(self.kind)))


def _shape(i: Instruction) -> tuple[int, int, int]:
    found = next(filter(None, (re.fullmatch(r"m(\d+)n(\d+)k(\d+)", part) for part in i.unread)), None)
    if found is None or not i.take("sync") or any(size_of(kind) < 1 for kind in i.types):
        raise NotModelledError
    i.take(found[0])
    return int(found[1]), int(found[2]), int(found[3])


def _fragment(matrix: str, shape: tuple[int, int, int], kind: str, operand: str, is_opaque: bool) -> _Fragment:
    m, n, k = shape
    rows, columns = {"a": (m, k), "b": (k, n), "c": (m, n)}[matrix]
    return _Fragment(matrix, rows, columns, kind, elements(operand), is_opaque)


def _as_double(c: Context, bits: Slot, kind: str) -> Slot:
    if kind == "tf32":
        return widened(c, c.do("and", bits, TF32_BITS), "f32")
    return widened(c, bits, kind) if is_float(kind) else c.do("double.s64", extended(c, bits, kind))


@translates("mma")
def _multiply(c: Context, i: Instruction) -> None:
    """Products and their sum are exact, and rounded once. A GPU may keep fewer bits in between."""
    (m, n, k), is_opaque = (shape := _shape(i)), i.opcode == "wmma"
    kinds = [i.types[0], "f16", "f16", i.types[1]] if len(i.types) == 2 else i.types
    layouts = [i.take("row", "col"), i.take("row", "col")]
    if not is_opaque and (layouts != ["row", "col"] or (shape == (8, 8, 4) and kinds[1] != "f64")):
        raise NotModelledError
    if len(i.operands) != 4:
        raise NotModelledError
    i.take("rn")
    c.converge()
    parts = zip("cabc", kinds, i.operands, strict=True)
    result, *factors = (_fragment(name, shape, kind, operand, is_opaque) for name, kind, operand in parts)
    starts = {"a": 0, "b": m * k, "c": m * k + k * n}

    def paired(fragment: _Fragment, values: list[Slot]) -> list[Slot]:
        places = fragment.places(lambda row, column: starts[fragment.matrix] + row * fragment.columns + column)
        return [slot for value, place in zip(values, places, strict=True) for slot in (value, c.slot(place))]

    reads = [slot for each in factors for slot in paired(each, [_as_double(c, v, each.kind) for v in each.read(c)])]
    sums = [c.fresh() for _ in range(m * n // LANES)]
    c.guarded(Step("multiply", x=len(reads) // 2, y=m | n << 8 | k << 16, reads=reads, writes=paired(result, sums)))
    if is_float(result.kind):
        result.write(c, [narrowed(c, total, result.kind) for total in sums])
    else:
        code = "to.s32" if i.take("satfinite") else "to.s64"
        result.write(c, [c.do(code, total) for total in sums])


@translates("wmma")
def _whole_matrices(c: Context, i: Instruction) -> None:
    action = i.take("load", "store", "mma")
    if action == "mma":
        _multiply(c, i)
        return
    matrix, is_by_rows = (i.take("a", "b", "c", "d") or "").replace("d", "c"), i.take("row", "col") == "row"
    registers, place = i.operands[:2] if action == "load" else i.operands[1::-1]
    fragment, size = _fragment(matrix, _shape(i), i.kind, registers, True), size_of(i.kind)
    address = address_of(c, place, space_of(i))
    given = c.read(i.operands[2]) if i.operands[2:] else fragment.columns if is_by_rows else fragment.rows
    stride, start = c.do("wide.u32", given, size), c.do("add", address.base, address.offset)
    is_misaligned = c.compare("u32", c.bits(c.do("or", stride, start), 0, 4), ">", 0)
    c.stop(
        FindingKind.MISALIGNED, "gives wmma a matrix whose start or stride is no multiple of 16 bytes", is_misaligned
    )
    c.converge()
    lines = fragment.places(lambda row, column: row if is_by_rows else column)
    offsets = fragment.places(lambda row, column: size * (column if is_by_rows else row))
    values = [c.fresh() for _ in lines] if action == "load" else fragment.read(c)
    for value, line, offset in zip(values, lines, offsets, strict=True):
        element = Address(c.do("mad", stride, line, c.do("add", start, offset)), 0, address.space)
        is_load = action == "load"
        c.guarded(element.step("load", size, writes=[value]) if is_load else element.step("store", size, reads=[value]))
    c.converge()
    if action == "load":
        fragment.write(c, values)


def _gathered(c: Context, slots: list[Slot], source: Callable[[int], tuple[int, int]]) -> Slot:
    """`source` gives each lane one of the slots, and the lane from which to read it."""
    return c.do("gather", _each_lane(lambda lane: source(lane)[0] * LANES + source(lane)[1]), reads=slots)


def _transposed(c: Context, word: Slot) -> Slot:
    """An 8 x 8 matrix of halves, of which each four lanes hold a row."""
    first, second = (
        _gathered(c, [word], lambda lane, row=row: (0, 4 * (2 * (lane % 4) + row) + lane // 8))  # type: ignore[misc]
        for row in (0, 1)
    )
    return c.do("prmt", first, second, _each_lane(lambda lane: _LOW_HALVES[lane // 4 % 2]))


@translates("movmatrix")
def _transpose(c: Context, i: Instruction) -> Value:
    if not (i.take("sync") and i.take("m8n8") and i.take("trans")):
        raise NotModelledError
    c.converge()
    return _transposed(c, c.read(i.operands[1]))


@translates("ldmatrix", "stmatrix")
def _move_rows(c: Context, i: Instruction) -> None:
    """Each eight lanes give the addresses of one matrix's rows."""
    if not (i.take("sync") and i.take("m8n8") and i.take("x1", "x2", "x4")):
        raise NotModelledError
    registers, place = i.operands if i.opcode == "ldmatrix" else i.operands[::-1]
    names, address, is_transposed = elements(registers), address_of(c, place, space_of(i)), i.take("trans")
    has_a_row = None if len(names) == 4 else c.slot(_each_lane(lambda lane: lane < 8 * len(names)))
    c.converge()
    if i.opcode == "ldmatrix":
        row = [c.fresh() for _ in range(4)]
        c.guarded(address.step("load", 4, writes=row), has_a_row)
        for at, name in enumerate(names):
            word = _gathered(c, row, lambda lane, at=at: (lane % 4, 8 * at + lane // 4))  # type: ignore[misc]
            c.write(name, _transposed(c, word) if is_transposed else word)
    else:
        words = [_transposed(c, c.read(name)) if is_transposed else c.read(name) for name in names]
        row = [
            _gathered(c, words, lambda lane, at=at: (lane // 8 % len(words), 4 * (lane % 8) + at))  # type: ignore[misc]
            for at in range(4)
        ]
        c.guarded(address.step("store", 4, reads=row), has_a_row)
    c.converge()
