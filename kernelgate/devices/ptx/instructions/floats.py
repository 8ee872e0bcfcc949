"""Arithmetic on floats, and comparisons of all types."""

import math
from collections.abc import Callable

from kernelgate.devices.ptx.context import Context
from kernelgate.devices.ptx.instructions.integers import integer
from kernelgate.devices.ptx.instructions.table import is_float, sources, translates
from kernelgate.devices.ptx.steps import Slot, Value
from kernelgate.devices.ptx.syntax import Instruction, NotModelledError, number, size_of

ROUNDINGS = {"rn": 0, "rz": 1, "rm": 2, "rp": 3}
_ORDERED = {"eq": "=", "ne": "<>", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_RELATIONS = {
    **_ORDERED,
    **{f"{name}u": f"{signs}?" for name, signs in _ORDERED.items()},
    **{"lo": "<", "ls": "<=", "hi": ">", "hs": ">=", "num": "<=>", "nan": "?"},
}
# The PTX specification's bounds: in units of the last place, as a share of the result, or absolute. Rounding the
# result takes up half a unit of each.
_UNITS = {"rcp.f32": 1, "div.f32": 2, "ex2.f32": 2}
_RELATIVE = {
    "sqrt.f32": 2**-23,
    "rsqrt.f32": 2**-22.9,
    "lg2.f32": 2**-22,
    "tanh.f32": 2**-11,
    "ex2.f16": 2**-9.9,
    "ex2.bf16": 2**-7,
}
_ABSOLUTE = {"lg2.f32": 2**-22, "sin.f32": 2**-20.5, "cos.f32": 2**-20.5, "tanh.f16": 2**-10.987, "tanh.bf16": 2**-8}
_HALF_UNIT = {"f32": 2**-24, "f16": 2**-11, "bf16": 2**-8}


def widened(c: Context, value: Value, kind: str, shift: int = 0) -> Slot:
    """To float64."""
    return c.slot(value) if kind == "f64" else c.do(f"widen.{kind}", value, x=shift)


def narrowed(c: Context, value: Value, kind: str, rounding: int = 0) -> Slot:
    return c.slot(value) if kind == "f64" else c.do(f"narrow.{kind}", value, rounding=rounding)


def finished(c: Context, i: Instruction, kind: str) -> Callable[[Slot], Slot]:
    """What `.sat` and `.relu` do to a result that is computed in `kind`."""
    limit = i.take("sat", "relu")
    return lambda value: (
        c.do(f"unit.{kind}", value) if limit == "sat" else c.do(f"max.{kind}", value, 0, x=1) if limit else value
    )


def _parts(c: Context, i: Instruction, values: list[Slot]) -> tuple[str, list[list[Slot]]]:
    """The type in which to compute, and the operands of each result. Narrow formats are computed in float64."""
    kind = i.kind.removesuffix("x2")
    if kind in ("f16", "bf16"):
        if kind == "bf16":
            i.take("ftz")
        return "f64", [[widened(c, each, kind, at) for each in values] for at in range(0, 8 * size_of(i.kind), 16)]
    parts = [values] if kind == i.kind else [values, [c.bits(each, 32, 32) for each in values]]
    return kind + ".ftz" * bool(i.take("ftz") and kind == "f32"), parts


def _whole(c: Context, i: Instruction, results: list[Slot], rounding: int = 0) -> Slot:
    kind = i.kind.removesuffix("x2")
    if size_of(kind) == 2:
        results = [narrowed(c, each, kind, rounding) for each in results]
    return c.packed(results, 8 * size_of(kind))


@translates("add", "sub", "mul", "fma", "mad", "div", "rcp", "sqrt", floats=True)
def _arithmetic(c: Context, i: Instruction) -> Value:
    if len(i.types) > 1:
        raise NotModelledError
    if "approx" in i.unread or "full" in i.unread:
        return _approximation(c, i)
    values, rounding = sources(c, i), ROUNDINGS[i.take(*ROUNDINGS) or "rn"]
    kind, parts = _parts(c, i, [c.slot(number("1", i.kind)), *values] if i.opcode == "rcp" else values)
    code, finish = {"mad": "fma", "rcp": "div"}.get(i.opcode, i.opcode), finished(c, i, kind)
    code = "narrow_fma" if code == "fma" and "f16" in i.kind else code
    return _whole(c, i, [finish(c.do(f"{code}.{kind}", *part, rounding=rounding)) for part in parts], rounding)


@translates("rsqrt", "ex2", "lg2", "sin", "cos", "tanh")
def _approximation(c: Context, i: Instruction) -> Value:
    is_full, own = i.take("approx", "full") == "full", i.kind.removesuffix("x2")
    is_coarse, name = i.kind == "f64" and "ftz" in i.unread, f"{i.opcode}.{own}"
    kind, parts = _parts(c, i, sources(c, i))
    results = []
    for part in parts:
        a, *others = [widened(c, each, kind) for each in part]
        if i.opcode == "div" and not is_full:  # it multiplies by a reciprocal, which underflows
            is_huge = c.compare("f64", c.bits(others[0], 0, 63), ">", 2.0**126)
            others = [c.do("select", c.do("mul.f64", others[0], math.inf), others[0], is_huge)]
        exact = _exactly(c, i.opcode, a, others)
        if own == "f64":
            results.append(c.do("and", exact, -(2**32)) if is_coarse else exact)
            continue
        half = _HALF_UNIT[own]
        share = _UNITS[name] - 0.5 if name in _UNITS else max(0.0, _RELATIVE.get(name, 0) - half)
        least: Value = max(0.0, _ABSOLUTE.get(name, 0) - half / 2)
        if i.opcode in ("sin", "cos"):  # far from 0, the angle's own last place counts
            least = c.do("max.f64", least, c.do("mul.f64", c.bits(a, 0, 63), 2.0**-24))
        result = c.do("blur", exact, share, least, x=name in _UNITS)
        result = c.do("clamp", result, -1.0, 1.0) if i.opcode in ("sin", "cos", "tanh") else result
        results.append(narrowed(c, result, kind))
    return _whole(c, i, results)


def _exactly(c: Context, opcode: str, a: Slot, others: list[Slot]) -> Slot:
    if opcode in ("rcp", "rsqrt"):
        return c.do("div.f64", 1.0, a if opcode == "rcp" else c.do("sqrt.f64", a))
    codes = {"div": "div.f64", "sqrt": "sqrt.f64", "ex2": "exp2", "lg2": "log2"}
    return c.do(codes.get(opcode, opcode), a, *others)


@translates("min", "max", floats=True)
def _extreme(c: Context, i: Instruction) -> Value:
    (kind, parts), keeps_nan = _parts(c, i, sources(c, i)), bool(i.take("NaN"))
    results = []
    for best, *others in parts:
        for other in others:
            best = c.do(f"{i.opcode}.{kind}", best, other, x=keeps_nan)
        results.append(best)
    return _whole(c, i, results)


def _signs(kind: str) -> int:
    width = 8 * size_of(kind.removesuffix("x2"))
    return sum(1 << (end - 1) for end in range(width, 8 * size_of(kind) + 1, width))


@translates("neg", "abs", floats=True)
def _sign(c: Context, i: Instruction) -> Value:
    (value,) = sources(c, i)
    value = c.do(f"mov.{i.kind}.ftz", value) if i.take("ftz") else value
    return c.do("xor", value, _signs(i.kind)) if i.opcode == "neg" else c.do("and", value, ~_signs(i.kind))


@translates("copysign")
def _copy_sign(c: Context, i: Instruction) -> Value:
    return c.do("lop3", _signs(i.kind), *sources(c, i), x=0xCA)


@translates("testp")
def _classify(c: Context, i: Instruction) -> Value:
    size = c.bits(widened(c, sources(c, i)[0], i.kind), 0, 63)
    relations = {"finite": "<", "infinite": "=", "number": "<=", "notanumber": "?"}
    if asked := i.take(*relations):
        return c.compare("f64", size, relations[asked], math.inf)
    is_small = c.compare("f64", size, "<", 2.0 ** (-126 if i.kind == "f32" else -1022))
    is_subnormal = c.do("and", is_small, c.compare("f64", size, ">", 0.0))
    if i.take("normal", "subnormal") == "subnormal":
        return is_subnormal
    return c.do("xor", is_subnormal, c.compare("f64", size, "<", math.inf))  # the specification counts 0 as normal


@translates("setp", "set")
def _compare(c: Context, i: Instruction) -> Value | None:
    relation, joint = _RELATIONS[i.take(*_RELATIONS) or ""], i.take("and", "or", "xor")
    a, b, *other = sources(c, i)
    kind, parts = _parts(c, i, [a, b]) if is_float(i.kind) else (integer(i.kind), [[a, b]])
    truths, targets = [c.compare(kind, left, relation, right) for left, right in parts], i.operands[0].split("|")
    truths += [c.do("xor", truths[0], 1)] if len(truths) < len(targets) else []
    truths = [c.do(joint, truth, *other) for truth in truths] if joint else truths
    if i.opcode == "setp":
        for target, truth in zip(targets, truths, strict=False):
            c.write(target, truth)
        return None
    result = i.types[0].removesuffix("x2")
    true = {"f32": 0x3F800000, "f16": 0x3C00, "bf16": 0x3F80}.get(result, -1)
    return c.packed([c.do("select", true, 0, truth) for truth in truths], 16)
