"""FlashInfer-Bench and SOL-ExecBench: a definition with named axes, and workloads that give them values."""

import ast
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import safetensors
import torch
from torch import Tensor

from kernelgate.aten import nesting
from kernelgate.aten.nesting import parameter_names
from kernelgate.formats import reference as own
from kernelgate.formats.loading import user_code
from kernelgate.formats.peers import documents, draws, sparse_index
from kernelgate.formats.peers.documents import DEFINITION_FILE, Definition, InputOrigin, TensorType, Tolerance
from kernelgate.formats.peers.entries import returning, signature_of
from kernelgate.formats.peers.listing import Listing, Point, Reading, structured
from kernelgate.formats.peers.probing import Prober
from kernelgate.formats.reference import Reference
from kernelgate.model.codes import Reason
from kernelgate.model.report import Peer
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.handles import DTYPES
from kernelgate.protocol.spec import Calling

_WORKLOAD = "workload"  # in a point, its line's number
_MAX_EXPONENT = 64
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Pow: lambda base, exponent: base ** min(exponent, _MAX_EXPONENT),
}


class _Problem:
    def __init__(self, reading: Reading) -> None:
        found = documents.read_json((reading.root / DEFINITION_FILE).read_bytes(), DEFINITION_FILE)
        self.definition = definition = documents.checked(Definition, found, DEFINITION_FILE)
        self.workloads = documents.read_workloads((reading.root / documents.WORKLOAD_FILE).read_bytes())
        self.is_flashinfer = self.workloads[0].is_flashinfer
        self.share_of_elements = 0.95 if definition.op_type == "moe" else 1.0  # in FlashInfer-Bench's rule
        self.is_indexer = self.is_flashinfer and definition.name.startswith(sparse_index.PREFIX)
        for name, kind in (definition.inputs | definition.outputs).items():
            own.require(kind.dtype in DTYPES, f"{name} has the dtype {kind.dtype}, which kernelgate cannot compare")
        maker = definition.custom_inputs_entrypoint
        names = reading.import_problem(needs=["run", maker] if maker else ["run"])
        self._root, self._maker, self.run = reading.root, names.get(maker or ""), names["run"]
        self.paths = dict(zip(definition.inputs, parameter_names(self.run, len(definition.inputs), False), strict=True))
        self.fixed: set[str] = set()

    def points(self) -> list[Point]:
        axes, points = self.definition.axes, []
        for number, workload in enumerate(self.workloads, 1):
            point = {name: workload.axes.get(name, axis.value) for name, axis in axes.items() if axis.type != "expr"}
            for name in (name for name, size in point.items() if size is None):
                raise FaultError(Reason.BAD_SETTING, f"workload {number} gives no value for the axis {name}")
            points.append(point | {_WORKLOAD: str(number)})  # as text, so that it is not taken for a size
        return points

    def workload(self, point: Point) -> documents.Workload:
        return self.workloads[int(point[_WORKLOAD]) - 1]

    def axes(self, point: Point) -> dict[str, int]:
        sizes = {name: size for name, size in point.items() if name != _WORKLOAD}

        def value(node: ast.AST, within: tuple[str, ...]) -> Any:
            match node:
                case ast.Constant(int() | float() as number):
                    return number
                case ast.Name(name) if name in self.definition.axes and name not in within:
                    return size_of(name, within)
                case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                    return _OPERATORS[type(op)](value(left, within), value(right, within))
                case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                    return _OPERATORS[type(op)](value(operand, within))
            raise ValueError(f"the axis {within[-1]} is not arithmetic on other axes: {ast.unparse(node)}")

        def size_of(name: str, within: tuple[str, ...]) -> int:
            if name not in sizes:
                tree = ast.parse(self.definition.axes[name].expression or "", mode="eval")
                sizes[name] = int(value(tree.body, (*within, name)))
            return int(sizes[name])

        return {name: size_of(name, ()) for name in self.definition.axes}

    def make_inputs(self, point: Point) -> list[Any]:
        axes, origins = self.axes(point), self.workload(point).inputs
        scalars = {name: origin.value for name, origin in origins.items() if origin.type == "scalar"}
        custom = self._maker(axes | scalars, torch.get_default_device()) if self._maker else {}
        inputs = []
        for name, kind in self.definition.inputs.items():
            origin = origins.get(name, InputOrigin(type="random"))
            if origin.type == "custom" and name not in custom:
                raise ValueError(f"{name} is a custom input, and no custom_inputs_entrypoint makes it")
            given = {"scalar": scalars, "custom": custom}.get(origin.type)
            inputs.append(self._tensor(name, kind, origin, _shape(kind, axes)) if given is None else given[name])
        return inputs

    def _tensor(self, name: str, kind: TensorType, origin: InputOrigin, shape: list[int]) -> Any:
        dtype = getattr(torch, kind.dtype)
        if origin.type == "safetensors":
            with safetensors.safe_open(self._root / origin.path, "pt") as file:
                if (stored := file.get_slice(origin.tensor_key).get_shape()) != shape:
                    raise ValueError(f"{name} in {origin.path} has the shape {stored}, not {shape}")
                is_probe = torch.get_default_device().type == "meta"
                tensor, is_fixed = torch.zeros(shape) if is_probe else file.get_tensor(origin.tensor_key), True
        elif self.definition.op_type == "sampling" and name == "probs":
            tensor, is_fixed = draws.probabilities(shape).to(dtype), True
        elif self.is_indexer and name == sparse_index.KEYS:
            tensor, is_fixed = sparse_index.packed_keys(shape), True
        elif self.is_flashinfer or kind.shape is None:
            tensor, is_fixed = draws.by_dtype(shape, dtype), False
        else:
            tensor, is_fixed = draws.by_name(name, kind.description or "", shape, dtype)
        self.fixed |= {self.paths[name]} if is_fixed else set()
        return tensor.item() if kind.shape is None else tensor

    def _require_room_for_indices(self, point: Point) -> None:
        """A stored integer may be an index along any axis that it fits, such as a page's number."""
        workload = self.workload(point)
        for name, origin in workload.inputs.items():
            if origin.type == "safetensors" and self.definition.inputs[name].dtype in ("int32", "int64"):
                with safetensors.safe_open(self._root / origin.path, "np") as file:
                    largest = file.get_tensor(origin.tensor_key).max(initial=0)
                for axis in (axis for axis, size in workload.axes.items() if point.get(axis, size) <= largest < size):
                    raise ValueError(f"{name} holds {largest}, which may be an index along {axis}")

    def probing(self, prober: Prober, point: Point) -> None:
        self._require_room_for_indices(point)
        inputs = self.make_inputs(point)
        prober.note_inputs(dict(zip(self.paths.values(), inputs, strict=True)))
        prober.compute(self.run, *inputs)

    def destinations(self, point: Point) -> tuple[str, list[list[int]]]:
        axes, inputs = self.axes(point), self.definition.inputs.values()
        given = signature_of([_shape(kind, axes) for kind in inputs if kind.shape is not None])
        return given, [_shape(kind, axes) for kind in self.definition.outputs.values()]

    def complaint(self, point: Point, inputs: Any, expected: Any, actual: Any) -> str | None:
        theirs = Tolerance(required_matched_ratio=self.share_of_elements, takes_the_larger=True)
        tolerance = theirs if self.is_flashinfer else self.workload(point).tolerance
        if self.is_indexer:
            try:
                expected, actual = (sparse_index.sorted_scores(inputs, side) for side in (expected, actual))
            except AssertionError as error:
                return str(error)
            tolerance = theirs.model_copy(update={"allow_negative_inf": True})
        pairs = zip(self.definition.outputs, *(nesting.leaves(side, "") for side in (expected, actual)), strict=False)
        faults = [(name, _fault(due, given, tolerance)) for name, (_, due), (_, given) in pairs]
        return next((f"{name}{', by its scores,' * self.is_indexer} {fault}" for name, fault in faults if fault), None)

    def check(self, inputs: Any, outputs: Any) -> None:
        """For the indexer, whose answer is not unique."""
        (expected,) = (leaf for _, leaf in nesting.leaves(self.run(*inputs), ""))
        complaint = self.complaint({}, inputs, expected, outputs)
        assert complaint is None, complaint


