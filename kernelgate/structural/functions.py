"""Real functions in the field. Arithmetic is the field's own; every other function is a hash with its symmetries.

Two programs that agree here agree for any functions with those symmetries, and so for the true ones.
"""

import functools
import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernelgate.structural.constants import Constants

Array = np.ndarray
_ODD = ("sin", "erf")
_MOST_POWER = 2**16


@dataclass(frozen=True)
class Value:
    residues: Array  # zero where `special` is not
    special: Array | None = None  # zero for a real number, else an infinity, or NaN for what is undefined
    known: Array | None = None  # the floats, if no input reaches it

    @property
    def specials(self) -> Array:
        return np.zeros(np.shape(self.residues)) if self.special is None else self.special


def marked(residues: Array, special: Array | None) -> Value:
    if special is None or not np.any(special):
        return Value(np.asarray(residues))
    residues, special = np.broadcast_arrays(residues, special)
    return Value(np.where(special == 0, residues, 0), special)


def _all_real(*values: Value) -> bool:
    return all(value.special is None for value in values)


def _undefined_unless_real(*values: Value) -> Array | None:
    return None if _all_real(*values) else functools.reduce(np.add, [0 * value.specials for value in values])


class _Facts:
    """Values of a function that follow from how their arguments came about."""

    def __init__(self) -> None:
        self.values: dict[int, int] = {}

    def learn(self, arguments: Array, values: Array) -> None:
        for argument, value in zip(np.ravel(arguments).tolist(), np.ravel(values).tolist(), strict=True):
            self.values.setdefault(argument, value)

    def recall(self, arguments: Array, otherwise: Array) -> Array:
        if not self.values:
            return otherwise
        found = map(self.values.get, np.ravel(arguments).tolist(), np.ravel(otherwise).tolist())
        return np.fromiter(found, np.int64).reshape(np.shape(arguments))


