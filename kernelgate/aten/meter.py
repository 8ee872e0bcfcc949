"""What code costs, found on tensors that hold no memory."""

import gc
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from kernelgate.aten.operations import name_of
from kernelgate.aten.tape import flat, map_leaves

Shape = tuple[int, ...]

# Torch works out most shapes in slow Python, and a recurrent network asks for the same few many thousand times.
_KNOWN: dict[object, Any] = {}
_MOST_KNOWN = 100_000
_PEAK_ACCURACY = 1.02  # looking for freed tensors at every step would take too long


def run_without_memory(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Whatever device and generator the code names. A number that it reads out of a tensor is 1."""
    if op is torch.ops.aten._local_scalar_dense.default:
        return 1.0 if args[0].is_floating_point() else True if args[0].dtype == torch.bool else 1
    kwargs = kwargs | {key: new for key, new in (("device", "meta"), ("generator", None)) if key in kwargs}
    if op.is_view or torch.Tag.inplace_view in op.tags:
        return op(*map_leaves(Tensor, _on_meta, args), **kwargs)
    args = map_leaves(Tensor, _on_meta, args)
    key = op, repr(map_leaves(Tensor, _form, [args, kwargs])), torch.get_default_dtype()
    if (known := _KNOWN.get(key)) is not None:
        return args[0] if known == "its operand" else torch.empty_strided(*known[:2], dtype=known[2], device="meta")
    result = op(*args, **kwargs)
    if isinstance(result, Tensor) and len(_KNOWN) < _MOST_KNOWN and result.layout == torch.strided:
        if args and result is args[0]:
            _KNOWN[key] = "its operand"
        elif not op._schema.is_mutable and name_of(op) != "_unsafe_view" and not result.storage_offset():
            _KNOWN[key] = _form(result)
    return result


def _on_meta(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_meta else tensor.to("meta")


def _form(tensor: Tensor) -> tuple[Shape, Shape, torch.dtype]:
    return tuple(tensor.shape), tensor.stride(), tensor.dtype


class Meter(TorchDispatchMode):
    """It counts once `is_counting` is set."""

    def __init__(self) -> None:
        super().__init__()
        self._counters = flop_registry
        self.is_counting = False
        self.intermediates: list[Shape] = []  # of each tensor that is computed
        self.operations = 0  # of matrix products and convolutions
        self.peak_bytes = 0  # of those tensors, held at once
        self._held: dict[StorageWeakRef, int] = {}
        self._at_most = 0
        self._made: list[StorageWeakRef] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = run_without_memory(op, args, kwargs or {})
        if isinstance(result, Tensor) and result.layout == torch.strided and not op.is_view:
            self._made.append(StorageWeakRef(result.untyped_storage()))
        if self.is_counting and not op.is_view:
            self._count(op, args, kwargs or {}, result)
        return result

    def is_remembered(self) -> bool:
        """Whether the code that ran has kept one of its tensors, as a cache of tables does."""
        if any(not storage.expired() for storage in self._made):
            gc.collect()
        return any(not storage.expired() for storage in self._made)

    def _count(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        made = [leaf for leaf in flat(result) if isinstance(leaf, Tensor)]
        self.intermediates += [tuple(tensor.shape) for tensor in made]
        if count := self._counters.get(op.overloadpacket):
            self.operations += count(*args, **kwargs, out_val=result)
        if not op._schema.is_mutable:
            new = {StorageWeakRef(tensor.untyped_storage()): tensor.untyped_storage().nbytes() for tensor in made}
            self._held |= new
            self._at_most += sum(new.values())
        if self._at_most > _PEAK_ACCURACY * self.peak_bytes:
            self._held = {storage: nbytes for storage, nbytes in self._held.items() if not storage.expired()}
            self._at_most = sum(self._held.values())
            self.peak_bytes = max(self.peak_bytes, self._at_most)
