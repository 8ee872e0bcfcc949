"""A kernel's launch as expressions: what its programs load, compute and store."""

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from kernelgate.aten.dtypes import dtype_name
from kernelgate.model.fusions import DECLARE
from kernelgate.structural.capture import nodes, rules
from kernelgate.structural.capture.memory import Cell, by_value
from kernelgate.structural.capture.nodes import Node
from kernelgate.structural.capture.recorder import Recorder
from kernelgate.structural.capture.traced import refuse

_RULES: dict[str, rules.Rule] = rules.COPIES | rules.LOGIC | rules.COMPARISONS | rules.ARITHMETIC
_RULES |= {
    "add": Node.__add__,
    "sub": Node.__sub__,
    "fma": lambda x, y, z: x * y + z,
    "logical_xor": lambda a, b: a + b - 2 * a * b,
}


def _taken(sources: list[Node], positions: np.ndarray) -> Node:
    is_in_order = len(sources) == 1 and np.array_equal(positions.ravel(), np.arange(sources[0].size))
    return sources[0].reshape(positions.shape) if is_in_order else nodes.take(sources, np.ascontiguousarray(positions))


class _Storage:
    """Stores are kept as a list until the launch ends: an expression of the whole for each would be far too large."""

    def __init__(self, cell: Cell, eager: Tensor) -> None:
        self.cell, self.varying = cell, cell.varying
        self.flat = eager.new_empty(0, dtype=cell.dtype).set_(eager.untyped_storage())
        self.host = self.flat if self.flat.untyped_storage().device.type == "cpu" else self.flat.cpu()
        self.addresses = range(self.host.data_ptr(), self.host.data_ptr() + self.host.nbytes)
        self.is_plain = cell.whole is None and not cell.dtype.is_floating_point  # integers, known by value
        self.sources = [by_value(self.flat) if cell.whole is None else cell.whole]
        # For each element: which source holds it now, where in it, and the program that stored it.
        self._held = np.stack([np.zeros(size := len(self.flat), np.int64), np.arange(size), np.zeros(size, np.int64)])
        self._rivals: list[np.ndarray] = []  # elements, with a source and a place that another lane stored over

    def read(self, elements: np.ndarray) -> Node:
        return self._gathered(*self._held[:2, elements])

    def write(self, elements: np.ndarray, values: Node, lanes: np.ndarray, program: int) -> None:
        self.sources.append(values)
        earlier = self._held[:, elements]
        self._held[:, elements] = np.broadcast_arrays(len(self.sources) - 1, lanes, program)
        now = np.stack([elements, np.full_like(lanes, len(self.sources) - 1), lanes])
        is_raced = (earlier[2] != program) & (earlier[2] != 0) & (program != 0)
        self._rivals += [np.vstack([elements, earlier[:2]])[:, is_raced], now[:, self._held[1, elements] != lanes]]

    def add(self, elements: np.ndarray, terms: Node) -> None:
        distinct, slots = np.unique(elements, return_inverse=True)
        total = Node("put_add", (self.read(distinct), terms), distinct.shape, array=slots)
        self.write(distinct, total, np.arange(len(distinct)), program=0)

    def finish(self) -> None:
        if len(self.sources) == 1:
            return
        if self.host is not self.flat:
            self.flat.copy_(self.host)
        if self.is_plain and not self.varying:
            return
        written = np.flatnonzero(self._held[0])
        elements, sources, places = np.hstack([np.vstack([written, self._held[:2, written]]), *self._rivals])
        whole = Node("put", (self.sources[0], self._gathered(sources, places)), (len(self.flat),), array=elements)
        self.cell.replace(whole.inputs[1] if np.array_equal(elements, np.arange(whole.size)) else whole)
        self.cell.varying = self.varying

    def _gathered(self, sources: np.ndarray, places: np.ndarray) -> Node:
        used = np.unique(sources)
        if len(used) > 1 and used[0] == 0:  # without copying all that the storage held before
            is_old = sources == 0
            parts = [self._gathered(sources[part], places[part]) for part in (is_old, ~is_old)]
            return nodes.take(parts, np.argsort(np.argsort(~is_old, kind="stable")))
        starts = np.cumsum([0, *(self.sources[source].size for source in used)])
        return _taken([self.sources[source] for source in used], starts[np.searchsorted(used, sources)] + places)


