"""KernelBench: a `Model`, its `get_inputs` and `get_init_inputs`, and sizes as globals."""

import ast
import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.aten import nesting
from kernelgate.aten.nesting import parameter_names
from kernelgate.devices.tensors import pieces
from kernelgate.formats import reference as own
from kernelgate.formats.loading import user_code
from kernelgate.formats.peers import reduction
from kernelgate.formats.peers.listing import Listing, Point, Reading, kept_weight, reduced_weight, structured, try_probe
from kernelgate.formats.peers.probing import Probe, Prober
from kernelgate.formats.reference import Reference
from kernelgate.formats.sizing import assigned_names
from kernelgate.formats.source import REFERENCE_FILE
from kernelgate.formats.submission import is_module_class
from kernelgate.model.report import Peer
from kernelgate.protocol.calls import Mode
from kernelgate.protocol.spec import Calling, LongPoint

TOLERANCE = 1e-4
_NOTES: dict[Mode, str] = {
    "eval": "dropout is off: both modules are in eval mode",
    "without dropout": "dropout is off: the dropout layers of both modules are in eval mode",
}
_BATCH_NOTE = "batch norm uses the batch's statistics, as in KernelBench; its running statistics are not compared"


class _Problem:
    """The file, which can be run again with other sizes."""

    def __init__(self, reading: Reading, tree: ast.Module) -> None:
        self._reading = reading
        assigned = {name: statement for statement in tree.body for name in assigned_names(statement)}
        with user_code(reading.root, "importing it"):
            self._code = reading.importer.compile(reading.root / REFERENCE_FILE, assigned)
            names = self.run({})
        self.original = {name: names[name] for name in assigned if name in names}
        # A size that is computed from others follows them.
        self.sizes: reduction.Sizes = {
            name: value
            for name, value in self.original.items()
            if reduction.is_size(name, value) and not _reads_a_name(assigned[name])
        }
        self.has_batch_norm = self.has_dropout_layer = False

    def run(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return vars(self._reading.importer.run(self._code, "reference", lambda name, value: values.get(name, value)))

    def probing(self, prober: Prober, point: Point) -> None:
        names = self.run(self._reading.values | point)
        inputs = list(names["get_inputs"]())
        prober.note_inputs(dict(zip(parameter_names(names["Model"].forward, len(inputs), True), inputs, strict=True)))
        model = names["Model"](*_init_inputs(names))
        prober.probe.state = [tuple(tensor.shape) for tensor in model.state_dict().values()]
        for layer in model.modules():
            self.has_batch_norm |= isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)
            rate = layer.p if isinstance(layer, torch.nn.modules.dropout._DropoutNd) else getattr(layer, "dropout", 0)
            self.has_dropout_layer |= isinstance(rate, float) and rate > 0
        prober.compute(model, *inputs)


def _reads_a_name(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) for node in ast.walk(statement))


def _init_inputs(names: Mapping[str, Any]) -> list[Any]:
    return list(names["get_init_inputs"]() or []) if "get_init_inputs" in names else []


