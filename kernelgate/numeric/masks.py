"""Reading a dropout mask off a call's results. docs/reference/random.md has the method."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from kernelgate.numeric.compare import distance
from kernelgate.numeric.simulation import Results
from kernelgate.protocol.keys import Key

TRIALS = 3
_EQUAL_ULPS, _REPRODUCED = 2, 2.0**-6


@dataclass(frozen=True)
class _Witness:
    """A result that tells each element of one draw, whatever the other elements and draws are."""

    key: Key
    low: Tensor  # with the whole draw at 0
    high: Tensor  # and at 1
    by_zeros: bool  # only one of the two is known in advance, and that is zero

    def read(self, results: Results, shape: torch.Size) -> tuple[Tensor, Tensor]:
        """Whether each element of the draw is high, and how clearly the two differ there."""
        found, low, high = (each.double() for each in (results[self.key], self.low, self.high))
        if self.by_zeros:
            is_high = (_gathered(found.abs(), shape) > 0) != bool(low.any())
        else:
            is_high = _gathered((found - high).square() - (found - low).square(), shape) <= 0
        return is_high, (_gathered((high - low).abs(), shape) / _gathered(high.abs() + low.abs(), shape)).nan_to_num(0)


class MaskReader:
    """`run` gives the reference's results with the given tensors in place of its draws, which `drawn` is one set of."""

    def __init__(self, run: Callable[[list[Tensor]], Results], drawn: list[Tensor]) -> None:
        self._drawn, generator = drawn, torch.Generator().manual_seed(0)
        masks = [[(torch.rand(d.shape, generator=generator) < 0.5).to(d) for d in drawn] for _ in range(TRIALS)]
        known = [(each, run(each)) for each in masks]
        self._witnesses = []
        for at, draw in enumerate(drawn):
            low, high = (run([*masks[0][:at], torch.full_like(draw, level), *masks[0][at + 1 :]]) for level in (0, 1))
            fitting = [key for key, result in low.items() if result.is_floating_point() and _fits(result, draw)]
            fitting = [key for key in fitting if not torch.equal(low[key], high[key])]
            possible = [_Witness(key, low[key], high[key], by_zeros=False) for key in fitting]
            possible += [_Witness(k, low[k], high[k], by_zeros=True) for k in fitting if low[k].any() != high[k].any()]
            self._witnesses.append([w for w in possible if all(_tells(w, mask[at], found) for mask, found in known)])
        controls = [run(drawn), *(found for _, found in known)]
        self.is_reliable = all(_are_alike(run(self.read(found)), found) for found in controls)

    def read(self, results: Results) -> list[Tensor]:
        masks = []
        for draw, witnesses in zip(self._drawn, self._witnesses, strict=True):
            mask, clearest = torch.ones_like(draw, dtype=torch.bool), torch.zeros_like(draw, dtype=torch.float64)
            for witness in witnesses:
                is_high, clarity = witness.read(results, draw.shape)
                mask, clearest = torch.where(clarity > clearest, is_high, mask), clarity.maximum(clearest)
            masks.append(mask.to(draw.dtype))
        return masks


def _fits(result: Tensor, draw: Tensor) -> bool:
    """One element of the draw may switch a whole channel or sample."""
    sizes = zip(draw.shape[::-1], result.shape[::-1], strict=False)
    return result.numel() == draw.numel() or (
        draw.dim() <= result.dim() and all(own in (1, size) for own, size in sizes)
    )


def _gathered(values: Tensor, shape: torch.Size) -> Tensor:
    return values.reshape(shape) if values.numel() == shape.numel() else values.sum_to_size(shape)


def _tells(witness: _Witness, mask: Tensor, results: Results) -> bool:
    found = results[witness.key]
    if witness.by_zeros:
        is_high, clarity = witness.read(results, mask.shape)
        return bool(((is_high == mask.bool()) | (clarity == 0)).all())
    chosen = (mask.reshape(found.shape) if mask.numel() == found.numel() else mask).bool()
    return distance(torch.where(chosen, witness.high, witness.low), found) <= _EQUAL_ULPS * torch.finfo(found.dtype).eps


def _are_alike(results: Results, others: Results) -> bool:
    return all(distance(results[key], others[key]) <= _REPRODUCED for key in results)
