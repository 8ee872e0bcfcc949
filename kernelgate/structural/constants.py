"""Reading floats as the real numbers that their authors meant, so that `x / 3` equals `x * (1 / 3)`."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from kernelgate.structural.field import Field, draw_prime
from kernelgate.structural.graph import TooLargeError

TOLERANCE = 2e-13  # what a few float64 operations, such as 1 - 0.999**t, can lose
STRICT_TOLERANCE = 8e-15  # for a second try: a number may lie near a simpler one by chance
FLOAT32_ULP = 2.0**-23
MOST_CONSTANTS = 2**20
MOST_SCALES = 256
MOST_READ = 20_000  # further constants are only compared
MOST_RELATED = 48
MOST_SQUARES = 10  # each halves the primes that will do
_FEW_VALUES = 4  # an array with more is a table, whose entries are no products of other constants
_WELL_KNOWN = {
    "sqrt(2)": math.sqrt(2),
    "1/sqrt(2)": math.sqrt(0.5),
    "sqrt(2/pi)": math.sqrt(2 / math.pi),
    "1/sqrt(2*pi)": 1 / math.sqrt(2 * math.pi),
    "2/sqrt(pi)": 2 / math.sqrt(math.pi),
    "pi": math.pi,
    "log(2)": math.log(2),
    "1/log(2)": 1 / math.log(2),
}

# A product of powers. A base is an integer, or a float that stands for itself, such as pi.
Form = dict[tuple[bool, int | float], Fraction]


def _whole(n: int, exponent: Fraction) -> Form:
    return {(True, n): exponent} if n != 1 else {}


def _product(*forms: tuple[Form, Fraction]) -> Form:
    total: Form = {}
    for form, exponent in forms:
        for base, power in form.items():
            total[base] = total.get(base, Fraction(0)) + power * exponent
    return {base: power for base, power in total.items() if power}


def _convergents(x: float, complexity: float) -> Iterator[tuple[int, int]]:
    (p, q), (p_before, q_before), rest = (1, 0), (0, 1), x
    while rest < complexity:
        whole = int(rest)
        p, q, p_before, q_before = whole * p + p_before, whole * q + q_before, p, q
        if p * q > complexity:
            return
        if p:
            yield p, q
        if rest == whole:
            return
        rest = 1 / (rest - whole)


def _simple(x: float, tolerance: float, digits: int) -> Form | None:
    """A short decimal, a small fraction, or a root of one, with or without pi."""
    one = Fraction(1)
    if x.is_integer() and x < 2**53:
        return _whole(int(x), one)
    if abs(float(text := f"{x:.{digits - 1}e}") - x) <= tolerance * x:
        return _whole(Fraction(text).numerator, one) | _whole(Fraction(text).denominator, -one)
    if not 1e-9 < x < 1e9:
        return None
    for root, pi in ((1, 0), (2, 0), (4, 0), (2, 1), (2, -1), (1, 1), (1, -1)):
        target = x**root / math.pi**pi
        for p, q in _convergents(target, 10.0 ** (digits - (1 if (root, pi) == (1, 0) else 3))):
            if abs(p / q - target) <= root * tolerance * target:
                circle: Form = {(False, math.pi): Fraction(pi, root)} if pi else {}
                return _whole(p, one / root) | _whole(q, -one / root) | circle
    return None


def _related(x: float, others: dict[float, Form], tolerance: float) -> Form | None:
    """A product of up to three other constants, their inverses or their roots."""
    powers = [Fraction(1), Fraction(-1), Fraction(1, 2), Fraction(-1, 2)]
    terms: list[tuple[Form, Fraction]] = [({}, powers[0]), *itertools.product(others.values(), powers)]
    logs = np.array([0.0, *(math.log(value) * power for value in others for power in powers)])
    for count in (1, 2, 3):
        errors = np.abs(sum(np.ix_(*[logs] * count)) - math.log(x))
        for picks in np.argwhere(errors <= tolerance)[:8]:
            form = _product(*(terms[pick] for pick in picks))
            if all(power.denominator <= 4 for power in form.values()):
                return form
    return None


def _factors(n: int) -> Counter[int]:
    """Into primes, as far as is cheap."""
    found: Counter[int] = Counter()
    for divisor in range(2, 2000):
        while n % divisor == 0:
            n //= divisor
            found[divisor] += 1
        if divisor * divisor > n:
            break
    return found + Counter([n] if n > 1 else [])


@dataclass
class Constants:
    """The field for one comparison, and the image in it of every constant of both graphs."""

    field: Field
    magnitudes: np.ndarray  # ascending, from zero
    residues: np.ndarray
    scalars: list[int]  # the images of the positive constants that are not table entries
    readings: list[str]  # of constants that were read more loosely than TOLERANCE
    are_simple: bool  # no scalar needed a relation to others

    def image(self, values: np.ndarray) -> np.ndarray:
        """Zero for what is not finite."""
        found = self.residues[np.searchsorted(self.magnitudes, np.where(np.isfinite(values), np.abs(values), 0))]
        return np.where(values < 0, self.field.neg(found), found)


def read_constants(arrays: Iterable[np.ndarray], rng: random.Random, tolerance: float, *, float32: bool) -> Constants:
    """With `float32`, a constant may also be the float32 rounding of what was meant."""
    distinct = [np.unique(np.abs(array[np.isfinite(array)])) for array in arrays]
    magnitudes = np.unique(np.concatenate([np.zeros(1), *distinct]))
    if magnitudes.size > MOST_CONSTANTS:
        raise TooLargeError
    scalars = {value for values in distinct if values.size <= _FEW_VALUES for value in values.tolist()} - {0.0}
    forms: dict[float, Form] = {}
    meant, readings = _merge(magnitudes.tolist()[1:], scalars, tolerance, float32)
    scalars = {meant[value] for value in scalars}
    for value in [*sorted(scalars), *sorted(set(meant.values()) - scalars)][:MOST_READ]:
        if (form := _simple(value, tolerance, 9)) is not None:
            forms[value] = form
    if float32:
        for value in sorted(value for value in scalars - forms.keys() if np.float32(value) == np.float64(value)):
            if (form := _simple(value, FLOAT32_ULP / 2, 5)) is not None:
                forms[value] = form
                exact = math.prod(float(base) ** float(power) for (_, base), power in form.items())
                readings.append(f"{value!r} is read as {exact:.12g}, which rounds to it in float32")
    are_simple = scalars <= forms.keys()
    related = {value: forms[value] for value in sorted(scalars & forms.keys(), key=lambda value: abs(math.log(value)))}
    for value in sorted(scalars - forms.keys())[:MOST_RELATED]:
        nearest = dict(itertools.islice(reversed(related.items()), MOST_RELATED))
        forms[value] = related[value] = _related(value, nearest, tolerance) or {(False, value): Fraction(1)}

    field, images = _images(forms, scalars, rng)
    values = np.array(list(meant.values()), np.float64)
    unread = field.hash("constant", values.view(np.int64)).tolist()
    residues = np.array([0, *(images.get(value, other) for value, other in zip(meant.values(), unread, strict=True))])
    scales = [images[value] for value in sorted(scalars & images.keys())][:MOST_SCALES]
    return Constants(field, magnitudes, residues, scales, readings, are_simple)


def well_known(number: float) -> float:
    """The constant that it is at float32's precision, or else itself."""
    near = (exact for exact in _WELL_KNOWN.values() if abs(abs(number) - exact) <= FLOAT32_ULP * exact)
    return math.copysign(next(near, number), number)


