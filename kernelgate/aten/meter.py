"""What code costs, found on tensors that hold no memory."""

from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from kernelgate.aten.tape import flat

Shape = tuple[int, ...]


def run_without_memory(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Whatever device and generator the code names. A number that it reads out of a tensor is 1."""
    if op is torch.ops.aten._local_scalar_dense.default:
        return 1.0 if args[0].is_floating_point() else True if args[0].dtype == torch.bool else 1
    kwargs = kwargs | {key: new for key, new in (("device", "meta"), ("generator", None)) if key in kwargs}
    return op(*tree_map_only(Tensor, lambda tensor: tensor.to("meta"), args), **kwargs)


class Meter(TorchDispatchMode):
    """It counts once `is_counting` is set."""

    def __init__(self) -> None:
        from torch.utils.flop_counter import flop_registry  # it imports Triton, which must first be set to interpret

        super().__init__()
        self._counters = flop_registry
        self.is_counting = False
        self.steps: list[Shape] = []  # of each tensor that is computed
        self.operations = 0  # of matrix products and convolutions
        self.peak_bytes = 0  # of those tensors, held at once
        self._held: dict[StorageWeakRef, int] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = run_without_memory(op, args, kwargs or {})
        if self.is_counting and not op.is_view:
            self._count(op, args, kwargs or {}, result)
        return result

    def _count(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        made = [leaf for leaf in flat(result) if isinstance(leaf, Tensor)]
        self.steps += [tuple(tensor.shape) for tensor in made]
        if count := self._counters.get(op.overloadpacket):
            self.operations += count(*args, **kwargs, out_val=result)
        if not op._schema.is_mutable:
            self._held = {storage: nbytes for storage, nbytes in self._held.items() if not storage.expired()}
            self._held |= {StorageWeakRef(t.untyped_storage()): t.untyped_storage().nbytes() for t in made}
            self.peak_bytes = max(self.peak_bytes, sum(self._held.values()))
