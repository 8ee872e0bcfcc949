"""A memory checker for interpreted launches: accesses out of bounds, and conflicts between programs.

Programs run one after another here, so a race never shows in the values. It shows in who touched what.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
import triton.language as tl
from triton._C.libtriton import interpreter as native
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from kernelgate.backends.triton import arithmetic
from kernelgate.backends.watch import Watch
from kernelgate.model.codes import FindingKind
from kernelgate.protocol.faults import FaultError

Access = Literal["load", "store", "atomic"]


@dataclass
class _Shadow:
    """For each element, the number (from 1) of a program that did this to it, or 0."""

    size: int
    unfiled_loads: list[tuple[int, np.ndarray]] = field(default_factory=list)  # most tensors are never written
    tables: dict[Access, np.ndarray] = field(default_factory=dict)

    def table(self, access: Access) -> np.ndarray:
        if access not in self.tables:
            self.tables[access] = np.zeros(self.size, np.int32)
        return self.tables[access]

    def file(self, access: Access, program: int, elements: np.ndarray) -> None:
        table = self.table(access)
        # The first reader and the last writer are the ones that can differ from the present program.
        table[elements if access == "store" else elements[table[elements] == 0]] = program


@dataclass
class _Region:
    name: str
    start: int
    end: int
    shadows: dict[int, _Shadow] = field(default_factory=dict)  # by element size


class Checker:
    """For one launch."""

    def __init__(self, watch: Watch, kernel: str, tensors: dict[str, torch.Tensor], grid: tuple[int, ...]) -> None:
        self._watch, self._kernel, self._grid = watch, kernel, grid
        self.program, self.last_program = 0, math.prod(grid)
        self._regions: dict[int, _Region] = {}
        for name, tensor in tensors.items():
            extent = watch.extent_of(tensor)
            self._regions.setdefault(extent.start, _Region(name, extent.start, extent.stop))
        self.makes_pointers = False
        self.synchronises = False
        self._conflict: FaultError | None = None

    def access(self, kind: Access, pointers: Any, mask: np.ndarray | bool, new: np.ndarray | None = None) -> None:
        active = np.broadcast_to(np.asarray(mask, bool), pointers.data.shape)
        addresses = pointers.data[active].view(np.int64)
        if not addresses.size:
            return None
        size = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
        new = None if new is None else np.broadcast_to(new, active.shape)[active]
        low, high = int(addresses.min()), int(addresses.max()) + size
        for region in self._regions.values():
            if region.start <= low and high <= region.end:
                return self._track(kind, region, addresses, size, new)
        inside = [(addresses >= r.start) & (addresses + size <= r.end) for r in self._regions.values()]
        stray = addresses[~np.any(inside, axis=0)] if inside else addresses
        if stray.size and self.makes_pointers:
            self._watch.notes.add(f"{self._kernel} makes pointers from integers, so its bounds were not checked")
        elif stray.size:
            self._watch.stop(self._out_of_bounds(kind, int(stray[0]), size))
        for region, within in zip(self._regions.values(), inside, strict=True):
            self._track(kind, region, addresses[within], size, None if new is None else new[within])
        return None

    def offsets(self, pointers: Any, offsets: Any) -> None:
        """Note how much of a tensor a 32-bit offset spans: at a larger size, it grows with the tensor."""
        address, reach = int(pointers.data.flat[0]), int(offsets.data.max())
        region = next((r for r in self._regions.values() if r.start <= address < r.end), None)
        if region is not None and reach > 0:
            size = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
            share = min(1.0, reach * size / (region.end - region.start))
            place = ":".join(map(str, self._watch.here()))
            self._watch.narrow_offsets[place] = max(share, self._watch.narrow_offsets.get(place, 0))

    @property
    def is_ordered_by_atomics(self) -> bool:
        return self._conflict is not None and self.synchronises

    def finish(self) -> None:
        if self.is_ordered_by_atomics:
            self._watch.notes.add(f"{self._kernel} orders its programs with atomics, so it was not checked for races")
        elif self._conflict is not None:
            self._watch.stop(self._conflict)

    def _id(self, program: int) -> str:
        return str(tuple(int(at) for at in np.unravel_index(program - 1, self._grid)))

    def _out_of_bounds(self, kind: Access, address: int, size: int) -> FaultError:
        near = min(self._regions.values(), key=lambda r: max(r.start - address, address - r.end), default=None)
        where = "an address outside its arguments"
        if near is not None:
            where = (
                f"element {(address - near.start) // size} of {near.name}, which has {(near.end - near.start) // size}"
            )
        verb = {"load": "loads", "store": "stores to", "atomic": "updates"}[kind]
        return self._watch.fault_here(
            FindingKind.OUT_OF_BOUNDS, f"program {self._id(self.program)} of {self._kernel} {verb} {where}"
        )

    def _track(self, kind: Access, region: _Region, addresses: np.ndarray, size: int, new: np.ndarray | None) -> None:
        if self._conflict is not None or max(self._grid) == 1:
            return
        shadow = region.shadows.setdefault(size, _Shadow((region.end - region.start) // size + 1))
        elements = (addresses - region.start) // size
        if kind == "load" and not shadow.tables:
            shadow.unfiled_loads.append((self.program, elements))
            return
        for program, loaded in shadow.unfiled_loads:
            shadow.file("load", program, loaded)
        shadow.unfiled_loads.clear()
        for earlier, table in shadow.tables.items():
            if earlier == kind != "store":
                continue
            others = table[elements]
            clash = (others != 0) & (others != self.program)
            if new is not None and earlier != "atomic" and clash.any():
                present = native.load(addresses.view(np.uint64), clash, new, new.dtype)
                if earlier == "store":
                    self._watch.notes.add(f"several programs of {self._kernel} store the same value to {region.name}")
                clash &= present.view(f"u{size}") != new.view(f"u{size}")
            if clash.any():
                self._conflict = self._race(kind, earlier, region, int(elements[clash][0]), int(others[clash][0]))
                return
        shadow.file(kind, self.program, elements)

    def _race(self, kind: Access, earlier: Access, region: _Region, element: int, other: int) -> FaultError:
        verbs = {"load": "loads", "store": "stores", "atomic": "atomically updates"}
        return self._watch.fault_here(
            FindingKind.RACE,
            f"program {self._id(self.program)} of {self._kernel} {verbs[kind]} element {element} of {region.name}, "
            f"which program {self._id(other)} {verbs[earlier]}; on a GPU they run in any order",
        )


checker: Checker | None = None


def _narrow_atomic_add(pointers: Any, value: Any, mask: Any) -> Any:
    """One lane at a time, because lanes may share an address and each sum is rounded."""
    addresses, active = pointers.data.reshape(-1), np.broadcast_to(mask.data, pointers.data.shape).reshape(-1)
    added = arithmetic.values(value).reshape(-1)
    old, pending = np.zeros(addresses.shape, value.data.dtype), np.flatnonzero(active)
    while pending.size:
        lanes = pending[np.unique(addresses[pending], return_index=True)[1]]
        on = np.ones(lanes.shape, bool)
        old[lanes] = native.load(addresses[lanes], on, old[lanes], old.dtype)
        total = arithmetic.values(TensorHandle(old[lanes], value.dtype)) + added[lanes]
        native.store(addresses[lanes], arithmetic.rounded(total, value.dtype).data, on)
        pending = np.setdiff1d(pending, lanes)
    return TensorHandle(old.reshape(pointers.data.shape), value.dtype.scalar)


def install() -> None:
    builder = InterpreterBuilder
    load, store = builder.create_masked_load, builder.create_masked_store
    update, swap = builder.create_atomic_rmw, builder.create_atomic_cas
    add_pointer, to_pointer = builder.create_addptr, builder.create_int_to_ptr

    def running() -> Checker:
        assert checker is not None, "a Triton function was called outside a launch"
        return checker

    def handle(mask: Any) -> Any:
        """Block pointers and descriptors pass their masks as bare arrays."""
        return TensorHandle(mask, tl.int1) if isinstance(mask, np.ndarray) else mask

    def checked_load(self: Any, pointers: Any, mask: Any, *rest: Any, **options: Any) -> Any:
        running().access("load", pointers, handle(mask).data)
        return load(self, pointers, handle(mask), *rest, **options)

    def checked_store(self: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        running().access("store", pointers, handle(mask).data, value.data)
        return store(self, pointers, value, handle(mask), *rest)

    def checked_update(self: Any, op: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        # One integer is a counter or a flag, by which programs may wait for each other. Signed max and min
        # on floats arrive as integers too, but no program waits on those.
        is_flag = pointers.data.size == 1 and value.dtype.is_int() and not op.name.endswith(("MAX", "MIN"))
        running().synchronises |= is_flag
        running().access("atomic", pointers, mask.data)
        if op.name == "FADD" and value.dtype.primitive_bitwidth == 16:
            return _narrow_atomic_add(pointers, value, mask)
        return update(self, op, pointers, value, mask, *rest)

    def checked_swap(self: Any, pointers: Any, *rest: Any) -> Any:
        running().synchronises = True
        running().access("atomic", pointers, True)
        return swap(self, pointers, *rest)

    def watched_add(self: Any, pointers: Any, offsets: Any) -> Any:
        if offsets.data.itemsize <= 4 and running().program == running().last_program:
            running().offsets(pointers, offsets)
        return add_pointer(self, pointers, offsets)

    def watched_cast(self: Any, *arguments: Any) -> Any:
        running().makes_pointers = True
        return to_pointer(self, *arguments)

    builder.create_masked_load, builder.create_masked_store = checked_load, checked_store
    builder.create_atomic_rmw, builder.create_atomic_cas = checked_update, checked_swap
    builder.create_addptr, builder.create_int_to_ptr = watched_add, watched_cast
