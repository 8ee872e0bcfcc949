"""The guest that captures a reference's or a submission's graph. A fusion is captured as its reference."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernelgate.aten import nesting
from kernelgate.backends import watch
from kernelgate.devices.base import poison_empty_tensors
from kernelgate.formats.loading import user_code
from kernelgate.formats.recognition import load_reference
from kernelgate.formats.submission import Target
from kernelgate.guest import inputs
from kernelgate.guest.declarations import POSITIONAL, WHICH, Declarations
from kernelgate.guest.invocation import Invocation
from kernelgate.guest.ranks import functional, link, parts
from kernelgate.model.report import Place
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call, Site
from kernelgate.protocol.keys import Key, upstream_path
from kernelgate.protocol.replies import Declaration
from kernelgate.sandbox.channel import Channel
from kernelgate.structural.capture import nodes
from kernelgate.structural.capture.guards import guarded
from kernelgate.structural.capture.lowering import plain
from kernelgate.structural.capture.paths import Paths
from kernelgate.structural.capture.recorder import Recorder
from kernelgate.structural.capture.traced import refuse
from kernelgate.structural.graph import Capture, CaptureGraph


class TracedInvocation(Invocation):
    def __init__(self, target: Target, call: Call, recorder: Recorder, step: bool) -> None:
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
        call, step = request.call, request.step
        self._values, self._rearranged = request.values, call.rearranged
        poison_empty_tensors(True)
        recorder, self._sites = self._recorder, []
        recorder.begin()
        if rank := link.current:
            rank.record(recorder)
            recorder.collective = functional.perform
        with watch.watching(watch.Watch(self._root, 0)), user_code(self._root, f"`{self._target.name}`"):
            invocation = TracedInvocation(self._target, call, recorder, step)
            with guarded(self._paths), recorder:
                leaves = invocation.forward()
                leaves |= invocation.backward(leaves)
                # Every input counts as a result, so that a write which changes only rare values shows too.
                kept = {name: tensor for name, tensor in invocation.current().items() if name not in call.scratch}
                leaves |= {Key("update", name): parts.whole(tensor) for name, tensor in kept.items()}
            nodes.Node.here = None
            outputs = {
                str(key): recorder.read(leaf) if isinstance(leaf, Tensor) else nodes.node(leaf)
                for key, leaf in leaves.items()
                if isinstance(leaf, Tensor | int | float)
            }
        has_float64 = any(tensor.dtype.to_real() == torch.float64 for tensor in invocation.inputs.values())
        graph = nodes.export(outputs | (rank.sent if rank else {}), has_float64=has_float64)
        return Capture.model_construct(graph=graph, sites=self._sites, new_instructions=self._paths.news())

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
        signature = repr((file, line, arguments, wants, forms, self._values))
        if signature not in self._seen:
            self._seen.add(signature)
            with self._recorder.paused():
                values = {path: plain(tensor) for path, tensor in given.items()}
                laid_out = {path: (list(tensor.stride()), 0) for path, tensor in given.items()}
                operands = inputs.as_operands(values, laid_out, [path for path in given if wants[path]], on_host=True)
            place = Place(file=file, line=line) if file and line else None
            self._sites.append(
                Site(
                    fusion=index,
                    place=place,
                    arguments=arguments,
                    operands=operands,
                    values=self._values,
                    rearranged=self._rearranged,
                )
            )
        return self._declarations.reference(index)(*args, **kwargs)
