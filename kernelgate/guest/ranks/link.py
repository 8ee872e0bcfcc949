"""A rank's collectives on their way: posted to the judge, and delivered when they are waited for."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from kernelgate import devices
from kernelgate.backends import watch
from kernelgate.cases.layouts import span
from kernelgate.devices.tensors import as_tensor, to_array
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.protocol.collectives import RETURN, Part, Post
from kernelgate.protocol.faults import FaultError
from kernelgate.sandbox.channel import Channel
from kernelgate.structural.capture.nodes import Node
from kernelgate.structural.capture.recorder import Recorder
from kernelgate.structural.capture.traced import Traced, refuse
from kernelgate.structural.joining import sent_label

Deliver = Callable[[list[list[Tensor]]], None]  # given each member's tensors


@dataclass(eq=False)
class Pending:
    post: Post
    inputs: list[Tensor]
    outputs: list[Tensor]
    deliver: Deliver


def _memory(tensor: Tensor) -> range:
    start = tensor.data_ptr() if type(tensor) in (Tensor, torch.nn.Parameter) else 0
    return range(start, start and start + span(tensor.shape, tensor.stride()) * tensor.element_size())


def _overlap(some: list[Tensor], others: list[Tensor]) -> bool:
    """Strided views may interleave, so only contiguous tensors count as being under way."""
    busy = [_memory(tensor) for tensor in others if tensor.is_contiguous()]
    return any(max(a.start, b.start) < min(a.stop, b.stop) for a in map(_memory, some) for b in busy)


class Link:
    def __init__(self, rank: int, size: int, channel: Channel) -> None:
        self.rank, self.size, self._channel = rank, size, channel
        self._numbers, self._is_counted = itertools.count(), False
        self.pending: list[Pending] = []
        self.recorder: Recorder | None = None
        self.sent: dict[str, Node] = {}  # while graphs are captured
        self._received: list[Tensor] = []  # the recorder knows them by their storage

    def record(self, recorder: Recorder | None) -> None:
        self.recorder, self.sent, self._received = recorder, {}, []

    def post(self, draft: Post, inputs: list[Tensor], outputs: list[Tensor], deliver: Deliver) -> Pending:
        for earlier in [each for each in self.pending if each.post.group == draft.group]:
            if _overlap(inputs, earlier.outputs):  # a group's collectives run in order
                self.wait(earlier)
        self._require_idle(inputs, outputs)
        draft.number, (draft.file, draft.line) = next(self._numbers), watch.current.here()
        draft.parts = [self._part(tensor, sent_label(draft.number, at, self.rank)) for at, tensor in enumerate(inputs)]
        draft.sent_bytes = draft.sent_bytes if self._is_counted else None
        self._channel.send({"post": draft})
        self.pending.append(Pending(draft, inputs, outputs, deliver))
        return self.pending[-1]

    def hold_back(self, pending: Pending) -> None:
        """Until the wait, results hold NaN, so that a kernel which reads them is wrong every time."""
        with _disable_current_modes():
            for tensor in (each for each in pending.outputs if each.is_floating_point() and self.recorder is None):
                tensor.data.fill_(torch.nan)

    def wait(self, pending: Pending) -> None:
        """The earlier collectives of its group end first."""
        due = self.pending[: self.pending.index(pending) + 1] if pending in self.pending else []
        for each in (each for each in due if each.post.group == pending.post.group):
            self.pending.remove(each)
            self._channel.send({"wait": each.post.number})
            if not (posts := self._channel.receive()["posts"]):
                watch.current.stop(FaultError(Reason.SERVICE_FAULT, "gave up on a collective"))
            given = [[self._tensor(part) for part in Post.model_validate(post).parts] for post in posts]
            others, self.pending = self.pending, []  # what is delivered may be another's input
            with torch.no_grad(), torch.autocast(devices.current().name, enabled=False):
                each.deliver(given)
            self.pending = others

    def wait_for_all(self) -> None:
        while self.pending:
            self.wait(self.pending[0])

    def _part(self, tensor: Tensor, label: str) -> Part:
        is_varying = self.recorder is not None and isinstance(tensor, Traced) and tensor.cell.varying
        if self.recorder is not None and is_varying:
            if not (tensor.is_floating_point() or tensor.is_complex()):
                refuse("it sends integers that depend on its float inputs to other ranks")
            self.sent[label] = self.recorder.read(tensor)
        with _disable_current_modes():
            values = to_array(tensor.eager if isinstance(tensor, Traced) else tensor)
        return Part(values=values, label=label if is_varying else None)

    def _tensor(self, part: Part) -> Tensor:
        with _disable_current_modes():
            tensor = as_tensor(part.values).to(devices.current().name, copy=True)
            if self.recorder is None or part.label is None:
                return tensor
            self._received.append(tensor)
            return self.recorder.adopt(part.label, tensor)

    def _require_idle(self, read: list[Tensor], written: list[Tensor]) -> None:
        for each in self.pending:
            is_early = _overlap([*read, *written], each.outputs)
            if is_early or _overlap(written, each.inputs):
                what = "uses the result" if is_early else "overwrites the input"
                why = f"it {what} of {each.post} before wait()"
                watch.current.stop(watch.current.fault_here(FindingKind.USED_BEFORE_WAIT, why))

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Around a pass of the submission."""
        self._is_counted = True
        try:
            with _Watching(self) if self.recorder is None else contextlib.nullcontext():
                yield
            for each in (each.post for each in self.pending if each.outputs):
                why = f"it returns without waiting for {each.kind}{each.form}"
                watch.current.stop(FaultError(FindingKind.USED_BEFORE_WAIT, why, each.file, each.line))
            ending = Post(
                number=0, group=RETURN, members=[*range(self.size)], kind=RETURN, form="", parts=[], sent_bytes=None
            )
            self.post(ending, [], [], lambda given: None)
            self.wait_for_all()
        finally:
            self._is_counted, self.pending = False, []


class _Watching(TorchDispatchMode):
    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._link.pending and func.namespace == "aten" and not (func.is_view or func.__name__.startswith(_BY_FORM)):
            given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
            changed = [given.get(a.name) for a in func._schema.arguments if a.alias_info and a.alias_info.is_write]
            self._link._require_idle(
                *([t for t in tree_leaves(part) if isinstance(t, Tensor)] for part in (given, changed))
            )
        return func(*args, **kwargs)


_BY_FORM = ("empty_like", "zeros_like", "ones_like", "full_like", "new_", "_unsafe_view", "record_stream", "is_")

current: Link | None = None
