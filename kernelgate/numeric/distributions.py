"""Whether two sets of random calls come from one distribution. docs/reference/random.md has the test."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

FALSE_ALARM = 1e-7  # for one comparison, of which a verdict makes fewer than 10
MOST_ELEMENTS, MOST_SINGLE_ELEMENTS, THRESHOLDS = 4096, 32, 32


def difference(theirs: Tensor, ours: Tensor, model: Tensor, row: int) -> str | None:
    """What sets the submission's calls apart from the reference's, if anything does beyond chance.

    Each has a row for each call, and `model` holds further calls of the reference. `row` is the length of a result's
    last dimension.
    """
    theirs, ours, model = (calls[:, :MOST_ELEMENTS].double().cpu().nan_to_num() for calls in (theirs, ours, model))
    pairs = list(zip(_features(theirs, model, row), _features(ours, model, row), strict=True))
    least = math.log(FALSE_ALARM / (2 * THRESHOLDS * len(pairs)))
    for (name, due), (_, found) in pairs:
        if _least_log_chance(due, found) < least:
            return f"{name} is {_summary(found)}, and {_summary(due)} in the reference, over {len(ours)} calls"
    return None


def _summary(values: Tensor) -> str:
    return f"{values.mean():.4g} ± {values.std():.2g}"


def _features(calls: Tensor, model: Tensor, row: int) -> Iterator[tuple[str, Tensor]]:
    """Numbers that are independent from call to call, however the elements of one call depend on each other."""
    elements, pairs = calls.shape[1], len(calls) // 2
    alike = calls[: 2 * pairs : 2] == calls[1 : 2 * pairs : 2]
    yield "the share of elements that repeat the call before", alike.double().mean(1)
    yield "the mean of the elements", calls.mean(1)
    for lag in sorted(lag for lag in {row, *(2**power for power in range(12))} if 0 < lag < elements):
        alike = calls[:, lag:] == calls[:, :-lag]
        yield f"the share of elements that repeat the one {lag} before", alike.double().mean(1)
    known, drawn = model.T.sort().values.contiguous(), calls.T.contiguous()
    below, above = (torch.searchsorted(known, drawn, right=right).double() / len(model) for right in (False, True))
    yield "the share of values that the reference was not seen to draw", (above == below).double().mean(0)
    yield "the mean probability of the values, by the reference", (above - below).mean(0)
    yield "the mean rank of the values, among the reference's", (above + below).mean(0) / 2
    for at in range(0, elements, math.ceil(elements / MOST_SINGLE_ELEMENTS)):
        yield f"element {at}", calls[:, at]
        yield f"the probability of element {at}, by the reference", (above - below)[at]


def _least_log_chance(theirs: Tensor, ours: Tensor) -> float:
    """Fisher's exact test of how many of each lie below a threshold, at the worst of several."""
    count, pooled = len(ours), torch.cat([theirs, ours]).sort().values
    thresholds = pooled.unique()
    if len(thresholds) > THRESHOLDS:
        thresholds = pooled[torch.linspace(0, len(pooled) - 1, THRESHOLDS + 2)[1:-1].long()]
    below, mine = ((values[None] <= thresholds[:, None]).sum(1, keepdim=True) for values in (pooled, ours))
    possible = torch.arange(count + 1)[None]
    chances = _log_choose(count, possible) + _log_choose(count, below - possible) - _log_choose(2 * count, below)
    tails = (chances.masked_fill(outside, -math.inf).logsumexp(1) for outside in (possible > mine, possible < mine))
    return min(float(tail.min()) for tail in tails)


def _log_choose(count: int, chosen: Tensor) -> Tensor:
    inside = chosen.clamp(0, count).double()
    ways = math.lgamma(count + 1) - (inside + 1).lgamma() - (count - inside + 1).lgamma()
    return ways.masked_fill(inside != chosen, -math.inf)
