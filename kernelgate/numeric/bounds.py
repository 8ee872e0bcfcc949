"""Two bounds on the distance from the reference's own result, which need no replay. See docs/reference/large.md."""

import math

import torch
from torch import Tensor

from kernelgate.model.report import Rule
from kernelgate.numeric.compare import as_working, gap, in_pieces, other_bits
from kernelgate.numeric.oracle import ULPS, floor, power_below

# The rule allows 2 ulps around the truth, and all of the reference's own error beyond half an ulp.
SCREEN_ULPS = ULPS - 0.5
COARSE_SHARES = {torch.float64: 2.0**-40, torch.float32: 2.0**-13}  # for narrower dtypes, 4 times their epsilon
COARSE_TF32_SHARE = 2.0**-8


def screen_ratios(actual: Tensor, native: Tensor, relative: float, absolute: float) -> Tensor:
    """For flat tensors. An element whose ratio is at most 1 passes the rule; one above 1 may still pass it."""
    if not actual.is_floating_point() or actual.element_size() == 1:
        return torch.where(other_bits(actual, native), math.inf, 0.0)
    info, theirs = torch.finfo(actual.dtype), as_working(native)
    error = gap(as_working(actual), theirs)
    size = theirs.abs().nan_to_num_(0.0, 0.0).mul_(1 - 2 * info.eps)  # the truth may lie just below a power of two
    bound = power_below(size.clamp_min(info.smallest_normal)).mul_(SCREEN_ULPS * info.eps)
    return error.div_(bound.add_(size, alpha=relative).add_(absolute + floor(actual.dtype, actual.dtype)))


def coarse_share(dtype: torch.dtype, rule: Rule) -> float:
    share = COARSE_SHARES.get(dtype.to_real()) or 4 * torch.finfo(dtype).eps
    return max(share, COARSE_TF32_SHARE) if rule.precision != "full" or rule.tf32_convolutions else share


def typical_size(native: Tensor) -> float:
    """The root mean square of its finite values, leaving out masks of the dtype's largest."""
    squares = 0.0
    for (piece,) in in_pieces(native):
        size = as_working(piece).abs()
        squares += float(torch.where(size < torch.finfo(native.dtype).max, size, 0.0).double().square().sum())
    return math.sqrt(squares / max(native.numel(), 1))
