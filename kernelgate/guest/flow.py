"""Following one call's values through PyTorch's operators and the submission's kernels, to see what computes them.

Kernels are not read. What one wrote is the memory that changed while it ran. It copied if the values are ones that
it was given, and then whatever led from those values back to themselves has done nothing.
"""

import contextlib
import gc
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode

from kernelgate import backends, devices
from kernelgate.aten.operations import name_of
from kernelgate.aten.tape import flat
from kernelgate.backends import origins
from kernelgate.backends.base import Actor
from kernelgate.devices.clock import Clock
from kernelgate.devices.fingerprint import Fingerprint
from kernelgate.devices.tensors import pieces, unfit
from kernelgate.guest.summaries import Known, Summary
from kernelgate.model.work import OWN

MOST_STEPS = 20_000
_ELEMENTS, _FOR_EACH_INPUT_ELEMENT = 2**27, 200  # that may be looked at
_PLAIN = Tensor, torch.nn.Parameter


@dataclass(eq=False)
class Call:
    actor: Actor
    reads: int = 0  # a lineage
    clocks: list[Clock] = field(default_factory=list)


@dataclass
class Step:
    """One call's write to one tensor."""

    call: Call
    elements: int
    computes: bool
    is_constant: bool
    is_disturbable: bool


@dataclass
class _Memory:
    dtype: torch.dtype
    fingerprint: Fingerprint
    is_new: bool  # made during this call
    lineage: int = 0


