"""A case in float64: once exactly, for the truth, and again with each run's noise."""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence

import torch
from torch import Tensor

from kernelgate.aten.dtypes import PACKED, is_inexact
from kernelgate.aten.operations import Kind
from kernelgate.aten.tape import Tape
from kernelgate.model.codes import Reason
from kernelgate.model.errors import is_out_of_memory
from kernelgate.model.report import Rule
from kernelgate.numeric.noise import MOST_TERMS, Noise
from kernelgate.numeric.replay import Nudge, Replay, widen
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.keys import Key

Results = dict[Key, Tensor]


def as_number(tensor: Tensor) -> Tensor:
    if tensor.dtype == PACKED:  # its byte, with -0 in either half made 0
        halves = [(tensor.view(torch.uint8) >> shift) & 15 for shift in (0, 4)]
        low, high = (half.masked_fill(half == 8, 0).double() for half in halves)
        return low + 16 * high
    return widen(tensor.detach()) if is_inexact(tensor.dtype) else tensor.double()


class Simulation:
    """`record` takes the floats that stand in for those which the reference reads into Python."""

    def __init__(
        self, record: Callable[[list[float]], Tape], rule: Rule, seed: int, most_terms: int = MOST_TERMS
    ) -> None:
        self._record, self._rule, self._seed, self._most_terms = record, rule, seed, most_terms
        self.tape = record([])
        self._reads_scalars = any(operation.kind is Kind.SCALAR for operation in self.tape.operations)
        self.truth = {key: as_number(tensor) for key, tensor in self._run(lambda: None).items()}

    def noise(self, run: int, gain: float) -> Noise:
        return Noise(self.tape.input_dtypes, self._rule, self._seed * 64 + run, gain, self._most_terms)

    def results(self, run: int, gain: float = 1.0, nudge: Nudge | None = None) -> Results:
        try:
            results = self._run(functools.partial(self.noise, run, gain) if gain else lambda: None, nudge)
        except (RuntimeError, IndexError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            results = {}
        if any(key not in results or results[key].shape != truth.shape for key, truth in self.truth.items()):
            raise FaultError(Reason.UNUSABLE_CASE, "rounding changes the shapes of the reference's tensors")
        return results

    def _run(self, noise: Callable[[], Noise | None], nudge: Nudge | None = None) -> Results:
        replay = Replay(self.tape, noise(), nudge)
        results = replay.run()
        if self._reads_scalars:  # Python has computed with the recorded ones, so record again with these
            results = Replay(self._record(replay.scalars), noise(), nudge).run()
        return results


class Weighted:
    """Some results of slabs, added up. Those in `averaged` count by their slab's share of all rows.

    Each slab comes as that share and a way to simulate it. All but the first are made anew for each run, since
    together they are what does not fit. They draw the same noise, so that their errors add up as one sum's do.
    """

    def __init__(
        self,
        slabs: Sequence[tuple[float, Callable[[], Simulation]]],
        keys: Collection[Key],
        averaged: Collection[Key],
        terms: int = 0,
    ) -> None:
        self._slabs, self._labels, self._averaged, self._terms = slabs, keys, averaged, terms
        self._first = slabs[0][1]()
        self.tape = self._first.tape
        self.truth = self._total(lambda simulation: simulation.truth)

    def results(self, run: int, gain: float = 1.0, nudge: Nudge | None = None) -> Results:
        totals = self._total(lambda simulation: simulation.results(run, gain, nudge))
        if not (self._terms and gain):
            return totals
        noise = self._first.noise(-1 - run, gain)
        growth = math.sqrt(min(self._terms, noise.most_terms))
        dtypes = {key: value.dtype for key, value in self.tape.results.items()}
        return {key: noise.scaled(total, growth * noise.unit(dtypes[key])) for key, total in totals.items()}

    def _total(self, results_of: Callable[[Simulation], Results]) -> Results:
        totals: Results = {}
        for share, simulation in self._simulations():
            results = results_of(simulation)
            for key in self._labels:
                term = as_number(results[key]) * share if key in self._averaged else as_number(results[key])
                totals[key] = torch.add(totals[key], term) if key in totals else term
        return totals

    def _simulations(self) -> Iterator[tuple[float, Simulation]]:
        yield self._slabs[0][0], self._first
        yield from ((share, simulate()) for share, simulate in self._slabs[1:])