def _shape(kind: TensorType, axes: dict[str, int]) -> list[int]:
    for name in kind.shape or []:
        if name not in axes and not str(name).isdecimal():
            raise ValueError(f"a shape names the axis {name}, which the definition lacks")
    return [axes[name] if isinstance(name, str) and name in axes else int(name) for name in kind.shape or []]


def _fault(due: Tensor, given: Tensor, tolerance: Tolerance) -> str | None:
    if (due.shape, due.dtype) != (given.shape, given.dtype):
        return "has another shape or dtype"
    due, given = due.float(), given.float()
    compared = ~(due.isneginf() & given.isneginf() & tolerance.allow_negative_inf)
    due, given = due[compared], given[compared]
    if not (due.isfinite().all() and given.isfinite().all()):
        return "is not finite"
    if due.any() and not given.any():
        return "is all zeros"
    error = (given - due).abs()
    if tolerance.max_error_cap is not None and (error > tolerance.max_error_cap).any():
        return f"differs by up to {float(error.max()):.3g}"
    relative = tolerance.max_rtol * due.abs()
    allowed = relative.clamp(min=tolerance.max_atol) if tolerance.takes_the_larger else relative + tolerance.max_atol
    wrong = int((error > allowed).sum())
    is_enough = wrong <= (1 - tolerance.required_matched_ratio) * error.numel()
    return None if is_enough else f"is beyond the tolerance in {wrong} of {error.numel()} elements"


