"""The reference's part in uses: choosing the calls, and writing a failing sequence as a script."""

import itertools
import random
from typing import get_args

import torch

from kernelgate.cases.planner import ORDINARY_ELEMENTS
from kernelgate.formats.reference import Reference
from kernelgate.guest import inputs
from kernelgate.guest.reference import ReferenceGuest
from kernelgate.model.report import Case, OptionalUse, Point
from kernelgate.protocol import requests
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.replies import UsePlan
from kernelgate.uses import USES, Facts, script

MOST_RESIZED = 3
SEQUENCE_CALLS = 5  # or a few more, to finish a phrase


class SequenceGuest(ReferenceGuest):
    def plan_uses(self, request: requests.PlanUses) -> UsePlan:
        reference, style, rng = self._reference, request.style, random.Random(f"uses {request.case.seed}")
        module_seed = 1 + rng.getrandbits(31) if reference.spec.is_module else None
        base, *alike = (case.but(module_seed=module_seed, turn=0) for case in (request.case, *request.alike))
        call = self._prepared(base, style).call
        given = {name: self._device.open(operand.values) for name, operand in call.operands.items()}
        integers = inputs.free_integers(reference, given, (torch.bool, torch.int32, torch.int64))
        layouts, upstream = inputs.free_layouts(reference, given), "upstream" not in reference.contiguous
        facts = Facts(call, given, integers, layouts, upstream, self._other_sizes(base.point), alike, rng)
        suited = [
            use
            for use in USES.values()
            if (use.suits_steps or not style.step) and (use.suits_peers or not reference.spec.peer)
        ]
        phrases = {use.name: list(use.phrases(base, facts)) for use in suited}
        optional = {name: [case for each in phrases.pop(name, []) for case in each] for name in get_args(OptionalUse)}
        if call.is_large:  # each call there takes as long as all the small ones
            return UsePlan(sequences=phrases["trained"], optional=optional)
        mixed = [phrase for each in phrases.values() for phrase in each]
        rng.shuffle(mixed)
        plan = UsePlan(sequences=[[]], optional=optional)
        for phrase in mixed:
            plan.sequences += [[]] if len(plan.sequences[-1]) >= SEQUENCE_CALLS else []
            plan.sequences[-1] += phrase
        if "inference_mode" in phrases and call.upstream:
            plan.opening = [USES["inference_mode"].of(base), base]
        return plan

    def write_script(self, request: requests.WriteScript) -> str:
        sequence = request.case.sequence
        calls = [self._scripted(Case.within(sequence, at), request) for at in range(len(sequence))]
        return script.write(calls, request, self._device.name)

    def _scripted(self, case: Case, request: requests.WriteScript) -> script.Scripted:
        reference = self._reference
        call = self.prepare(requests.Prepare(case=case.alone(), style=request.style))
        made = inputs.make_inputs(reference, case.point, case.seed)
        arguments = reference.arguments(case.point)
        point = ", ".join(f"{name}={_literal(name, value, reference)}" for name, value in arguments.items())
        given = {name: self._device.open(operand.values).cpu() for name, operand in call.operands.items()}
        unpacking = ("**" if call.module.arguments[1]["dict"] else "*") if call.module else None
        plain = {name: tensor.detach() for name, tensor in made.tensors.items()}
        return script.Scripted(case, call, point, made.places, plain, given, unpacking)

    def _other_sizes(self, point: Point) -> list[list[Point]]:
        spec, found = self._reference.spec, []
        for axis in (axis for axis in spec.axes if spec.is_module and not spec.listed and axis.is_size):
            size = spec.sizes(point)[axis.name]
            sizes = (axis.values[0], axis.at_most(size // 2), axis.values[-1], axis.at_most(2 * size))
            least, half, *greater = (point | {axis.name: each} for each in sizes)
            fitting = (each for each in greater if self._is_ordinary(each) and self._takes(each, point))
            others = [least, *itertools.islice(fitting, 1), half]
            found.append([each for each in others if each != point and self._takes(each, point)])
        return [ends for ends in found if ends][:MOST_RESIZED]

    def _is_ordinary(self, point: Point) -> bool:
        return sum(self._domain.elements(point)) <= ORDINARY_ELEMENTS and not self._domain.is_large(point)

    def _takes(self, point: Point, other: Point) -> bool:
        """Whether the module that was built for `other` is also the one for the point."""

        def arguments(point: Point) -> object:
            inputs.seed_everything(0)
            made = inputs.make_module_args(self._reference, point)
            return made.arguments, {name: tensor.shape for name, tensor in made.tensors.items()}

        try:
            return self._domain.is_valid(point) and arguments(point) == arguments(other)
        except FaultError:
            return False


def _literal(name: str, value: object, reference: Reference) -> str:
    if value is None or isinstance(value, bool | int | float | str | torch.dtype):
        return repr(value)
    labels = next(axis.labels for axis in reference.spec.axes if axis.name == name)
    values = [reference.arguments({name: label})[name] for label in labels]
    return f'problem["DOMAIN"][{name!r}][{next(at for at, each in enumerate(values) if each is value)}]'
