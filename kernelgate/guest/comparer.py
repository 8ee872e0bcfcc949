"""The guest that compares results. It loads no uploaded code, and only its summaries reach the judge."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.aten.dtypes import PACKED, is_inexact
from kernelgate.devices.tensors import narrowed, to_array
from kernelgate.model.report import Mismatch, Rule
from kernelgate.numeric import bounds, compare, mismatch
from kernelgate.numeric.compare import in_pieces
from kernelgate.numeric.error_map import picture
from kernelgate.numeric.patterns import describe_shape, describe_size
from kernelgate.numeric.simulation import as_number
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call
from kernelgate.protocol.expectations import Distance, Expected, Judgement, Lean, Screen, Screened, Wrong
from kernelgate.protocol.handles import Values, values_in, with_values
from kernelgate.protocol.keys import Key
from kernelgate.protocol.replies import Outcome
from kernelgate.sandbox.channel import Channel

# Beyond the coarse bound, rounding may still be the cause: deep models amplify it, and a jump moves single elements.
GROSS_TIMES, GROSS_SHARE, GROSS_ELEMENTS = 16, 0.01, 0.001


class Comparer:
    def __init__(self, root: Path, channel: Channel) -> None:
        self._device = devices.current()
        self._open = self._device.open

    def compare(self, request: requests.Compare) -> Judgement:
        due = request.expectation.tensors
        actual = {key: self._open(request.actual[key]) for key in due}
        differing = [key for key in due if compare.bits_differ(actual[key], self._open(due[key].native))]
        judgement = Judgement(other_bits=differing)
        for key in (key for key in differing if key not in request.unjudged):
            ratios = self._ratios(actual[key], due[key])
            if self._conclude(judgement, key, actual[key], due[key], ratios, explain=True):
                break
            if actual[key].dtype in (torch.float16, torch.bfloat16):
                found = compare.lean(actual[key], self._open(due[key].truth), self._open(due[key].allowance))
                dtype = due[key].native.dtype.name
                judgement.leans += [Lean(key=key, dtype=dtype, outward=found[0], up=found[1])] if found else []
        return judgement

    def measure_distance(self, request: requests.MeasureDistance) -> Distance:
        pairs = self._differing(request.actual, request.native)
        worst = max((compare.distance(*pair) for pair in pairs.values()), default=0.0) if request.how_far else 0.0
        return Distance(other_bits=list(pairs), worst=worst)

    def compare_bits(self, request: requests.CompareBits) -> Judgement:
        pairs = self._differing(request.actual, request.native)
        for key, pair in pairs.items():
            found = _Worst(key, *pair)
            for parts in in_pieces(*pair):
                found.add(compare.other_bits(*parts) * 2.0)
            return Judgement(other_bits=list(pairs), wrong=Wrong(how="bits", key=key, mismatch=found.mismatch()))
        return Judgement()

    def screen_slabs(self, request: requests.ScreenSlabs) -> list[tuple[Key, list[Screened]]]:
        found, cut = {}, request.cut
        for key, values in request.native.items():
            pair = self._open(request.actual[key]), self._open(values)
            dim = cut.results.get(key)
            windows = [None] if dim is None else [cut.window(dim, values.shape, rows) for rows in cut.slabs]
            found[key] = [_screened(request.screen, key, *(narrowed(t, window) for t in pair)) for window in windows]
        return list(found.items())

    def compare_part(self, request: requests.ComparePart) -> Judgement:
        judgement = Judgement()
        for key, due in request.expectation.tensors.items():
            window = request.windows.get(key)
            actual, native = (narrowed(self._open(side[key]), window) for side in (request.actual, request.native))
            if actual.shape != due.native.shape:
                judgement.doubted.append(key)
                continue
            near = torch.cat([_screen(request.screen, key, *parts) for parts in in_pieces(actual, native)])
            if (self._ratios(native, due).masked_fill_(near <= 1, 0) > 1).any():
                judgement.doubted.append(key)
            elif judgement.wrong is None:
                ratios = self._ratios(actual, due)
                ratios = torch.where(near <= 1, ratios.minimum(near), ratios)
                if self._conclude(judgement, key, actual, due, ratios, request.explain) and window:
                    assert judgement.wrong is not None
                    judgement.wrong.mismatch.index[window.dim] += window.start
        return judgement

    def compare_coarsely(self, request: requests.CompareCoarsely) -> Judgement:
        judgement = Judgement()
        for key, pair in self._differing(request.actual, request.native).items():
            ratio, wrong = _coarsely(key, *pair, request.rule)
            judgement.ratio = max(judgement.ratio, ratio)
            judgement.doubted += [key] if ratio > 1 else []
            judgement.wrong = judgement.wrong or wrong
        return judgement

    def complete(self, request: requests.Complete) -> Outcome:
        completed = {}
        for key, values in request.known.items():
            if (known := self._open(values).bool()).any():
                completed[key] = torch.where(known, self._open(request.actual[key]), self._open(request.native[key]))
        return Outcome(tensors=self._device.share(completed), constants={})

    def copy(self, request: requests.Copy) -> Call:
        call = request.call
        copies = self._device.share({str(id(v)): self._open(v) for v in values_in(call)}, on_host=request.to_host)
        return with_values(call, lambda values: copies[str(id(values))])

    def _differing(self, actual: dict[Key, Values], native: dict[Key, Values]) -> dict[Key, tuple[Tensor, Tensor]]:
        pairs = {key: (self._open(actual[key]), self._open(values)) for key, values in native.items()}
        return {key: pair for key, pair in pairs.items() if compare.bits_differ(*pair)}

    def _ratios(self, actual: Tensor, due: Expected) -> Tensor:
        """Flat."""
        expected = (self._open(values) for values in (due.native, due.truth, due.allowance))
        ratios = torch.cat([compare.ratios(*parts).float() for parts in in_pieces(actual, *expected)])
        if (picks := due.picks) is None:
            return ratios
        source, native = self._device.load(picks.source), self._device.load(due.native)
        is_tied, is_twice = compare.picked(actual.to(native.device), native, source, picks.dim)
        return ratios.masked_fill_(is_twice | (~is_tied & picks.is_exact), math.inf).masked_fill_(
            is_tied & ~is_twice, 0
        )

    def _conclude(
        self, judgement: Judgement, key: Key, actual: Tensor, due: Expected, ratios: Tensor, explain: bool
    ) -> bool:
        """Whether the tensor is wrong. Only then is it brought to the host."""

        def on_host(values: Values) -> np.ndarray:
            return to_array(self._open(values))

        judgement.ratio = max(judgement.ratio, worst := float(ratios.max()))
        if worst > 1:
            native, truth, allowance = map(on_host, (due.native, due.truth, due.allowance))
            shaped = to_array(ratios.view(actual.shape))
            given, native = (
                each.view(np.uint8) if actual.dtype == PACKED else each for each in (to_array(actual), native)
            )
            found = mismatch.Comparison(key, given, native, truth, allowance, shaped)
            judgement.wrong = wrong = Wrong(how="value", key=key, mismatch=mismatch.worst_element(found))
            if explain:
                wrong.picture = picture(found)
                wrong.shape_patterns, wrong.size_patterns = describe_shape(found), describe_size(found)
        elif (ties := due.ties) is not None:
            groups, allowance = on_host(ties.groups), on_host(ties.allowance)
            if tie := mismatch.unbalanced_tie(key, to_array(actual), on_host(due.truth), groups, allowance):
                judgement.wrong = Wrong(how="tie", key=key, mismatch=tie)
        return judgement.wrong is not None


class _Worst:
    """The worst element of a tensor whose ratios come piece by piece."""

    def __init__(self, key: Key, actual: Tensor, native: Tensor) -> None:
        self._label, self._actual, self._native = key, actual, native
        self._seen = self._place = self.wrong_elements = 0
        self.ratio = self._allowed = 0.0

    def add(self, ratios: Tensor, allowed: Tensor | None = None) -> None:
        if (ratio := float(ratios.max())) > self.ratio:
            self.ratio, self._place = ratio, self._seen + (place := int(ratios.argmax()))
            self._allowed = 0.0 if allowed is None else float(allowed[place])
        self.wrong_elements += int((ratios > 1).sum()) if ratio > 1 else 0
        self._seen += len(ratios)

    def mismatch(self) -> Mismatch:
        index = tuple(map(int, np.unravel_index(self._place, self._actual.shape)))
        got, wanted = (
            (as_number(t[index]) if is_inexact(t.dtype) else t[index]).item() for t in (self._actual, self._native)
        )
        allowed = mismatch.describe_allowance(self._allowed)
        return mismatch.mismatch(self._label, list(index), got, wanted, allowed, self.wrong_elements, self._seen)


def _screen(screen: Screen, key: Key, actual: Tensor, native: Tensor) -> Tensor:
    return bounds.screen_ratios(actual, native, screen.relative.get(key, 0.0), screen.absolute).float()


def _screened(screen: Screen, key: Key, actual: Tensor, native: Tensor) -> Screened:
    differing = (parts for parts in in_pieces(actual, native) if not compare.are_identical(*parts))
    ratio = max((float(_screen(screen, key, *parts).max()) for parts in differing), default=0.0)
    return Screened(ratio=ratio, distance=compare.distance(actual, native) if ratio > 1 or screen.absolute else 0.0)


def _coarsely(key: Key, actual: Tensor, native: Tensor, rule: Rule) -> tuple[float, Wrong | None]:
    is_exact = not is_inexact(native.dtype)
    share, typical = (0.0, 0.0) if is_exact else (bounds.coarse_share(native.dtype, rule), bounds.typical_size(native))
    found, gross, unwritten = _Worst(key, actual, native), 0, False
    for parts in in_pieces(actual, native):
        ours, theirs = map(compare.as_working, parts)
        error, size = compare.gap(ours, theirs), theirs.abs().nan_to_num(0.0, 0.0)
        allowed = share * (size + typical) + rule.rtol * size + rule.atol
        ratios = compare.other_bits(*parts) * 2.0 if is_exact else (error / allowed).nan_to_num(0.0, math.inf)
        found.add(ratios, allowed)
        gross += int((error > (GROSS_TIMES * allowed).maximum(GROSS_SHARE * (size + typical))).sum())
        unwritten |= bool((ours.isnan() & theirs.isfinite()).any())
    is_wrong = unwritten or (not is_exact and gross > GROSS_ELEMENTS * native.numel())
    return found.ratio, Wrong(how="value", key=key, mismatch=found.mismatch()) if is_wrong else None
