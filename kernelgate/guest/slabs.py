"""A large case in slabs: ranges of rows that the reference can be run on by themselves.

Which dimension can be cut is found by trying: a slab's results must be the same part of the full-size results. That is
only a first test. The comparer also holds the reference's full-size result to every expectation that it uses.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.aten.dtypes import is_inexact, torch_dtype
from kernelgate.aten.tape import Tape
from kernelgate.cases.layouts import lay_out
from kernelgate.devices.tensors import narrowed
from kernelgate.guest.footprint import Footprint
from kernelgate.guest.invocation import Invocation
from kernelgate.guest.modules import Instance
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.errors import is_out_of_memory
from kernelgate.model.regimes import AS_RANDOM, CONTIGUOUS
from kernelgate.model.report import Case, Rule
from kernelgate.numeric import compare
from kernelgate.numeric.least_noise import least_noise
from kernelgate.numeric.noise import MOST_RANDOM_TERMS, MOST_TERMS
from kernelgate.numeric.oracle import Oracle
from kernelgate.numeric.simulation import Simulation, Weighted, as_number
from kernelgate.protocol.calls import Call, Operand
from kernelgate.protocol.expectations import Cut, Expectation, Rows
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.keys import Key
from kernelgate.protocol.requests import ExpectPart, Tensors

MOST_CANDIDATES = 12
# Each run of a slab also pays for the inputs that go into it whole, so it should not be much smaller than they are.
WHOLE_INPUTS_PER_SLAB = 4
INTERMEDIATES_PER_SLAB = 16  # a deep model's slab holds this many full-size steps, at most
_LEAST_LIKENESS = 2.0**-14  # of a slab's result to the full one, as a share of the largest value
_LIKENESS_OF_SUMS, _OTHER_INTEGERS = 0.02, 0.01


@dataclass
class Slabs:
    call: Call
    native: Tensors
    footprint: Footprint
    memory_bytes: int
    case: Case
    invoke: Callable[[Call, Instance | None], Invocation]
    record: Callable[[Call, Instance | None, list[float]], Tape]

    def __post_init__(self) -> None:
        self._device = devices.current()
        self._most_terms = MOST_RANDOM_TERMS if self.case.values in AS_RANDOM else MOST_TERMS
        self._instance: Instance | None = None
        self._last: tuple[object, Oracle] | None = None

    def find_cut(self) -> Cut:
        """The one that leaves the least uncut."""
        best, most = Cut(), -1
        for rows, dims in _candidates(self.call.operands):
            with _if_it_can():
                cut = self._tried(Cut(rows=rows, per_slab=self._per_slab(rows, dims), inputs=dims))
                if (covered := sum(self.native[key].size for key in cut.results)) > most and (
                    cut.results or cut.summed
                ):
                    best, most = cut, covered
            if best.results and len(best.results) + len(best.summed) == len(self.native):
                break
        if best.results:
            with _if_it_can():
                best.least_noise = least_noise(
                    self.record(self._part(best, best.slabs[0]), self._instance, []), self._most_terms
                )
        return best

    def expect(self, request: ExpectPart, rule: Rule) -> Expectation | None:
        asked = request.model_dump(exclude={"runs"})
        if request.cut is None and self.footprint.whole_replay_bytes > self.memory_bytes:
            return None
        with _if_it_can(unless_skipped=request.cut is None):
            if self._last is None or self._last[0] != asked or self._last[1].runs > request.runs:
                self._last = None
                self._last = asked, self._oracle(request, rule)
            return self._last[1].expect(request.runs)
        self._last = None
        return None

    def _oracle(self, request: ExpectPart, rule: Rule) -> Oracle:
        cut, rows, keys = request.cut, request.rows, request.keys

        def simulation(part: Call) -> Simulation:
            return Simulation(
                functools.partial(self.record, part, self._instance), rule, self.case.seed, self._most_terms
            )

        if cut is None:
            whole = Weighted([(1.0, functools.partial(simulation, self.call))], keys, ())
            return Oracle(whole, {key: self._device.load(self.native[key]) for key in keys}, rule)
        parts = [rows] if rows else cut.slabs
        slabs = [(_share(cut, part), functools.partial(simulation, self._part(cut, part))) for part in parts]
        if rows is not None:
            found = self._run(self._part(cut, rows))
            native = {key: _scaled(found[key], slabs[0][0] if key in cut.averaged else 1) for key in keys}
            return Oracle(Weighted(slabs, keys, cut.averaged), native, rule)
        terms = max(self.call.operands[name].values.size // self.call.operands[name].shape[-1] for name in cut.inputs)
        summed = Weighted(slabs, keys, self._averaged(cut, keys), max(terms, cut.rows))
        dtypes = {key: torch_dtype(self.native[key].dtype) for key in keys}
        return Oracle(summed, {key: summed.truth[key].to(dtypes[key]) for key in keys}, rule)

    def _averaged(self, cut: Cut, keys: list[Key]) -> list[Key]:
        """Which are the means of their slabs' results. Raises unless all the others are the sums."""
        sums: dict[Key, Tensor] = {}
        means: dict[Key, Tensor] = {}
        for rows in cut.slabs:
            found = self._run(self._part(cut, rows))
            for key in keys:
                sums[key] = as_number(found[key]) + sums.get(key, 0)
                means[key] = as_number(found[key]) * _share(cut, rows) + means.get(key, 0)
        averaged = []
        for key in keys:
            native = as_number(self._device.load(self.native[key]))
            as_sum, as_mean = (compare.distance(total[key], native) for total in (sums, means))
            if min(as_sum, as_mean) > _LIKENESS_OF_SUMS:
                raise ValueError(f"{key} is not the sum of its slabs")
            averaged += [key] if as_mean < as_sum else []
        return averaged

    def _per_slab(self, rows: int, dims: dict[str, int]) -> int:
        cut = [self.call.operands[name].values.size for name in dims]
        whole = sum(elements for elements, _ in self.footprint.given) - sum(cut)
        whole -= sum(operand.values.size for operand in self.call.upstream.values())
        wanted = max(self._device.slab_elements, whole // WHOLE_INPUTS_PER_SLAB)
        full = max(*cut, *self.footprint.intermediates, sum(self.footprint.intermediates) // INTERMEDIATES_PER_SLAB)
        return min(max(rows * wanted // full, 2), rows // 2)

    def _tried(self, cut: Cut) -> Cut:
        """Filled in from the second slab, since code that counts rows is right by itself in the first."""
        rows = cut.slabs[1]
        if self.call.upstream:  # which is cut as its output is
            forward = self._run(self._part(cut, rows).model_copy(update={"upstream": {}}))
            dims = {key: self._dim(key, forward[key], cut, rows) for key in forward if key.path in self.call.upstream}
            cut.results = {key: dim for key, dim in dims.items() if dim is not None}
        found, results = self._run(self._part(cut, rows)), {}
        for key, values in self.native.items():
            if (dim := self._dim(key, found[key], cut, rows)) is None:
                cut.summed += [key] if found[key].shape == values.shape and found[key].is_floating_point() else []
                continue
            due = narrowed(self._device.open(values), cut.window(dim, values.shape, rows))
            if _are_alike(found[key], due):
                results[key] = dim
            elif is_inexact(due.dtype) and _are_alike(_scaled(found[key], _share(cut, rows)), due):
                results[key] = dim
                cut.averaged.append(key)
        if cut.results.keys() - results.keys():
            raise ValueError("the upstream gradient cannot be cut")
        return cut.model_copy(update={"results": results})

    def _dim(self, key: Key, found: Tensor, cut: Cut, rows: Rows) -> int | None:
        full = self.native[key].shape
        dims = [dim for dim, (ours, theirs) in enumerate(zip(found.shape, full, strict=True)) if ours != theirs]
        if len(dims) != 1 or full[dims[0]] % cut.rows:
            return None
        window = cut.window(dims[0], full, rows)
        return dims[0] if found.shape[dims[0]] == window.stop - window.start else None

    def _part(self, cut: Cut, rows: Rows) -> Call:
        def parts(operands: dict[str, Operand], dims: dict[str, int]) -> dict[str, Operand]:
            return operands | {name: _in_rows(operands[name], cut, dims[name], rows) for name in operands.keys() & dims}

        outputs = {key.path: dim for key, dim in cut.results.items() if key.role == "output"}
        update = {"operands": parts(self.call.operands, cut.inputs), "upstream": parts(self.call.upstream, outputs)}
        return self.call.model_copy(update=update)

    def _run(self, part: Call) -> dict[Key, Tensor]:
        """The module is built once, since its weights may be larger than a slab."""
        invocation = self.invoke(part, self._instance)
        self._instance = invocation.instance
        return {key: tensor.detach().clone() for key, tensor in invocation.results()[0].items()}


def require_finite(native: Tensors, *, are_masks_meant: bool) -> None:
    """Infinities under plain values are masks. A NaN gradient is an accident of autograd, and only NaN is 0/0."""
    for key, values in native.items():
        tensor, missing, has_nan = devices.current().open(values), 0, False
        for (piece,) in compare.in_pieces(tensor) if is_inexact(tensor.dtype) else ():
            if not math.isfinite(abs((piece := compare.as_working(piece)).sum())):
                missing, has_nan = missing + int((~piece.isfinite()).sum()), has_nan or bool(piece.isnan().any())
        if missing and (not are_masks_meant or missing == tensor.numel() or (has_nan and key.role == "gradient")):
            raise FaultError(Reason.UNUSABLE_CASE, "the reference is not finite")


def _candidates(operands: dict[str, Operand]) -> list[tuple[int, dict[str, int]]]:
    """Numbers of rows, each with the dimensions that have it. Batch dimensions come first."""
    shapes = {name: operand.shape for name, operand in operands.items() if operand.values.size}
    leads = sorted(shapes, key=lambda name: -operands[name].values.size)[:2]
    found: list[tuple[int, dict[str, int]]] = []
    for dim in range(max(map(len, shapes.values()), default=0)):
        for lead in (name for name in leads if dim < len(shapes[name]) and shapes[name][dim] > 1):
            rows, back = shapes[lead][dim], dim - len(shapes[lead])
            alike = {name: dim for name, shape in shapes.items() if shape[dim : dim + 1] == (rows,)}
            equal = {name: dim for name in alike if shapes[name] == shapes[lead]}
            aligned = {name: len(s) + back for name, s in shapes.items() if len(s) >= -back and s[back] == rows}
            anywhere = {name: shape.index(rows) for name, shape in shapes.items() if rows in shape} | {lead: dim}
            found += [(rows, dims) for dims in (alike, equal, aligned, {lead: dim}, anywhere)]
    return [candidate for at, candidate in enumerate(found) if candidate not in found[:at]][:MOST_CANDIDATES]


def _in_rows(operand: Operand, cut: Cut, dim: int, rows: Rows) -> Operand:
    part = operand.model_copy(update={"window": cut.window(dim, operand.shape, rows), "offset": 0, "shares": None})
    return part.model_copy(update={"strides": lay_out(part.shape, CONTIGUOUS)[0]})


def _share(cut: Cut, rows: Rows) -> float:
    return (rows.stop - rows.start) / cut.rows


def _scaled(tensor: Tensor, share: float) -> Tensor:
    return tensor if share == 1 else (as_number(tensor) * share).to(tensor.dtype)


def _are_alike(found: Tensor, due: Tensor) -> bool:
    """Libraries choose other algorithms for other sizes, so the bits may differ."""
    if not is_inexact(due.dtype):
        others = sum(int(compare.other_bits(*parts).sum()) for parts in compare.in_pieces(found, due))
        return others <= _OTHER_INTEGERS * due.numel()
    uses_tf32 = devices.current().is_gpu and torch.backends.cudnn.allow_tf32
    likeness = max(_LEAST_LIKENESS, 4 * torch.finfo(due.dtype).eps, 2.0**-8 if uses_tf32 else 0)
    return compare.distance(found, due) <= likeness


@contextlib.contextmanager
def _if_it_can(*, unless_skipped: bool = False) -> Iterator[None]:
    """A reference may refuse other sizes in any way, and a slab may still be too large."""
    try:
        yield
    except FaultError as error:
        is_passing = error.fault.kind in (FindingKind.RAISED, FindingKind.BAD_OUTPUT, FindingKind.OVER_LIMIT)
        if not (is_passing or (error.fault.kind == Reason.UNUSABLE_CASE and not unless_skipped)):
            raise
    except Exception as error:
        if unless_skipped and not is_out_of_memory(error):
            raise