def read(reading: Reading) -> Reference:
    problem = _Problem(reading)
    definition, points = problem.definition, problem.points()
    reading.require_known(name for name in points[0] if name != _WORKLOAD)
    name = "FlashInfer-Bench" if problem.is_flashinfer else "SOL-ExecBench"
    share = f" in {problem.share_of_elements:.0%} of the elements" * (problem.share_of_elements < 1)
    peer = Peer(format=name, rule=f"within 0.01{share}" if problem.is_flashinfer else "the workloads' tolerances")
    listing = Listing(reading, peer, problem.probing, points, points)
    variable = [name for name, axis in definition.axes.items() if axis.type == "var"]
    listing.resize(preferred=variable)
    custom = {name for workload in problem.workloads for name, made in workload.inputs.items() if made.type == "custom"}
    origins = {path: origin for path, origin in listing.origins().items() if path in map(problem.paths.get, custom)}
    with user_code(reading.root, "reading its shapes"):
        destinations = dict(map(problem.destinations, listing.points))
    outputs = {name: kind.dtype for name, kind in definition.outputs.items()}
    as_ours: dict[str, Any] = {
        "reference": returning(problem.run, outputs, cast=True),
        "make_inputs": problem.make_inputs,
        "FIXED_VALUES": sorted({*problem.fixed, *structured(origins)}),
    }
    as_ours |= {"check": problem.check} if problem.is_indexer else {}
    keys = [name for name in definition.axes if name in variable or name in peer.sizes]
    if max(Counter(repr([point[key] for key in keys]) for point in listing.points).values()) > 1:
        keys.append(_WORKLOAD)
    calling = Calling(format=name, inputs=len(definition.inputs), outputs=outputs, destinations=destinations)
    if problem.is_flashinfer and definition.name.startswith("dsa_sparse_attention") and list(outputs)[1:] == ["lse"]:
        calling.optional = ["output[1]"]
    return listing.build(as_ours, calling, problem.complaint, lambda point: {key: point[key] for key in keys})