def _merge(
    magnitudes: list[float], scalars: set[float], tolerance: float, float32: bool
) -> tuple[dict[float, float], list[str]]:
    """For each magnitude, the one that stands for it and its close neighbours."""
    meant, readings, first = {}, [], 0.0
    for value in magnitudes:
        is_whole = value.is_integer() and first.is_integer() and value < 2**53
        if is_whole or value - first > tolerance * value / 2:
            first = value
        meant[value] = first
        for name, exact in _WELL_KNOWN.items() if float32 and value in scalars else ():
            if abs(value - exact) <= FLOAT32_ULP * exact:
                meant[value] = exact
                readings += [f"{value!r} is read as {name}"] if abs(value - exact) > TOLERANCE * exact else []
    return meant, readings


def _images(forms: dict[float, Form], scalars: set[float], rng: random.Random) -> tuple[Field, dict[float, int]]:
    """Roots are taken of each prime apart, so that sqrt(12) is 2 * sqrt(3) in the field as well."""
    ordered = sorted(forms.items(), key=lambda item: item[0] not in scalars)
    radicands = [int(n) for _, form in ordered for (whole, n), power in form.items() if whole and power.denominator > 1]
    factors = {n: _factors(n) for n in radicands}
    squares = list(dict.fromkeys(prime for found in factors.values() for prime in found if prime > 23))[:MOST_SQUARES]
    field = Field(draw_prime(rng, squares), rng)
    p = field.p

    def fourth_root(base: int | float, whole: bool) -> int:
        if whole and (base <= 23 or base in squares):
            return pow(int(base), ((p + 1) // 4) ** 2, p)
        return int(field.hash(f"root of {base!r}"))

    def image(form: Form) -> int:
        result = 1
        for (whole, base), power in form.items():
            if whole and power.denominator == 1:
                result *= pow(int(base), int(power), p) if base % p else 0
                continue
            for factor, times in factors[int(base)].items() if whole else [(base, 1)]:
                result *= pow(fourth_root(factor, whole), int(4 * power * times), p)
        return result % p

    return field, {value: image(form) for value, form in forms.items()}
