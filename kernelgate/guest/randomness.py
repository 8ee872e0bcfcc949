"""The reference's part in judging random results: finding its draws, reading masks, and comparing distributions."""

import functools
import hashlib

import torch
from torch import Tensor

from kernelgate.aten.draws import UNKNOWN, Draws
from kernelgate.aten.tape import plain_formulas
from kernelgate.cases import sizes
from kernelgate.devices.tensors import to_array
from kernelgate.guest import inputs
from kernelgate.guest.invocation import repeated
from kernelgate.guest.reference import ReferenceGuest
from kernelgate.model.codes import Reason
from kernelgate.model.report import Case
from kernelgate.numeric import distributions
from kernelgate.numeric.masks import MaskReader
from kernelgate.numeric.simulation import Results
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call, Style
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.replies import Outcome

_UNREADABLE = "the mask cannot be read off the results"


class RandomGuest(ReferenceGuest):
    _masks: tuple[int, list[Tensor]] | None = None  # the last that were read

    def read_masks(self, request: requests.ReadMasks) -> int:
        with self._reference_code(request.case):
            masks = self._reader(request).read({key: self._device.load(v) for key, v in request.actual.items()})
        digest = hashlib.sha256(b"".join(to_array(mask).tobytes() for mask in masks)).hexdigest()
        self._masks = int(digest[:15], 16), masks
        return self._masks[0]

    def compare_draws(self, request: requests.CompareDraws) -> tuple[str | None, int]:
        call = self._prepared(request.case, request.style).call
        ours = {key: self._device.load(values) for key, values in request.samples.items()}
        count = len(ours[call.random[0]])
        with self._reference_code(request.case):
            reader = self._reader(request) if call.draws else None
            inputs.seed_everything(request.seed)
            own = repeated(self._reference.target, call.without_draws(), 2 * count, request.seconds)
            both, found = (_outcomes(side, reader) for side in (own, ours))
        count = len(both) // 2
        theirs, model, found = both[:count], both[count : 2 * count], found[:count]
        subject = "in its masks" if reader else f"in {', '.join(map(str, call.random))}"
        row = (*(1,), *(call.operands[call.draws[0]].shape if reader else ours[call.random[0]].shape[1:]))[-1]
        why = distributions.difference(theirs, found, model, row) if count > 1 else None
        return why and f"{subject}, {why}", count

    def _complete(self, call: Call, case: Case, style: Style) -> Outcome | None:
        native = super()._complete(call, case, style)
        if not self._has_drawn or (found := self._draws(call, case)) is None:
            return native
        draws, results = found
        call.random, laws = list(results), draws.laws
        if self._has_masks and draws.are_switches:
            is_read = self._masks is not None and self._masks[0] == style.masks
            _put_draws(call, self._masks[1] if self._masks and is_read else draws.drawn)
        elif UNKNOWN not in laws and any(tensor.is_floating_point() for tensor in results.values()):
            _put_draws(call, draws.drawn)
            call.laws = laws
        return None

    def _draws(self, call: Call, case: Case) -> tuple[Draws, Results] | None:
        """And the results that they reach. A reference that sets its own seed is not random."""
        ends = []
        for seed in (case.seed, case.seed + 1):
            invocation = self._invoke(call)
            inputs.seed_everything(seed)
            with plain_formulas(), Draws(self._device.random_state) as draws:
                results = invocation.results()[0]
            ends.append(self._device.random_state())
        reached = {key: tensor for key, tensor in results.items() if draws.reaches(tensor)}
        return (draws, reached) if reached and ends[0] != ends[1] else None

    @functools.cached_property
    def _has_masks(self) -> bool:
        """Decided once, at a point with room: at a tiny one, any result may seem to tell the mask."""
        fresh = self._domain.any_planner(0).fresh(self._domain.freedoms)
        for point in sorted((case.point for case in fresh), key=lambda p: -sizes.volume(self._reference.spec, p)):
            case = Case(point=point, seed=0)
            call = inputs.build_call(self._reference, case, Style(), is_large=self._domain.is_large(point))
            super()._complete(call, case, Style())
            if (found := self._draws(call, case)) is not None:
                if not found[0].are_switches:
                    return False
                _put_draws(call, found[0].drawn)
                return self._new_reader(call).is_reliable
        return False

    def _reader(self, request: requests.OfCase) -> MaskReader:
        reader = self._new_reader(self._prepared(request.case, request.style).call)
        if not reader.is_reliable:
            raise FaultError(Reason.UNUSABLE_CASE, _UNREADABLE)
        return reader

    def _new_reader(self, call: Call) -> MaskReader:
        def run(draws: list[Tensor]) -> Results:
            _put_draws(other := call.model_copy(), draws)
            return {key: tensor.detach() for key, tensor in self._invoke(other).results()[0].items()}

        return MaskReader(run, [self._device.load(call.operands[name].values) for name in call.draws])


def _put_draws(call: Call, draws: list[Tensor]) -> None:
    """As inputs, so that replays and slabs treat them as any other."""
    named = {f"random draw {at}": draw.contiguous() for at, draw in enumerate(draws)}
    laid_out = {name: (list(draw.stride()), 0) for name, draw in named.items()}
    call.operands, call.draws = call.operands | inputs.as_operands(named, laid_out), list(named)


def _outcomes(calls: Results, reader: MaskReader | None) -> Tensor:
    """What chance decided, in a row for each call."""
    if reader is None:
        return torch.cat([stack.double().reshape(len(stack), -1) for stack in calls.values()], 1)
    each = (dict(zip(calls, results, strict=True)) for results in zip(*calls.values(), strict=True))
    return torch.stack([torch.cat([mask.flatten() for mask in reader.read(results)]) for results in each])