class Functions:
    """One instance serves both graphs."""

    def __init__(self, constants: Constants, *, softplus: bool = False) -> None:
        self._exponents = _Facts() if softplus else None
        self.field = constants.field
        self._constants = constants
        self._signs, self._roots = _Facts(), _Facts()

    def constant(self, floats: Array) -> Value:
        value = marked(self._constants.image(floats), np.where(np.isfinite(floats), 0, floats))
        return Value(value.residues, value.special, floats)

    def add(self, a: Value, b: Value) -> Value:
        return marked(self.field.add(a.residues, b.residues), None if _all_real(a, b) else a.specials + b.specials)

    def sub(self, a: Value, b: Value) -> Value:
        return marked(self.field.sub(a.residues, b.residues), None if _all_real(a, b) else a.specials - b.specials)

    def mul(self, a: Value, b: Value) -> Value:
        product = self.field.mul(a.residues, b.residues)
        if _all_real(a, b):
            return marked(product, None)
        # An infinity survives only a factor whose sign is known.
        signs = [v.known if v.known is not None else np.where(v.specials == 0, np.nan, v.specials) for v in (a, b)]
        return marked(product, np.where((a.specials == 0) & (b.specials == 0), 0, signs[0] * signs[1]))

    def div(self, a: Value, b: Value) -> Value:
        return self.mul(a, self._reciprocal(b))

    def _reciprocal(self, a: Value) -> Value:
        undefined = np.isnan(a.specials) | ((a.residues == 0) & (a.specials == 0))
        value = marked(self.field.inverse(a.residues), np.where(undefined, np.nan, 0))
        return Value(
            value.residues, value.special, None if a.known is None else np.where(undefined, np.nan, 1 / a.known)
        )

    def power(self, a: Value, exponent: float) -> Value:
        if not abs(exponent) <= _MOST_POWER:
            return self.apply(f"power {exponent!r}", a)
        if exponent < 0 and (2 * exponent).is_integer():
            return self._reciprocal(self.power(a, -exponent))
        if exponent.is_integer():
            result = self.field.power(a.residues, int(exponent))
        elif (2 * exponent).is_integer():
            result = self.field.power(self._sqrt(a.residues), int(2 * exponent))
        else:  # so that a derivative's x**(e - 1) is x**e / x
            whole = math.floor(exponent)
            rest = self.field.hash(f"power {exponent - whole:.13f}", a.residues)
            result = np.where(a.residues == 0, 0, self.field.mul(rest, self.field.power(a.residues, whole)))
            if exponent < 0:
                return marked(result, np.where(a.residues == 0, np.nan, 0))
        return marked(result, _undefined_unless_real(a))

    def _sqrt(self, x: Array) -> Array:
        field, roots = self.field, self._roots
        root = np.where(x <= 1, x, field.hash("sqrt", x))
        # sqrt(v / c) is sqrt(v) / sqrt(c), in which form optimizers correct their bias.
        if x.size and (probe := int(x.max())) not in roots.values:
            for scale in (pow(c, sign, field.p) for c in self._constants.scalars if c for sign in (1, -1)):
                if (scaled := probe * scale * scale % field.p) > 1 and scaled in roots.values:
                    known = roots.recall(field.mul(x, scale * scale % field.p), np.zeros_like(x))
                    root = np.where(known == 0, root, field.mul(known, pow(scale, -1, field.p)))
                    break
        root = roots.recall(x, root)
        roots.learn(x, root)
        return root

    def plain_exp(self, x: Array) -> Array:
        """exp(-x) is 1 / exp(x)."""
        field = self.field
        result = field.mul(field.hash("exp", x), field.inverse(field.hash("exp", field.neg(x))))
        if self._exponents is not None:
            self._exponents.learn(result, x)
            self._exponents.learn(field.inverse(result), field.neg(x))
        return result

    def plain_log(self, x: Array) -> Array:
        """log(1 / x) is -log(x). With `softplus`, log(1 + exp(z)) is z / 2 plus an even function of z."""
        field, inverse = self.field, self.field.inverse(x)
        result = field.sub(field.hash("log", x), field.hash("log", inverse))
        if self._exponents is None:
            return result
        for side, sign in ((x, 1), (inverse, field.p - 1)):
            z = self._exponents.recall(field.sub(side, np.array(1)), np.zeros_like(x))
            even = field.add(field.hash("softplus", z), field.hash("softplus", field.neg(z)))
            result = np.where(z == 0, result, field.mul(field.add(field.mul(z, (field.p + 1) // 2), even), sign))
        return result

    def _is_positive(self, x: Array) -> Array:
        """Not 0 or 1 but an unknown, so that both arms of a choice count."""
        return np.where(x == 0, 0, self._signs.recall(x, self.field.hash("positive", x)))

    def switch(self, name: str, shape: tuple[int, ...]) -> Value:
        truths = self.field.uniform(f"switch {name}", shape)
        self._signs.learn(truths, truths)  # so that it equals its conversion to bool
        self._signs.learn(self.field.neg(truths), np.zeros_like(truths))
        return marked(truths, None)

    def greater(self, a: Value, b: Value) -> Value:
        result = self._is_positive(self.field.sub(a.residues, b.residues))
        if _all_real(a, b):
            return marked(result, None)
        left, right = a.specials, b.specials
        result = np.where((left == 0) & (right == 0), result, left > right)
        return marked(result, np.where(np.isnan(left) | np.isnan(right), np.nan, 0))

    def maximum(self, a: Value, b: Value) -> Value:
        field = self.field
        a, b = (b, a) if a.known is not None else (a, b)
        gap = field.sub(a.residues, b.residues)
        above = self._is_positive(gap)
        if b.known is not None:
            excess = field.mul(gap, above)
            self._signs.learn(excess, above)  # relu(x) > 0 is x > 0
            self._signs.learn(field.neg(excess), np.zeros_like(above))
            result = field.add(b.residues, excess)
        else:
            distance = field.mul(gap, field.sub(above, self._is_positive(field.neg(gap))))
            result = field.mul(field.add(field.add(a.residues, b.residues), distance), (field.p + 1) // 2)
        if _all_real(a, b):
            return marked(result, None)
        result = np.where(a.specials == -np.inf, b.residues, np.where(b.specials == -np.inf, a.residues, result))
        return marked(result, np.maximum(a.specials, b.specials))

    def where(self, choice: Value, a: Value, b: Value) -> Value:
        field, c = self.field, choice.residues
        blend = field.add(b.residues, field.mul(c, field.sub(a.residues, b.residues)))
        if _all_real(choice, a, b):
            return marked(blend, None)
        # An infinity that depends on the inputs is just another unknown function of them.
        codes = np.nan_to_num(np.sign(a.specials) + 3 * np.sign(b.specials)).astype(np.int64)
        blend = np.where((c <= 1) | (codes == 0), blend, field.hash("where", c, a.residues, b.residues, codes))
        either = np.where(np.isnan(a.specials) | np.isnan(b.specials), np.nan, 0)
        return marked(blend, np.where(c == 1, a.specials, np.where(c == 0, b.specials, either)) + choice.specials)

    def summed(self, a: Value, total: Callable[[Array], Array]) -> Value:
        return marked(self.field.summed(a.residues, total), None if a.special is None else total(a.special))

    def matmul(self, a: Value, b: Value) -> Value:
        special = (
            None if _all_real(a, b) else (0 * a.specials).sum(-1)[..., None] + (0 * b.specials).sum(-2)[..., None, :]
        )
        return marked(self.field.matmul(a.residues, b.residues), special)

    def amax(self, a: Value, dims: tuple[int, ...], shape: tuple[int, ...]) -> Value:
        """A hash of the set of a row's real elements."""
        rows = np.moveaxis(np.where(a.specials == 0, a.residues, -1), dims, range(-len(dims), 0))
        rows = np.sort(rows.reshape(*shape, math.prod(a.residues.shape[dim] for dim in dims)), -1)
        counted = np.diff(rows, prepend=-1) != 0
        digest = self.field.summed(self.field.hash("element", rows) * counted, lambda terms: terms.sum(-1))
        result = np.where(counted.sum(-1) == 1, rows[..., -1], self.field.hash("amax", digest))
        return marked(result, None if a.special is None else a.special.max(dims).reshape(shape))

    def apply(self, name: str, *values: Value) -> Value:
        field = self.field
        result = field.hash(f"apply {name}", *(value.residues for value in values))
        if name in (*_ODD, "cos"):
            x = values[0].residues
            mirrored = field.hash(f"apply {name}", field.neg(x))
            result = field.sub(result, mirrored) if name in _ODD else np.where(x == 0, 1, field.add(result, mirrored))
        return marked(result, _undefined_unless_real(*values))

    def opaque(self, name: str, values: list[Value], shape: tuple[int, ...]) -> Value:
        digest = hashlib.blake2b(name.encode(errors="replace"))
        for value in values:
            digest.update(repr(value.residues.shape).encode() + value.residues.tobytes())
            digest.update(np.nan_to_num(np.sign(value.specials)).astype(np.int8).tobytes())
        is_defined = not any(np.isnan(value.specials).any() for value in values)
        return marked(
            self.field.uniform(f"opaque {digest.hexdigest()}", shape), None if is_defined else np.array(np.nan)
        )
