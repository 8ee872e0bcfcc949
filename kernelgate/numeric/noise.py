"""Simulated rounding: random errors of the size that each precision can cause."""

import math
import random
from collections.abc import Sequence
from functools import cache, lru_cache

import torch
from torch import Tensor

from kernelgate.model.report import Rule
from kernelgate.protocol.expectations import RUNS

# Eight times the worst single rounding: room for another formula, and for approximate exp, log and division.
FLOAT32_UNIT = 2.0**-21
FLOAT64_UNIT = 2.0**-50
TF32_UNIT = 2.0**-10  # TF32 truncates
# A longer sum is allowed no more than one of this many terms: 0.2%. Or a kernel could leave out whole blocks of it.
MOST_TERMS = 2**18
# Only terms that are alike make rounding errors pile up. Others' errors cancel, and stay within 0.012% in any order.
MOST_RANDOM_TERMS = 2**10
_POOL_SIZE = 2**18


@cache
def is_narrow(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize < 4


def is_double(dtype: torch.dtype) -> bool:
    return dtype in (torch.float64, torch.complex128)


def narrow_unit(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps / 2


@cache
def _pool(device: torch.device) -> Tensor:
    """Drawing costs more than the operations do, so noise is a random stretch of one fixed sequence."""
    uniform = torch.rand(2 * _POOL_SIZE, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * 2 - 1
    return (uniform + 0.5 * uniform.sign()).to(device)


@cache
def _scaled_pool(device: torch.device, scale: float, shift: float) -> Tensor:
    return _pool(device) * scale + shift


@lru_cache(1024)
def _row_major(shape: torch.Size) -> tuple[int, ...]:
    return torch.empty(shape, device="meta").stride()


def finite(amplitude: Tensor) -> Tensor:
    return amplitude.nan_to_num(0.0, 0.0, 0.0)


class Noise:
    """One noisy run's source of errors. `gain` amplifies them all."""

    def __init__(
        self, input_dtypes: Sequence[torch.dtype], rule: Rule, seed: int, gain: float, most_terms: int
    ) -> None:
        self._rng, precision = random.Random(seed), rule.precision
        self.gain = gain
        self.tie_order = seed % 64 - RUNS if gain > 1 else None  # the runs that look for jumps also reorder ties
        self._has_double = any(map(is_double, input_dtypes))
        narrow = sorted(filter(is_narrow, input_dtypes), key=narrow_unit, reverse=True)
        self.half = next((dtype for dtype in narrow if dtype.itemsize == 2), None)
        self.most_terms = MOST_TERMS if narrow else most_terms  # tensor cores truncate, which piles up too
        self.inside = narrow[0] if narrow and precision == "input" else None  # the dtype that any step may use
        self.tf32, self.tf32_convolutions = precision != "full", rule.tf32_convolutions
        if precision == "input" and not all(map(is_double, input_dtypes)):
            self._has_double = False

    def unit(self, dtype: torch.dtype) -> float:
        """The relative error of a step whose result the reference holds in `dtype`."""
        return FLOAT64_UNIT if self._has_double and is_double(dtype) else FLOAT32_UNIT

    def draw(self, like: Tensor, scale: float = 1.0, shift: float = 0.0) -> Tensor:
        """For each element, `shift` plus `scale` times a random sign and a magnitude between 0.5 and 1.5."""
        if like.is_complex():  # either part of a product may cancel, so each errs by a share of the whole
            return torch.complex(self.draw(like.real, scale, shift), self.draw(like.real, scale))
        pool, count = _scaled_pool(like.device, scale * self.gain, shift), like.numel()
        if count < _POOL_SIZE:
            return pool.as_strided(like.shape, _row_major(like.shape), self._rng.randrange(_POOL_SIZE))
        starts = [self._rng.randrange(_POOL_SIZE) for _ in range(1 + count // _POOL_SIZE)]
        return torch.cat([pool[start : start + _POOL_SIZE] for start in starts])[:count].view_as(like)

    def scaled(self, x: Tensor, unit: float) -> Tensor:
        return x * self.draw(x, unit, 1.0)

    def shifted(self, x: Tensor, amplitude: Tensor) -> Tensor:
        return torch.addcmul(x, self.draw(x), finite(amplitude))

    def shaken(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """As if stored in a narrow dtype: with its rounding, its underflow and its overflow."""
        info, size = torch.finfo(dtype), x.abs()
        amplitude = torch.minimum(size, (size * (info.eps / 2)).add_(info.smallest_normal * info.eps))
        shaken = self.shifted(x, amplitude)
        return torch.where(size > info.max * (1 + info.eps), x * math.inf, shaken) if dtype.itemsize == 2 else shaken

    def rounded(self, result: Tensor, unit: float) -> Tensor:
        result = self.scaled(result, unit)
        return self.shaken(result, self.inside) if self.inside else result

    def total(self, result: Tensor, mass: Tensor, terms: float, unit: float) -> Tensor:
        """A sum in any order. `mass` is the same sum of absolute values."""
        if self.inside:
            unit += narrow_unit(self.inside) / 4  # what adding one term at a time reaches
        result = self.shifted(
            result, torch.add(mass.abs(), result.abs(), alpha=math.sqrt(min(terms, self.most_terms))).mul_(unit)
        )
        return self.shaken(result, self.inside) if self.inside else result
