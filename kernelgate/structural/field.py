"""Arithmetic modulo a random 56-bit prime, on int64 arrays, and a keyed hash into it."""

import hashlib
import math
import random
from collections.abc import Callable, Iterable

import numpy as np

BITS = 56  # few enough that a float64 quotient leaves a remainder within int64
_WITNESSES = (2, 3, 5, 7, 11, 13, 17, 19, 23)  # enough for Miller-Rabin below 3e18
_HALF, _THIRD = BITS // 2, 19
_EXACT_TERMS = 2 ** (53 - 2 * _THIRD)
_FEW = 16  # elements for which Python's integers beat numpy's overhead

Array = np.ndarray


def _is_prime(n: int) -> bool:
    """For n = 3 mod 4, where Miller-Rabin is one power."""
    return all(pow(base, n // 2, n) in (1, n - 1) for base in _WITNESSES)


def draw_prime(rng: random.Random, squares: Iterable[int]) -> int:
    """A prime modulo which `squares` have square roots. So do 2 to 23, by quadratic reciprocity."""
    node, wanted = 4 * math.prod(_WITNESSES), list(squares)
    while True:
        candidate = node * rng.randrange(2 ** (BITS - 1) // node + 1, 2**BITS // node) - 1
        if all(pow(n, candidate // 2, candidate) == 1 for n in wanted) and _is_prime(candidate):
            return candidate


class Field:
    """Use it under `np.errstate(all="ignore")`: products wrap on purpose."""

    def __init__(self, prime: int, rng: random.Random) -> None:
        self.p = prime
        self._secret = rng.randbytes(16)

    def add(self, a: Array, b: Array) -> Array:
        return (a + b) % self.p

    def sub(self, a: Array, b: Array) -> Array:
        return (a - b) % self.p

    def neg(self, a: Array) -> Array:
        return -a % self.p

    def mul(self, a: Array, b: Array | int) -> Array:
        quotient = (np.multiply(a, b, dtype=np.float64) / self.p).astype(np.int64)
        return (a * b - quotient * self.p) % self.p

    def inverse(self, a: Array) -> Array:
        """Zero stays zero."""
        flat = np.ravel(a)
        return np.where(flat == 0, 0, self._inverse(np.where(flat == 0, 1, flat))).reshape(np.shape(a))

    def _inverse(self, flat: Array) -> Array:
        if flat.size <= _FEW:
            return np.array([pow(value, -1, self.p) for value in flat.tolist()], np.int64)
        pairs = np.append(flat, np.ones(flat.size % 2, np.int64)).reshape(2, -1)
        return self.mul(pairs[::-1], self._inverse(self.mul(pairs[0], pairs[1]))).ravel()[: flat.size]

    def power(self, a: Array, exponent: int) -> Array:
        if exponent < 0:
            return self.power(self.inverse(a), -exponent)
        if exponent < 2:
            return a if exponent else np.ones_like(a)
        even = self.power(self.mul(a, a), exponent // 2)
        return self.mul(even, a) if exponent % 2 else even

    def summed(self, a: Array, total: Callable[[Array], Array]) -> Array:
        """`total` adds elements up in any way. It is applied to the halves of each, which cannot overflow."""
        return self.add(self.mul(total(a >> _HALF) % self.p, 1 << _HALF), total(a & ((1 << _HALF) - 1)))

    def matmul(self, a: Array, b: Array) -> Array:
        """In thirds, whose products float64 adds up exactly."""
        if a.shape[-1] > _EXACT_TERMS:
            half = a.shape[-1] // 2
            return self.add(self.matmul(a[..., :half], b[..., :half, :]), self.matmul(a[..., half:], b[..., half:, :]))
        left, right = ([((x >> (_THIRD * i)) % (1 << _THIRD)).astype(np.float64) for i in range(3)] for x in (a, b))
        result = np.zeros((), np.int64)
        for degree in range(4, -1, -1):
            terms = [(left[i] @ right[degree - i]).astype(np.int64) for i in range(3) if 0 <= degree - i < 3]
            result = sum(terms, self.mul(result, 1 << _THIRD)) % self.p
        return result

    def hash(self, name: str, *arrays: Array) -> Array:
        """Stands for any function called `name` of the arrays' elements. Never zero."""
        digest = hashlib.blake2b(name.encode(errors="replace"), key=self._secret, digest_size=16).digest()
        first, second = np.frombuffer(digest, np.uint64)
        state = first
        for array in arrays:
            state = _mix(_mix(np.asarray(array).astype(np.uint64) ^ state) + second)
        return np.asarray(state % np.uint64(self.p - 1)).astype(np.int64) + 1

    def uniform(self, name: str, shape: tuple[int, ...]) -> Array:
        return self.hash(name, np.arange(math.prod(shape)).reshape(shape))

    def ratio(self, residue: int, limit: int) -> tuple[int, int] | None:
        """The fraction that the residue stands for, if both its parts are within `limit`."""
        (above, numerator), (before, denominator) = (self.p, residue), (0, 1)
        while numerator > limit:
            times = above // numerator
            above, numerator = numerator, above - times * numerator
            before, denominator = denominator, before - times * denominator
        if abs(denominator) > limit:
            return None
        return (numerator, denominator) if denominator > 0 else (-numerator, -denominator)


def _mix(x: Array) -> Array:
    """SplitMix64's finaliser."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)
