"""The guest that captures a reference's or a submission's graph. A fusion is captured as its reference."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernelgate.aten import nesting
from kernelgate.aten.dtypes import is_inexact
from kernelgate.backends import watch
from kernelgate.devices.base import poison_empty_tensors
from kernelgate.devices.tensors import to_array
from kernelgate.formats.loading import user_code
from kernelgate.formats.recognition import load_reference
from kernelgate.formats.submission import Target
from kernelgate.guest import inputs
from kernelgate.guest.declarations import POSITIONAL, WHICH, Declarations
from kernelgate.guest.invocation import Invocation, output_leaves
from kernelgate.guest.placing import Placed
from kernelgate.guest.ranks import functional, link, parts
from kernelgate.model.report import Place
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call, Site
from kernelgate.protocol.keys import Key, upstream_path
from kernelgate.protocol.replies import Declaration
from kernelgate.sandbox.channel import Channel
from kernelgate.structural.capture import nodes
from kernelgate.structural.capture.guards import recording
from kernelgate.structural.capture.lowering import plain
from kernelgate.structural.capture.paths import Paths
from kernelgate.structural.capture.recorder import Recorder
from kernelgate.structural.capture.traced import refuse
from kernelgate.structural.graph import Capture, CaptureFusion, CaptureGraph, Graph

BUDGET = 200_000  # interpreted operations


class TracedInvocation(Invocation):
    def __init__(self, target: Target, call: Call, recorder: Recorder, step: bool) -> None:
        call = call.without_draws()  # the recorder makes unknowns of them
        apart = {name: each.model_copy(update={"shares": None}) for name, each in call.operands.items()}
        super().__init__(target, call.model_copy(update={"operands": apart}), guarded=False)
        seeds = [upstream_path(name) for name in call.upstream] if step else []  # a step's is always 1
        traced: dict[int, Tensor] = {}  # tied parameters stay one
        for name, tensor in self.inputs.items():
            if id(tensor) not in traced:
                traced[id(tensor)] = recorder.adopt(name, parts.whole(tensor), fixed=name in seeds)
                if parts.local(tensor) is not tensor:
                    with recorder:
                        traced[id(tensor)] = parts.sharded_like(traced[id(tensor)], tensor)
        self.inputs = {name: traced[id(tensor)] for name, tensor in self.inputs.items()}
        self._args, self._kwargs = nesting.decode(call.arguments, self.inputs)
        for part in self._module.modules() if self._module is not None else ():
            states: list[dict[str, Any]] = [part._parameters, part._buffers]
            for state in states:
                state.update({name: traced[id(tensor)] for name, tensor in state.items() if id(tensor) in traced})


class CaptureGuest:
    def __init__(self, root: Path, channel: Channel) -> None:
        self._root = root
        self._recorder, self._paths = Recorder(), Paths(root)
        self._declarations: Declarations | None = None
        self._seen: set[str] = set()
        self._sites: list[Site] = []

    def load(self, request: requests.LoadForCapture) -> list[Declaration]:
        if request.loading is None:
            self._target = load_reference(self._root).target
            return []
        self._declarations = Declarations(self._root, request.loading)
        self._target = self._declarations.target
        return self._declarations.listed

    def bind(self, request: requests.BindFusions) -> None:
        assert self._declarations is not None
        self._declarations.bind(request.named)
        self._declarations.intercept = self._call_fusion

    def capture(self, request: CaptureGraph) -> Capture:
        call, recorder = request.call, self._recorder
        self._values, self._rearranged = request.values, call.rearranged
        with self._capturing(request.turn):
            if rank := link.current:
                rank.record(recorder)
                recorder.collective = functional.perform
            invocation = TracedInvocation(self._target, call, recorder, request.step)
            inputs.seed_everything(request.seed)
            with recording(recorder, self._paths):
                leaves = invocation.forward()
                leaves |= invocation.backward(leaves)
                # Every input counts as a result, so that a write which changes only rare values shows too.
                kept = {name: tensor for name, tensor in invocation.current().items() if name not in call.scratch}
                leaves |= {Key("update", name): parts.whole(tensor) for name, tensor in kept.items()}
            graph = self._graph(leaves, invocation.inputs, rank.sent if rank else {})
        return Capture.model_construct(graph=graph, sites=self._sites, instructions=self._paths.news())

    def capture_fusion(self, request: CaptureFusion) -> Capture:
        """On unknowns in place of what a call passed to it."""
        assert self._declarations is not None
        site, recorder, paths = request.site, self._recorder, Paths(self._root)
        function = self._declarations.at_sites(bodies=request.body).function
        self._declarations.intercept = self._declarations.direct(bodies=request.body)
        try:
            with self._capturing(request.turn):
                given = {name: recorder.adopt(name, Placed(each, 0).tensor) for name, each in site.operands.items()}
                inputs.seed_everything(0)
                with recording(recorder, paths):
                    leaves = output_leaves(function(**nesting.decode(site.arguments, given)))
                    leaves |= self._gradients(leaves, given)
                graph = self._graph(leaves | {Key("update", name): tensor for name, tensor in given.items()}, given, {})
        finally:
            self._declarations.intercept = self._call_fusion
        return Capture.model_construct(graph=graph, sites=[], instructions=paths.news())

    @contextlib.contextmanager
    def _capturing(self, turn: int) -> Iterator[None]:
        poison_empty_tensors(True)
        self._sites = []
        self._recorder.begin()
        # On an odd turn, an autotuner launches only the config whose turn it is.
        with watch.watching(watch.Watch(self._root, BUDGET, turn | 1)), user_code(self._root, f"`{self._target.name}`"):
            yield

    def _gradients(self, leaves: dict[Key, Any], given: Mapping[str, Tensor]) -> dict[Key, Any]:
        outputs = {key: leaf for key, leaf in leaves.items() if isinstance(leaf, Tensor) and leaf.requires_grad}
        wanted = {name: tensor for name, tensor in given.items() if tensor.requires_grad}
        if not (outputs and wanted):
            return {}
        with self._recorder.paused():
            drawn = {upstream_path(key.path): torch.ones_like(plain(leaf)) for key, leaf in outputs.items()}
            upstream = [self._recorder.adopt(name, tensor) for name, tensor in drawn.items()]
        found = torch.autograd.grad([*outputs.values()], [*wanted.values()], upstream, materialize_grads=True)
        return {Key("gradient", name): gradient for name, gradient in zip(wanted, found, strict=True)}

    def _graph(self, leaves: dict[Key, Any], given: Mapping[str, Tensor], sent: dict[str, nodes.Node]) -> Graph:
        nodes.Node.here = None
        outputs = {
            str(key): self._recorder.read(leaf) if isinstance(leaf, Tensor) else nodes.node(leaf)
            for key, leaf in leaves.items()
            if isinstance(leaf, Tensor | int | float)
        }
        has_float64 = any(tensor.dtype.to_real() == torch.float64 for tensor in given.values())
        return nodes.export(outputs | sent, self._recorder.choices, has_float64=has_float64)

    def _call_fusion(self, index: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        assert self._declarations is not None
        names = nesting.parameter_names(self._declarations.declared[index].body, len(args), is_method=False)
        named = {WHICH: index, POSITIONAL: len(args), **dict(zip(names, args, strict=True)), **kwargs}
        try:
            arguments = {"dict": [[name, nesting.encode(value, name)] for name, value in named.items()]}
        except TypeError as error:
            name = self._declarations.listed[index].name
            refuse(f"in the call of the fusion {name}, {error}; declare a plain function that takes only those")
        leaves = [leaf for name, value in named.items() for leaf in nesting.leaves(value, name)]
        given = {path: leaf for path, leaf in leaves if isinstance(leaf, Tensor)}
        wants = {path: tensor.requires_grad and torch.is_grad_enabled() for path, tensor in given.items()}
        file, line = watch.current.here()
        forms = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in given.values()]
        with self._recorder.paused():
            values = {path: plain(tensor) for path, tensor in given.items()}
            integers = [hash(to_array(each).tobytes()) for each in values.values() if not is_inexact(each.dtype)]
        signature = repr((file, line, arguments, wants, forms, self._values, integers))
        if signature not in self._seen:
            self._seen.add(signature)
            with self._recorder.paused():
                laid_out = {path: (list(tensor.stride()), 0) for path, tensor in given.items()}
                operands = inputs.as_operands(values, laid_out, [path for path in given if wants[path]], on_host=True)
            place = Place(file=file, line=line) if file and line else None
            self._sites.append(
                Site(
                    fusion=index,
                    place=place,
                    arguments=arguments,
                    operands=operands,
                    integers=integers,
                    values=self._values,
                    rearranged=self._rearranged,
                )
            )
        return self._declarations.reference(index)(*args, **kwargs)