class LaunchTracer:
    """The `Tracer` of a capture."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._storages: dict[int, _Storage] = {}

    @contextlib.contextmanager
    def launching(self) -> Iterator[None]:
        self._storages = {}
        with self._recorder.paused():
            yield
            self.step(0)
            for storage in self._storages.values():
                storage.finish()

    def lend(self, tensor: Tensor) -> Tensor:
        traced = self._recorder.traced(tensor)
        eager, key = traced.eager, traced.eager.untyped_storage()._cdata
        if key not in self._storages:
            self._storages[key] = _Storage(traced.cell, eager)
        host = self._storages[key].host
        return host.new_empty(0, dtype=eager.dtype).set_(
            host.untyped_storage(), eager.storage_offset(), eager.shape, eager.stride()
        )

    def refuse(self, why: str) -> NoReturn:
        refuse(f"{why}; {DECLARE}")

    def step(self, elements: int) -> None:
        self._recorder.step(elements)

    def constant(self, values: np.ndarray) -> Node:
        is_uniform = values.size and (values == values.flat[0]).all()
        if values.dtype.itemsize == 8 and values.dtype.kind in "iu":
            return by_value(torch.tensor(values.astype(np.int64)))
        return nodes.full((), values.flat[0]) if is_uniform else nodes.constant(values.astype(np.float64))

    def knows(self, operator: str) -> bool:
        return operator in _RULES

    def apply(self, operator: str, *operands: Any) -> Any:
        if operator == "pow" and operands[1].op == "constant" and operands[1].array is None:
            return operands[0] ** operands[1].number
        return _RULES[operator](*operands)

    def rounded(self, value: Node, dtype: str) -> Node:
        return nodes.elementwise("cast", value, name=dtype)

    take = staticmethod(_taken)

    def load(
        self, addresses: np.ndarray, active: np.ndarray, size: int, dtype: str, other: Node
    ) -> tuple[Node, bool, bool] | None:
        if not active.any():
            return (other, False, False) if "float" in dtype else None
        storage, elements = self._find(addresses[active], size, dtype, writes=False)
        if not (storage.varying or (storage.cell.dtype.is_floating_point and "float" in dtype)):
            return None
        loaded = storage.read(elements)
        if active.all():
            loaded = loaded.reshape(active.shape)
        else:
            spare = np.broadcast_to(np.arange(other.size).reshape(other.shape), active.shape)
            loaded = nodes.take(
                [loaded, other], np.where(active, active.cumsum().reshape(active.shape) - 1, loaded.size + spare)
            )
        return loaded, storage.varying, storage.cell.dtype == torch.bool

    def store(
        self,
        addresses: np.ndarray,
        active: np.ndarray,
        size: int,
        dtype: str,
        values: Node,
        *,
        varying: bool,
        adds: bool,
        program: int,
    ) -> None:
        if not active.any():
            return
        storage, elements = self._find(addresses[active], size, dtype, writes=True)
        storage.varying |= varying
        if adds:
            storage.add(elements, _taken([values], np.flatnonzero(active)))
        else:
            storage.write(elements, values, np.flatnonzero(active), program)

    def _find(self, addresses: np.ndarray, size: int, dtype: str, *, writes: bool) -> tuple[_Storage, np.ndarray]:
        ends = int(addresses.min()), int(addresses.max())
        found = [each for each in self._storages.values() if all(end in each.addresses for end in ends)]
        if not found:
            self.refuse("a kernel reaches several tensors in one access, or memory that is no argument of it")
        storage, offsets = found[0], addresses - found[0].addresses.start
        own = dtype_name(storage.cell.dtype)
        is_alike = dtype == own or (size == storage.cell.dtype.itemsize and "float" not in dtype + own)
        if (offsets % size).any() or not (is_alike or not (writes or storage.varying or "float" in dtype)):
            self.refuse(f"a kernel reads or writes the bits of {own} values as {dtype}")
        if writes and storage.cell.is_foreign:
            refuse("a kernel writes to a tensor that was made outside the call; allocate it inside, or pass it in")
        return storage, offsets // size