class Flow(TorchDispatchMode):
    """With `disturbs`, noise is added to what the submission's kernels compute."""

    def __init__(self, *, disturbs: bool) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.steps: list[Step] = []
        self._disturbs, self._device, self._known = disturbs, devices.current(), Known()
        self._memories = weakref.WeakKeyDictionary[UntypedStorage, _Memory]()
        self._running: list[Call] = []
        self._copiers = 0
        self._adrift = 0  # what has left for Python or an unknown tensor, and may come back anywhere
        self._elements_left = _ELEMENTS

    @property
    def is_spent(self) -> bool:
        return self._elements_left < 0 or len(self.calls) > MOST_STEPS

    @contextlib.contextmanager
    def following(self, inputs: Iterable[Tensor]) -> Iterator[None]:
        for tensor in _followable(inputs):
            self._elements_left += _FOR_EACH_INPUT_ELEMENT * tensor.numel()
            self._note(tensor)
        with torch.compiler.set_stance("force_eager"), backends.surrounded(self._around), self:
            yield

    def lineage(self, results: Iterable[object]) -> int:
        tensors = _followable(results)
        for tensor in (tensor for tensor in tensors if tensor.untyped_storage() not in self._memories):
            self._wrote(self._unseen(), tensor.untyped_storage(), self._memory(tensor), tensor.numel())
        return self._read(tensors, self._adrift)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(kind not in _PLAIN for kind in types):
            return NotImplemented
        if op.is_view or torch.Tag.inplace_view in op.tags or self.is_spent:
            return op(*args, **kwargs)
        name, given = name_of(op), _followable(flat([args, list(kwargs.values())]))
        if (body := origins.body_of(op)) != "installed":
            key = torch._C.DispatchKey.CUDA if self._device.is_gpu else torch._C.DispatchKey.CPU
            with backends.native(op.name(), self._around) if body == "own" else contextlib.nullcontext(), self:
                return op.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)
        with self._paused():
            by_form = name.endswith("_like") or name.startswith("new_")
            call = Call(Actor(name, "pytorch"), self._read([] if by_form else given, self._adrift))
            self._start(call)
            result = op(*args, **kwargs)
            self._stop(call)
            self.calls += [] if "empty" in name else [call]
            # Batch norm writes to its statistics, and its schema does not say so.
            written = given if op._schema.is_mutable or "batch_norm" in name else []
            made = _followable(flat(result))
            self._adrift |= 0 if made or written else call.reads
            for tensor in {id(each.untyped_storage()): each for each in (*written, *made)}.values():
                memory = self._memories.get(tensor.untyped_storage())
                if memory is None and "empty" in name:
                    self._memory(tensor, is_new=True)
                elif memory is None or self._has_changed(tensor.untyped_storage(), memory):
                    self._wrote(call, tensor.untyped_storage(), self._memory(tensor, is_new=True), tensor.numel())
        return result

    @contextlib.contextmanager
    def _around(self, actor: Actor) -> Iterator[None]:
        if self.is_spent:
            yield
            return
        call, is_opaque = Call(actor), actor.tensors is not None
        with self._paused():
            with torch._C._DisableTorchDispatch():
                if actor.tensors is None:
                    self._look_for_tensors()
                tensors = _followable(actor.tensors or [])
                call.reads = self._read(tensors, self._adrift)
                for tensor in (tensor for tensor in tensors if tensor.nbytes < tensor.untyped_storage().nbytes()):
                    self._note(tensor)
                storages = [tensor.untyped_storage() for tensor in tensors]
                call.reads |= 0 if is_opaque else self._settle(list(self._memories))
            self.calls.append(call)
            self._running.append(call)
            self._start(call)
            try:
                with torch._C._DisableTorchDispatch() if is_opaque else contextlib.nullcontext():
                    yield
                self._stop(call)
                with torch._C._DisableTorchDispatch():
                    self._settle(storages if is_opaque else list(self._memories))
            finally:
                self._running.pop()
                actor.tensors = None  # they must not outlive the call for our sake

    def _look_for_tensors(self) -> None:
        """An extension's arguments are not seen, and one may be a buffer that an earlier call made."""
        if not any(call.actor.language in ("cuda", "c++") for call in self.calls):
            for tensor in _followable(each for each in gc.get_objects() if type(each) in _PLAIN):
                self._memory(tensor)

    def _note(self, tensor: Tensor) -> None:
        self._known.add(Summary.of(tensor), self._memory(tensor).lineage)

    def _memory(self, tensor: Tensor, *, is_new: bool = False) -> _Memory:
        if (storage := tensor.untyped_storage()) not in self._memories:
            self._memories[storage] = _Memory(tensor.dtype, Fingerprint(_whole(storage, torch.uint8)), is_new)
        self._memories[storage].dtype = tensor.dtype
        return self._memories[storage]

    def _read(self, tensors: list[Tensor], lineage: int) -> int:
        for tensor in tensors:
            self._memory(tensor)
        return lineage | self._settle([tensor.untyped_storage() for tensor in tensors])

    def _has_changed(self, storage: UntypedStorage, memory: _Memory) -> bool:
        self._elements_left -= storage.nbytes() // 64
        return not memory.fingerprint.matches(_whole(storage, torch.uint8))

    def _settle(self, storages: list[UntypedStorage]) -> int:
        """Their lineage, once changes that no operator made are put down to the kernel that is running."""
        lineage = 0
        for storage in storages:
            if self._has_changed(storage, memory := self._memories[storage]):
                call = self._running[-1] if self._running else self._unseen()
                self._wrote(call, storage, memory, storage.nbytes() // memory.dtype.itemsize)
            lineage |= memory.lineage
        return lineage

    def _unseen(self) -> Call:
        self.calls.append(Call(Actor("code that is not seen", "unseen"), (1 << len(self.steps)) - 1))
        return self.calls[-1]

    def _wrote(self, call: Call, storage: UntypedStorage, memory: _Memory, elements: int) -> None:
        values, bit = _whole(storage, memory.dtype), 1 << len(self.steps)
        summary, lineage = Summary.of(values), call.reads | memory.lineage
        ancestor = 0 if summary.is_constant else self._known.ancestor(summary, lineage)
        is_disturbable = memory.is_new and memory.dtype.is_floating_point
        self.steps.append(Step(call, elements, ancestor is None, summary.is_constant, is_disturbable))
        if ancestor is None:
            if self._disturbs and is_disturbable and call.actor.language in OWN:
                summary = _disturbed(values, summary)
            memory.lineage = lineage | bit
            self._known.add(summary, memory.lineage)
        else:
            memory.lineage = bit if summary.is_constant else ancestor | lineage & self._copiers | bit
            self._copiers |= bit
        memory.fingerprint = Fingerprint(_whole(storage, torch.uint8))
        self._elements_left -= values.numel()
        for outer in (outer for outer in self._running if outer is not call):
            outer.reads |= memory.lineage

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        """The clock of an extension that calls an operator."""
        outer = self._running[-1:]
        for call in outer:
            self._stop(call)
        try:
            yield
        finally:
            for call in outer:
                self._start(call)

    def _start(self, call: Call) -> None:
        with torch._C._DisableTorchDispatch():
            call.clocks.append(self._device.clock(traced=False))
            call.clocks[-1].start()

    def _stop(self, call: Call) -> None:
        call.clocks[-1].stop()


def _followable(values: Iterable[object]) -> list[Tensor]:
    return [value for value in values if isinstance(value, Tensor) and not unfit(value) and value.numel()]


def _whole(storage: UntypedStorage, dtype: torch.dtype) -> Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)


def _disturbed(values: Tensor, summary: Summary) -> Summary:
    """By far more than any rounding, and in a way that no normalisation undoes."""
    noise = torch.Generator(values.device).manual_seed(0)
    for piece in pieces(values, devices.current().piece_elements):
        drawn = torch.randn(piece.shape, generator=noise, dtype=torch.float32, device=piece.device)
        piece.copy_(piece.float() + summary.peak * drawn)
    return Summary.of(values)
