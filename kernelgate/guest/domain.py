"""A reference's points: which are valid, what they cost, whether this worker can afford them, and what may vary."""

import contextlib
import difflib
import functools
import json
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.aten import nesting
from kernelgate.aten.meter import Meter
from kernelgate.cases.listed import ListedPlanner
from kernelgate.cases.planner import ORDINARY_ELEMENTS, Freedoms, Planner
from kernelgate.formats.loading import user_code
from kernelgate.formats.reference import Reference
from kernelgate.guest import ceilings, footprint, inputs
from kernelgate.guest.footprint import Footprint
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.report import Point
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.machine import SIDE_SHARE
from kernelgate.protocol.replies import Plan, Workload
from kernelgate.render.text import describe_point

CALLS_PER_CASE = 8  # the time of a large case, in calls of the reference: its own, and replays in float64
_QUICK_OPERATIONS = 2**36  # fewer take no device long


class Domain:
    def __init__(self, reference: Reference, memory_bytes: int, seconds: float) -> None:
        self._reference, self.memory_bytes, self._seconds = reference, memory_bytes, seconds
        self._weights = {json.dumps(each.point): each.weight for each in reference.spec.listed}
        self._elements: dict[str, list[int]] = {}
        self._footprints: dict[str, Footprint] = {}
        self._meters: list[Meter] = []

    def planner(self, seed: int) -> Planner:
        return Planner(self._reference.spec, self.is_valid, self.elements, seed)

    def any_planner(self, seed: int) -> Planner | ListedPlanner:
        if not self._weights:
            return self.planner(seed)
        return ListedPlanner(self._reference.spec, self.is_large, seed, is_fast=devices.current().is_gpu)

    def plan(self, seed: int) -> Plan:
        listed = self._reference.spec.listed
        can_be_made = not (listed and self.lack(listed[0].point))
        plan = self.any_planner(seed).plan(self.freedoms if can_be_made else Freedoms([], [], False), self.lack)
        points = {json.dumps(case.point): case.point for case in (*plan.cases, *plan.large, *plan.benchmarks)}
        plan.in_slabs = [point for point in points.values() if self.is_large(point)]
        return plan

    def is_valid(self, point: Point) -> bool:
        if self._reference.valid is None:
            return True
        with user_code(self._reference.target.root, "`valid`"):
            return bool(self._reference.valid(**self._reference.arguments(point)))

    def is_large(self, point: Point) -> bool:
        return self._may_be_large(point) and self.footprint(point).is_large

    def lack(self, point: Point) -> str | None:
        """What this worker lacks for checking the point."""
        if not self._may_be_large(point):
            return None
        found = self.footprint(point)
        if found.is_large and found.needed_bytes > self.memory_bytes:
            return describe_need(found.needed_bytes)
        if found.operations > _QUICK_OPERATIONS:
            rate = ceilings.product_rate(found.dtype)
            if (seconds := CALLS_PER_CASE * found.operations / rate) > self._seconds:
                return f"checking it needs KERNELGATE_REFERENCE_TIMEOUT={seconds:.0f}, or a faster device"
        return None

    def footprint(self, point: Point) -> Footprint:
        if (key := json.dumps(point)) not in self._footprints:
            try:
                self._footprints[key] = footprint.measure(self._reference, point, self._meter())
            except Exception:
                weight = self._weights.get(key)
                self._footprints[key] = Footprint.guessed(self.elements(point) if weight is None else [weight])
        return self._footprints[key]

    def elements(self, point: Point) -> list[int]:
        """Of each input."""
        if (key := json.dumps(point)) not in self._elements:
            try:
                self._elements[key] = [leaf.numel() for leaf in self._made(point, lightly=True).tensors.values()]
            except FaultError as error:
                if error.fault.kind != FindingKind.OVER_LIMIT:
                    raise
                self._elements[key] = [self.memory_bytes // 4]  # at least what did not fit
        return self._elements[key]

    def count_work(self, point: Point) -> Workload | None:
        return footprint.count_work(self._reference, point, self._meter())

    def has_spoilt(self, reference: Reference) -> bool:
        """Whether it has kept tensors without values from being measured, as a cache of tables does."""
        meters, self._meters = self._meters, []
        return reference is self._reference and any(meter.is_remembered() for meter in meters)

    def _meter(self) -> Meter:
        self._meters.append(Meter())
        return self._meters[-1]

    def _may_be_large(self, point: Point) -> bool:
        """Measuring takes as long as checking a small case, so those are told apart without it."""
        if self._weights:
            return self._weights.get(json.dumps(point), 0) > ORDINARY_ELEMENTS
        spec = self._reference.spec
        return point in spec.benchmarks or self._reaches_large or not self._is_within_domain(point)

    def _is_within_domain(self, point: Point) -> bool:
        return all(point[axis.name] in axis.values for axis in self._reference.spec.axes)

    @functools.cached_property
    def _reaches_large(self) -> bool:
        return any(self.footprint(point).is_large for point in self.planner(0).corners(-1))

    def _made(self, point: Point, *, lightly: bool) -> inputs.Made:
        """`lightly` takes no memory, where `make_inputs` allows that."""
        if lightly:
            with contextlib.suppress(FaultError), torch.device("meta"), self._meter():
                return inputs.make_inputs(self._reference, point, 0)
        with _naming(point):
            return inputs.make_inputs(self._reference, point, 0)

    @functools.cached_property
    def freedoms(self) -> Freedoms:
        """Learnt at small points, enough of them to meet inputs that are sometimes None."""
        reference, listed = self._reference, self._reference.spec.listed
        smallest = listed[0].point if listed else self.planner(0).corners(0)[0]
        others = [smallest | {a.name: v} for a in reference.spec.axes if not a.is_size for v in a.values[:8]]
        made: dict[str, Any] = {}
        differentiable = reference.spec.is_module and not listed
        for point in filter(self.is_valid, [smallest] if listed else [smallest, *others]):
            leaves = self._made(point, lightly=self.is_large(point)).leaves
            made = leaves | {
                name: leaf for name, leaf in made.items() if isinstance(leaf, Tensor) or name not in leaves
            }
        given = {name: leaf for name, leaf in made.items() if isinstance(leaf, Tensor)}
        differentiable |= any(tensor.requires_grad for tensor in given.values())
        self._require_known_paths([*made, "upstream"])
        upstream = differentiable and "upstream" not in reference.contiguous
        return Freedoms(
            inputs.free_values(reference, given),
            inputs.free_layouts(reference, given),
            upstream,
            integers=bool(inputs.free_integers(reference, given)),
            numbers=bool(inputs.free_numbers(reference, made)),
        )

    def _require_known_paths(self, names: list[str]) -> None:
        reference = self._reference
        settings = {
            "FIXED_VALUES": reference.fixed_values,
            "CONTIGUOUS": reference.contiguous,
            "MAY_OVERWRITE": reference.may_overwrite,
        }
        for setting, paths in settings.items():
            for path in paths:
                # A list's length and a module's state may grow with the point, so only the first name is checked.
                head = path.partition("[")[0].partition(".")[0]
                if (head == "self" and reference.spec.is_module) or any(nesting.is_under(n, [head]) for n in names):
                    continue
                close = difflib.get_close_matches(path, names, 1)
                hint = f"did you mean {close[0]!r}?" if close else f"the inputs are {', '.join(names[:-1])}"
                raise FaultError(Reason.BAD_SETTING, f"{setting} names {path!r}, which is not an input; {hint}")


def describe_need(needed_bytes: int) -> str:
    needed_mb = needed_bytes // 2**20 + 1
    if devices.current().is_gpu:
        return f"checking it needs {needed_mb} MiB for each side, on a GPU of {needed_mb / SIDE_SHARE:.0f} MiB"
    return f"checking it needs KERNELGATE_MEMORY_MB={needed_mb}"


@contextlib.contextmanager
def _naming(point: Point) -> Iterator[None]:
    try:
        yield
    except FaultError as error:
        error.fault.message += f", at {describe_point(point)}"
        raise
