"""Running printed code beside the reference on real tensors, to see where its bits are right."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from kernelgate import devices
from kernelgate.aten.dtypes import is_inexact
from kernelgate.formats.reference import Reference
from kernelgate.formats.submission import STEP, Target
from kernelgate.guest.inputs import seed_everything
from kernelgate.guest.invocation import Invocation
from kernelgate.guest.scaffold import reads
from kernelgate.guest.scaffold.samples import Sample
from kernelgate.model.report import Case
from kernelgate.numeric.compare import bits_differ
from kernelgate.protocol.calls import Call, Style
from kernelgate.protocol.keys import Key

KEPT_ELEMENTS = 2**15  # larger probes are made again when they are needed

Results = tuple[dict[Key, torch.Tensor], dict[Key, str]]


@dataclass(eq=False)
class Probe:
    case: Case
    sample: Sample
    strides: dict[str, list[int]]  # by path
    all_set: dict[str, bool]  # of each tensor of zeros and ones

    @functools.cached_property
    def layout_facts(self) -> list[str]:
        """What is unusual about its layouts, as conditions on the arguments."""
        facts = []
        for path, strides in self.strides.items():
            shape = self.sample.leaves[path].shape
            if not torch.empty_strided(shape, strides, device="meta").is_contiguous():
                facts.append(f"not {path}.is_contiguous()")
            if strides and strides[-1] != 1:
                facts.append(f"{path}.stride(-1) != 1")
        return facts

    @functools.cached_property
    def facts(self) -> list[str]:
        shapes = {path: tensor.shape for path, tensor in self.sample.tensors.items()}
        ones = [f"{path}.shape[{at}] == 1" for path, shape in shapes.items() for at, n in enumerate(shape) if n == 1]
        masks = [f"{'' if is_set else 'not '}{path}.all()" for path, is_set in self.all_set.items()]
        return self.layout_facts + ones + masks


def define(code: str) -> dict[str, Any]:
    names: dict[str, Any] = {"__name__": __name__}
    exec(compile(code, "<scaffold>", "exec"), names)
    return names


class Bench:
    def __init__(self, reference: Reference, step: bool, prepare: Callable[[Case, Style], Call]) -> None:
        self._reference, self._step, self._prepare = reference, step, prepare
        self._kept: dict[Probe, tuple[Call, Results]] = {}

    def probe(self, case: Case, sample: Sample) -> Probe | None:
        """None where the reference itself refuses the case, as it may a layout."""
        with contextlib.suppress(Exception):
            call, due = self._expect(case)
            operands = {sample.paths[name]: one for name, one in call.operands.items() if name not in call.draws}
            given = {path: devices.current().open(one.values) for path, one in operands.items()}
            masks = {path: one for path, one in given.items() if not is_inexact(one.dtype) and (one * one == one).all()}
            strides = {path: one.strides for path, one in operands.items()}
            probe = Probe(case, sample, strides, {path: bool(mask.all()) for path, mask in masks.items()})
            sizes = [*(values.size for values in call.tensors().values()), *map(torch.numel, due[0].values())]
            if sum(sizes) <= KEPT_ELEMENTS:
                self._kept[probe] = call, due
            return probe
        return None

    def answers(self, probe: Probe) -> list[reads.Answer]:
        call = self._call(probe.case)
        return reads.answers(lambda: Invocation(self._reference.target, call, guarded=False).forward)

    def target(self, code: str) -> Target:
        name = STEP if self._step and not self._reference.spec.is_module else "kernel"
        return Target(define(code)[name], name, self._reference.target.root, self._step)

    def fault(self, target: Target, probe: Probe) -> str | None:
        """What keeps the code from giving the reference's bits."""
        call, due = self._kept.get(probe) or self._expect(probe.case)
        try:
            given = self._run(target, call)
        except Exception as error:
            return f"it raises {type(error).__name__}: {error}"
        return next(_differences(given, due), None)

    def _expect(self, case: Case) -> tuple[Call, Results]:
        call = self._call(case)
        return call, self._run(self._reference.target, call)

    def _call(self, case: Case) -> Call:
        return self._prepare(case, Style(step=self._step))

    def _run(self, target: Target, call: Call) -> Results:
        invocation = Invocation(target, call, guarded=True)
        seed_everything(0)  # for the draws that are not shared
        measured, constants = invocation.results()
        return {key: tensor.detach().clone() for key, tensor in measured.items()}, constants


def _differences(given: Results, due: Results) -> Iterator[str]:
    for key, expected in due[0].items():
        actual = given[0].get(key)
        if actual is None or (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            yield f"{key} has another shape or dtype"
        elif bits_differ(actual, expected):
            yield f"{key} differs"
    yield from (f"{key} differs" for key, constant in due[1].items() if given[1].get(key) != constant)
