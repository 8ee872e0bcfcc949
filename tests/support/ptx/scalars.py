"""Instructions in which each thread computes by itself, with what the PTX specification says of each."""

import itertools
import math
import random
from fractions import Fraction

import ml_dtypes
import numpy as np

from tests.support.ptx.kernels import Example, module

THREADS = 512
FLOATS = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
FLOATS |= {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
NAN, INF = math.nan, math.inf


def bits(kind):
    one = kind.removesuffix("x2")
    width = 1 if kind == "pred" else 8 * np.dtype(FLOATS[one]).itemsize if one in FLOATS else int(one[1:])
    return width * (1 + (one != kind))


def value_of(word, kind):
    word = int(word) % 2 ** bits(kind)
    if kind.endswith("x2"):
        return value_of(word, kind[:-2]), value_of(word >> bits(kind) // 2, kind[:-2])
    if kind in FLOATS:
        with np.errstate(invalid="ignore"):
            return float(np.array(word, f"u{bits(kind) // 8}").view(FLOATS[kind]))
    return word - (word >> (bits(kind) - 1) << bits(kind)) if kind[0] == "s" else word


def word_of(value, kind):
    with np.errstate(over="ignore"):
        return int(np.array(value).astype(FLOATS[kind]).view(f"u{bits(kind) // 8}"))


def rounded(exact, kind, mode="rn"):
    """As IEEE 754 defines it, in exact arithmetic."""
    if not isinstance(exact, Fraction | int) and not math.isfinite(exact):
        return exact
    if exact == 0:
        return exact
    facts, size = ml_dtypes.finfo(FLOATS[kind]), abs(Fraction(exact))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    unit = Fraction(2) ** (max(exponent - (Fraction(2) ** exponent > size), int(facts.minexp)) - int(facts.nmant))
    is_outward = mode == ("rp" if exact > 0 else "rm")
    size = (round if mode == "rn" else math.ceil if is_outward else math.floor)(size / unit) * unit
    largest = float(facts.max)
    return math.copysign(
        float(size) if size <= largest else INF if mode == "rn" or is_outward else largest, 1 if exact > 0 else -1
    )


def _drawn(kind, rng):
    if kind.endswith("x2"):
        return _drawn(kind[:-2], rng) | _drawn(kind[:-2], rng) << bits(kind) // 2
    width = bits(kind)
    if kind in FLOATS:
        special = rng.choice([0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, INF, -INF, NAN])
        near = word_of(rng.gauss(0, 4), kind)
        return rng.choice([word_of(special, kind), rng.getrandbits(width), rng.getrandbits(4), near, near, near])
    edge = rng.choice([0, 1, -1, 2 ** (width - 1), 2 ** (width - 1) - 1])
    return rng.choice([edge, rng.getrandbits(width), rng.getrandbits(width), rng.randrange(70)]) % 2**width


def _agree(actual, expected):
    if isinstance(expected, tuple):
        return all(map(_agree, actual, expected))
    return expected is None or actual == expected or (actual != actual and expected != expected)


def scalar(code, kinds, meaning, within=None):
    """`code` names its result d and its operands a, b, c and e. A meaning of None is left open by the specification."""
    result, *kinds = kinds.split()
    names, rng, lines = "abce"[: len(kinds)], random.Random(code), []
    given = [[_drawn(kind, rng) for kind in kinds] for _ in range(THREADS)]
    for at, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        if kind == "pred":
            lines.append(f".reg .pred {name}; ld.global.u32 r2, [in+{8 * at}]; setp.ne.u32 {name}, r2, 0;")
        else:
            lines.append(
                f".reg .b{max(16, bits(kind))} {name}; ld.global.b{max(16, bits(kind))} {name}, [in+{8 * at}];"
            )
    operation = code if ";" in code else f"{code} {', '.join('d' + names)};"
    if result == "pred":
        lines.append(f".reg .pred d; {operation} selp.u32 r2, 1, 0, d; st.global.u32 [out], r2;")
    else:
        width = max(16, bits(result))
        lines.append(f".reg .b{width} d; {operation} st.global.b{width} [out], d;")

    def check(output):
        for words, row in zip(given, output, strict=True):
            operands = list(map(value_of, words, kinds))
            actual, expected = value_of(row[0], result), meaning(*operands)
            if result[0] in "sup" and expected is not None:
                expected = value_of(int(expected), result)
            is_near = within and expected is not None and abs(actual - expected) <= within(expected, *operands)
            assert is_near or _agree(actual, expected), f"{code} of {operands} is {actual}, not {expected}"

    return Example(code, module("\n".join(lines)), np.array(given, np.uint64), check)


def _towards_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _clamp(value, least, most):
    return min(max(value, least), most)


def _extracted(a, start, count, width, is_signed):
    start, count = start % 256, count % 256
    sign = is_signed and count > 0 and a >> min(start + count - 1, width - 1) & 1
    return sum((a >> start + at & 1 if at < count and start + at < width else sign) << at for at in range(width))


def _inserted(a, b, start, count):
    inside = range(start % 256, start % 256 + count % 256)
    return sum((a >> at - inside.start if at in inside else b >> at) % 2 << at for at in range(32))


def _permuted(a, b, selectors):
    picks = [(selectors >> 4 * at & 8, (b << 32 | a) >> 8 * (selectors >> 4 * at & 7) & 255) for at in range(4)]
    return sum((255 * (byte >> 7) if is_sign else byte) << 8 * at for at, (is_sign, byte) in enumerate(picks))


def _parts(word, kind):
    return [value_of(word >> at, kind) for at in range(0, 32, bits(kind))]


def _integers():
    for kind in ("s16", "u16", "s32", "u32", "s64", "u64"):
        width, two, three = bits(kind), f"{kind} " * 3, f"{kind} " * 4
        yield scalar(f"add.{kind}", two, lambda a, b: a + b)
        yield scalar(f"sub.{kind}", two, lambda a, b: a - b)
        yield scalar(f"mul.lo.{kind}", two, lambda a, b: a * b)
        yield scalar(f"mul.hi.{kind}", two, lambda a, b, w=width: a * b >> w)
        yield scalar(f"mad.lo.{kind}", three, lambda a, b, c: a * b + c)
        yield scalar(f"mad.hi.{kind}", three, lambda a, b, c, w=width: (a * b >> w) + c)
        yield scalar(f"div.{kind}", two, lambda a, b: _towards_zero(a, b) if b else None)
        yield scalar(f"rem.{kind}", two, lambda a, b: a - b * _towards_zero(a, b) if b else None)
        yield scalar(f"min.{kind}", two, min)
        yield scalar(f"max.{kind}", two, max)
        yield scalar(f"sad.{kind}", three, lambda a, b, c: abs(a - b) + c)
        yield scalar(f"shr.{kind}", f"{kind} {kind} u32", lambda a, b: a >> min(b, 64))
        yield scalar(f"setp.lt.{kind}", f"pred {kind} {kind}", lambda a, b: a < b)
        yield scalar(f"setp.ge.and.{kind}", f"pred {kind} {kind} pred", lambda a, b, c: a >= b and c)
        if width < 64:
            wide = f"{kind[0]}{2 * width}"
            yield scalar(f"mul.wide.{kind}", f"{wide} {kind} {kind}", lambda a, b: a * b)
            yield scalar(f"mad.wide.{kind}", f"{wide} {kind} {kind} {wide}", lambda a, b, c: a * b + c)
        if width > 16:
            is_signed = kind[0] == "s"
            yield scalar(f"bfe.{kind}", f"{kind} {kind} u32 u32", lambda *v, w=width, s=is_signed: _extracted(*v, w, s))
            yield scalar(f"bfind.{kind}", f"u32 {kind}", lambda a: (~a if a < 0 else a).bit_length() - 1)
    for width in (16, 32, 64):
        one, two = f"u{width} " * 2, f"u{width} " * 3
        yield scalar(f"and.b{width}", two, lambda a, b: a & b)
        yield scalar(f"or.b{width}", two, lambda a, b: a | b)
        yield scalar(f"xor.b{width}", two, lambda a, b: a ^ b)
        yield scalar(f"not.b{width}", one, lambda a: ~a)
        yield scalar(f"cnot.b{width}", one, lambda a: a == 0)
        yield scalar(f"neg.s{width}", one, lambda a: -a)
        yield scalar(f"abs.s{width}", f"s{width} s{width}", abs)
        yield scalar(f"shl.b{width}", f"{one} u32", lambda a, b: a << min(b, 64))
        yield scalar(f"selp.b{width}", f"{two} pred", lambda a, b, c: a if c else b)
    for width in (32, 64):
        yield scalar(f"popc.b{width}", f"u32 u{width}", lambda a: a.bit_count())
        yield scalar(f"clz.b{width}", f"u32 u{width}", lambda a, w=width: w - a.bit_length())
        yield scalar(f"brev.b{width}", f"u{width} u{width}", lambda a, w=width: int(f"{a:0{w}b}"[::-1], 2))
    words = "u32 u32 u32 u32"
    yield scalar("add.sat.s32", "s32 s32 s32", lambda a, b: _clamp(a + b, -(2**31), 2**31 - 1))
    yield scalar("max.relu.s32", "s32 s32 s32", lambda a, b: max(a, b, 0))
    yield scalar("mul24.lo.s32", "s32 s32 s32", lambda a, b: value_of(a, "s24") * value_of(b, "s24"))
    yield scalar("mad24.hi.u32", words, lambda a, b, c: (a % 2**24 * (b % 2**24) >> 16) + c)
    yield scalar("bfind.shiftamt.u32", "u32 u32", lambda a: 32 - a.bit_length() if a else -1)
    yield scalar("bfi.b32", f"{words} u32", _inserted)
    yield scalar("bmsk.wrap.b32", "u32 u32 u32", lambda a, b: (2 ** (b % 32) - 1) << a % 32)
    yield scalar("prmt.b32", words, _permuted)
    yield scalar("lop3.b32 d, a, b, c, 0x6a;", words, lambda a, b, c: (a & b) ^ c)
    yield scalar("shf.l.wrap.b32", words, lambda a, b, c: (b << 32 | a) << c % 32 >> 32)
    yield scalar("shf.r.clamp.b32", words, lambda a, b, c: (b << 32 | a) >> min(c, 32))
    yield scalar("dp4a.s32.u32", words, lambda a, b, c: np.dot(_parts(a, "s8"), _parts(b, "u8")) + c)
    yield scalar("dp2a.hi.u32.s32", words, lambda a, b, c: np.dot(_parts(a, "u16"), _parts(b, "s8")[2:]) + c)
    yield scalar("slct.u32.s32", "u32 u32 u32 s32", lambda a, b, c: a if c >= 0 else b)
    yield scalar("set.gt.u32.s32", "s32 s32 s32", lambda a, b: -(a > b))
    yield scalar("not.pred p0, a; xor.pred d, p0, b;", "pred pred pred", lambda a, b: a == b)
    yield scalar("setp.eq.u32 p0|d, a, b;", "pred u32 u32", lambda a, b: a != b)
    yield scalar("mov.b64 {r2, r3}, a; mov.b64 d, {r3, r2};", "u64 u64", lambda a: a >> 32 | a << 32)
    halves = "mov.b64 {r2, r3}, a; mov.b64 {r4, r5}, b; %s; mov.b64 d, {r6, r7};"
    yield scalar(halves % "add.cc.u32 r6, r2, r4; addc.u32 r7, r3, r5", "u64 u64 u64", lambda a, b: a + b)
    yield scalar(halves % "sub.cc.u32 r6, r2, r4; subc.u32 r7, r3, r5", "u64 u64 u64", lambda a, b: a - b)
    product = halves % "mad.lo.cc.u32 r6, r2, r3, r4; madc.hi.u32 r7, r2, r3, r5"
    yield scalar(product, "u64 u64 u64", lambda a, b: a % 2**32 * (a >> 32) + b)


def _exact(function, kind, mode="rn"):
    def meaning(*values):
        with np.errstate(all="ignore"):
            try:
                return rounded(function(*map(Fraction, values)), kind, mode)
            except (ValueError, OverflowError, ZeroDivisionError):  # of an infinity or a NaN, or by zero
                usual = float(function(*map(np.float64, values)))
                return None if math.isfinite(usual) and usual else usual

    return meaning


def _flushed(value):
    return 0.0 if abs(value) < 2**-126 else value


def _each(function):
    return lambda *pairs: tuple(map(function, *pairs))


def _floats():
    operations = {"add": lambda a, b: a + b, "sub": lambda a, b: a - b, "mul": lambda a, b: a * b}
    fused = lambda a, b, c: a * b + c  # noqa: E731
    for kind, mode in itertools.product(("f32", "f64"), ("rn", "rz", "rm", "rp")):
        for name, function in (operations | {"div": lambda a, b: a / b}).items():
            yield scalar(f"{name}.{mode}.{kind}", f"{kind} " * 3, _exact(function, kind, mode))
        yield scalar(f"fma.{mode}.{kind}", f"{kind} " * 4, _exact(fused, kind, mode))
        yield scalar(f"rcp.{mode}.{kind}", f"{kind} " * 2, _exact(lambda a: 1 / a, kind, mode))
    for kind in ("f16", "bf16"):
        for name, function in operations.items():
            yield scalar(f"{name}.rn.{kind}", f"{kind} " * 3, _exact(function, kind))
            yield scalar(f"{name}.rn.{kind}x2", f"{kind}x2 " * 3, _each(_exact(function, kind)))
        yield scalar(f"fma.rn.{kind}x2", f"{kind}x2 " * 4, _each(_exact(fused, kind)))
        yield scalar(f"neg.{kind}x2", f"{kind}x2 " * 2, _each(lambda a: -a))
    for kind in ("f16", "bf16", "f32", "f64"):
        yield scalar(
            f"min.{kind}", f"{kind} " * 3, lambda *both: min((each for each in both if each == each), default=NAN)
        )
        yield scalar(
            f"max.{kind}", f"{kind} " * 3, lambda *both: max((each for each in both if each == each), default=NAN)
        )
        yield scalar(f"abs.{kind}", f"{kind} " * 2, abs)
        yield scalar(f"setp.ltu.{kind}", f"pred {kind} {kind}", lambda a, b: not a >= b)
        yield scalar(f"setp.ne.{kind}", f"pred {kind} {kind}", lambda a, b: a < b or a > b)
    add, two = _exact(operations["add"], "f32"), "f32 f32 f32"
    yield scalar("mad.rn.f32", f"{two} f32", _exact(fused, "f32"))
    yield scalar("add.ftz.f32", two, lambda a, b: _flushed(add(_flushed(a), _flushed(b))))
    yield scalar("add.sat.f32", two, lambda a, b: 0.0 if math.isnan(a + b) else _clamp(add(a, b), 0, 1))
    yield scalar("fma.rn.relu.f16", "f16 " * 4, lambda *v: np.maximum(_exact(fused, "f16")(*v), 0))
    yield scalar("max.NaN.f32", two, np.maximum)
    yield scalar("copysign.f32", two, lambda a, b: None if math.isnan(a) else math.copysign(b, a))
    yield scalar("sqrt.rn.f32", "f32 f32", lambda a: rounded(math.sqrt(a), "f32") if a >= 0 else NAN)
    yield scalar("testp.finite.f32", "pred f32", math.isfinite)
    yield scalar("testp.subnormal.f64", "pred f64", lambda a: 0 < abs(a) < 2**-1022)
    yield scalar("set.eq.f16x2.f16x2", "f16x2 " * 3, _each(lambda a, b: float(a == b)))


def unit(value):
    return 2.0 ** (max(math.frexp(value)[1], -125) - 24)


def _where(function, least, most):
    return lambda *values: function(*values) if all(least <= value <= most for value in values) else None


# Each with its function, and the error that the specification allows it.
APPROXIMATIONS = {
    "rcp.approx.f32": (_where(lambda a: 1 / a, 1e-30, 1e30), lambda d, a: unit(d)),
    "div.approx.f32": (_where(lambda a, b: a / b, 1e-15, 1e15), lambda d, a, b: 2 * unit(d)),
    "div.full.f32": (_where(lambda a, b: a / b, 1e-15, 1e15), lambda d, a, b: 2 * unit(d)),
    "sqrt.approx.f32": (_where(math.sqrt, 0, INF), lambda d, a: d * 2**-23),
    "rsqrt.approx.f32": (_where(lambda a: a**-0.5, 1e-30, INF), lambda d, a: d * 2**-22.9),
    "ex2.approx.f32": (_where(math.exp2, -INF, 127), lambda d, a: 2 * unit(d)),
    "lg2.approx.f32": (_where(math.log2, 1e-30, INF), lambda d, a: max(1, abs(d)) * 2**-22),
    "sin.approx.f32": (_where(math.sin, -2 * math.pi, 2 * math.pi), lambda d, a: 2**-20.5),
    "cos.approx.f32": (_where(math.cos, -2 * math.pi, 2 * math.pi), lambda d, a: 2**-20.5),
    "tanh.approx.f32": (_where(math.tanh, -INF, INF), lambda d, a: abs(d) * 2**-11),
    "tanh.approx.f16": (_where(math.tanh, -INF, INF), lambda d, a: 2**-10.987),
    "ex2.approx.f16": (_where(math.exp2, -13, 15), lambda d, a: d * 2**-9.9),
    "ex2.approx.ftz.bf16": (_where(math.exp2, -100, 100), lambda d, a: d * 2**-7),
    "rcp.approx.ftz.f64": (_where(lambda a: 1 / a, 1e-30, 1e30), lambda d, a: d * 2**-19),
}


def approximation(code, share=1.0):
    function, bound = APPROXIMATIONS[code]
    kinds = f"{code.rpartition('.')[2]} " * (2 + code.startswith("div"))
    return scalar(code, kinds, function, lambda *values: share * bound(*values))


def _conversions():
    whole = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
    for to, given in itertools.permutations(("s8", "u8", "s16", "u32", "s32", "s64", "u64"), 2):
        yield scalar(f"cvt.{to}.{given}", f"{to} {given}", lambda a: a)
    yield scalar("cvt.sat.u8.s32", "u8 s32", lambda a: _clamp(a, 0, 255))
    yield scalar("cvt.sat.s32.u64", "s32 u64", lambda a: min(a, 2**31 - 1))
    for mode, function in whole.items():
        for to, given in [*itertools.product(("f16", "f32", "f64"), ("s32", "u64")), ("f32", "f64"), ("f16", "f32")]:
            yield scalar(f"cvt.{mode}.{to}.{given}", f"{to} {given}", lambda a, t=to, m=mode: rounded(a, t, m))
        yield scalar(f"cvt.{mode}i.f32.f32", "f32 f32", lambda a, f=function: f(a) if math.isfinite(a) else a)
        for to, least, most in (("s32", -(2**31), 2**31 - 1), ("u16", 0, 2**16 - 1)):
            meaning = lambda a, f=function, ends=(least, most): 0 if math.isnan(a) else f(_clamp(a, *ends))  # noqa: E731
            yield scalar(f"cvt.{mode}i.{to}.f32", f"{to} f32", meaning)
    for kind in ("f16", "bf16"):
        yield scalar(f"cvt.f32.{kind}", f"f32 {kind}", lambda a: a)
        yield scalar(f"cvt.rz.{kind}.f64", f"{kind} f64", lambda a, k=kind: rounded(a, k, "rz"))
        yield scalar(f"cvt.rn.{kind}x2.f32", f"{kind}x2 f32 f32", lambda a, b, k=kind: (rounded(b, k), rounded(a, k)))
    for kind, largest in (("e4m3", 448), ("e5m2", 57344)):
        finite = lambda a, k=kind, m=largest: a if math.isnan(a) else rounded(_clamp(a, -m, m), k)  # noqa: E731
        yield scalar(f"cvt.rn.satfinite.{kind}x2.f32", f"{kind}x2 f32 f32", lambda a, b, f=finite: (f(b), f(a)))
        yield scalar(f"cvt.rn.f16x2.{kind}x2", f"f16x2 {kind}x2", lambda a: a)
    yield scalar("cvt.f64.f32", "f64 f32", lambda a: a)
    yield scalar("cvt.sat.f32.f32", "f32 f32", lambda a: 0.0 if math.isnan(a) else _clamp(a, 0, 1))
    yield scalar("cvt.rn.relu.f16.f32", "f16 f32", lambda a: np.maximum(rounded(a, "f16"), 0))
    to_ten_bits = _where(lambda a: math.floor(a / (u := unit(a) * 2**13) + 0.5) * u, 1e-30, 1e30)
    yield scalar("cvt.rna.tf32.f32", "f32 f32", to_ten_bits)


def examples():
    return [*_integers(), *_floats(), *map(approximation, APPROXIMATIONS), *_conversions()]