def read(reading: Reading, tree: ast.Module) -> Reference:
    problem = _Problem(reading, tree)
    sizes = {name: reading.values.get(name, size) for name, size in problem.sizes.items()}
    sizes = {name: value for name, value in sizes.items() if reduction.is_size(name, value)}
    first = try_probe(problem.probing, sizes)
    point = _reduced(problem, sizes, first, reading) if reading.reduce else sizes
    peer = Peer(format="KernelBench", rule=f"allclose at {TOLERANCE:g}", reduced=point != sizes)
    listing = Listing(reading, peer, problem.probing, [point], [point])
    listing.note_sizes(problem.original, reading.values | point)
    origins, shaping = listing.origins(), _shaping(problem, point)

    mode: Mode = "train"
    if problem.has_dropout_layer or (first is not None and first.has_dropout):
        mode = "without dropout" if problem.has_batch_norm else "eval"
        listing.notes.append(_NOTES[mode])
    listing.notes += [_BATCH_NOTE] if problem.has_batch_norm else []

    with user_code(reading.root, "importing it"):
        names = problem.run(reading.values | point)
    own.require(is_module_class(names["Model"]), "`Model` must be an nn.Module class")
    as_ours = {
        "reference": names["Model"],
        "make_inputs": lambda _: [_detached(value) for value in names["get_inputs"]()],
        "make_module_args": lambda **_: _init_inputs(names),
        "FIXED_VALUES": structured(origins),
        "MAY_OVERWRITE": ["self"],
    }
    modules = {REFERENCE_FILE: reading.modules()[REFERENCE_FILE]}
    calling = Calling(is_module=True, format="KernelBench", modules=modules, sizes=peer.sizes, mode=mode)
    reference = listing.build(as_ours, calling, _complaint, lambda point: {name: point[name] for name in shaping})
    reference.spec.rule.tf32_convolutions = devices.current().is_gpu  # torch's default, which KernelBench leaves
    probe = functools.partial(try_probe, problem.probing)
    if peer.sizes and (full := probe(problem.sizes)) and (used := probe(point)):
        reference.spec.derived_sizes = reduction.derived(full, used)
    if peer.reduced:
        reference.spec.long_points = _long_points(problem, sizes, point)
        reference.spec.most_weight = kept_weight()
    return reference


def _long_points(problem: _Problem, sizes: reduction.Sizes, used: reduction.Sizes) -> list[LongPoint]:
    def literals(point: reduction.Sizes) -> dict[str, str]:
        return {name: repr(size) for name, size in point.items() if used[name] != sizes[name]}

    pairs = reduction.stretched(sizes, used, functools.partial(try_probe, problem.probing), reduced_weight())
    return [LongPoint(sizes=literals(long), control=literals(control) if control else None) for long, control in pairs]


def _detached(value: Any) -> Any:
    return value.detach() if isinstance(value, Tensor) else value


def _reduced(problem: _Problem, sizes: reduction.Sizes, first: Probe | None, reading: Reading) -> reduction.Sizes:
    if first is None:
        doing = "to find smaller sizes (or choose some with --set), running it on meta tensors"
        with user_code(reading.root, doing), (prober := Prober()).active():
            problem.probing(prober, sizes)
    free = [name for name in sizes if name not in reading.values]
    return reduction.reduce(sizes, free, lambda point: try_probe(problem.probing, point), reduced_weight())


def _shaping(problem: _Problem, point: Point) -> list[str]:
    """The sizes that give an input or a parameter its shape. They name the point in reports."""

    def shapes(point: Point) -> object:
        probe = try_probe(problem.probing, point, whole=False, prober=Prober(computes=False))
        return probe and (probe.inputs, probe.state)

    usual = shapes(point)
    doubled = {name: point | {name: reduction.scaled(size, 16)} for name, size in point.items()}
    return [name for name, other in doubled.items() if shapes(other) != usual][: own.MAX_AXES]


def _complaint(point: Point, inputs: Any, expected: Any, actual: Any) -> str | None:
    for (label, due), (_, given) in zip(*(nesting.leaves(side, "output") for side in (expected, actual)), strict=True):
        if not isinstance(due, Tensor):
            continue
        if (due.shape, due.dtype) != (given.shape, given.dtype):
            return f"{label} has another shape or dtype"
        parts = list(zip(*(pieces(side, devices.current().piece_elements) for side in (due, given)), strict=True))
        # The candidate scales rtol there.
        if not all(torch.allclose(ours, theirs, atol=TOLERANCE, rtol=TOLERANCE) for ours, theirs in parts):
            errors = torch.stack([(ours.double() - theirs.double()).abs().max() for ours, theirs in parts])
            return f"{label} differs by up to {float(errors.max()):.3g}"
    return None
