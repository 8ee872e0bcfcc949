"""`cvt`. Floats pass through float64, which holds every value of the others, so that there is one rounding."""

from kernelgate.devices.ptx.context import Context
from kernelgate.devices.ptx.instructions.floats import ROUNDINGS, finished, narrowed, widened
from kernelgate.devices.ptx.instructions.integers import clamped, extended
from kernelgate.devices.ptx.instructions.table import is_float, sources, translates
from kernelgate.devices.ptx.steps import Slot, Value
from kernelgate.devices.ptx.syntax import Instruction, NotModelledError, size_of

TF32_BITS = 0xFFFFE000
_LARGEST = {"f16": 65504.0, "bf16": float.fromhex("0x1.fep127"), "e4m3": 448.0, "e5m2": 57344.0}


@translates("cvt")
def _convert(c: Context, i: Instruction) -> Value:
    if len(i.types) != 2:
        raise NotModelledError
    (to, given), values = i.types, sources(c, i)
    if to == "tf32":
        return _to_tf32(c, i, values[0])
    if not is_float(to) and not is_float(given):
        value = extended(c, values[0], given)
        if i.take("sat"):
            value = (
                value if to == given else clamped(c, c.do("min.u64", value, 2**63 - 1) if given == "u64" else value, to)
            )
        return extended(c, value, to)

    flushes, rounding = bool(i.take("ftz")), ROUNDINGS[i.take(*ROUNDINGS) or "rn"]
    one, source = (kind.removesuffix("x2") + ".ftz" * (flushes and kind == "f32") for kind in (to, given))
    if not is_float(given):
        code = "single" if to == "f32" else "double"
        value = c.do(f"{code}.{given[0]}64", extended(c, values[0], given), rounding=rounding)
        return value if to == "f32" else narrowed(c, value, to, rounding)
    shifts = [0, 4 * size_of(given)] if given.endswith("x2") else [0]
    wide = [widened(c, value, source, shift) for value in reversed(values) for shift in shifts]
    if to_whole := i.take(*(f"{name}i" for name in ROUNDINGS)):
        wide = [c.do("whole", value, rounding=ROUNDINGS[to_whole[:2]]) for value in wide]
    if not is_float(to):
        i.take("sat")
        result = c.do(f"to.{to}", wide[0])
        if given != "f64" and size_of(to) < 8:
            return result
        return c.do("select", 1 << (8 * size_of(to) - 1), result, c.compare("f64", wide[0], "?", 0.0))
    if i.take("satfinite"):
        wide = [c.do("clamp", value, -_LARGEST[one], _LARGEST[one]) for value in wide]
    finish = finished(c, i, "f64")
    return c.packed([narrowed(c, finish(value), one, rounding) for value in wide], 8 * size_of(to) // len(wide))


def _to_tf32(c: Context, i: Instruction, value: Slot) -> Slot:
    mode = i.take("rna", "rn", "rz")
    bias = c.do("add", c.bits(value, 13, 1), 0xFFF) if mode == "rn" else 0x1000 * (mode == "rna")
    rounded = c.do("and", c.do("add", value, bias), TF32_BITS)
    return c.do("select", 0x7FFFE000, rounded, c.compare("f32", value, "?", 0))
