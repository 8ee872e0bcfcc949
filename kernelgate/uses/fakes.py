"""Holding the custom operators that a call makes to their fakes."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch._library.simple_registry import singleton as registry
from torch._subclasses.fake_tensor import MetadataMismatchError
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from kernelgate.model.codes import FindingKind
from kernelgate.protocol.faults import MAX_ERROR_CHARS, FaultError

_BUILT_IN = ("aten", "prims", "inductor", "_c10d_functional", "c10d", "quantized", "mkldnn", "onednn", "debugprims")


def _with_fakes() -> set[str]:
    named = (name for name, entry in registry._data.items() if entry.fake_impl.kernel is not None)
    return {name for name in named if name.partition("::")[0] not in _BUILT_IN}


_TORCHS_OWN = _with_fakes()


class _Calls(TorchDispatchMode):
    def __init__(self, names: set[str]) -> None:
        super().__init__()
        self._names = names
        self.first: dict[Any, Any] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.name() in self._names and op not in self.first:
            self.first[op] = tree_map_only(Tensor, _copied, (args, kwargs or {}))
        return op(*args, **(kwargs or {}))


def _copied(tensor: Tensor) -> Tensor:
    return torch._prims_common.clone_preserve_strides(tensor.detach())


@contextlib.contextmanager
def checking_fakes() -> Iterator[None]:
    """An operator without a fake promises nothing, so only a fake that disagrees is a fault."""
    calls = _Calls(names := _with_fakes() - _TORCHS_OWN)
    with calls if names else contextlib.nullcontext():
        yield
    for op, (args, kwargs) in calls.first.items():
        check = functools.partial(torch.library.opcheck, test_utils="test_faketensor", raise_exception=False)
        for error in check(op, args, kwargs).values():
            if isinstance(error, MetadataMismatchError):
                why = " ".join(str(error).split())[:MAX_ERROR_CHARS]
                raise FaultError(FindingKind.WRONG_FAKE, f"the fake of {op.name()} differs from its result: {why}")
