"""The tensors that captured code sees. They have no memory of their own, so nothing can read it unseen."""

import sys
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

import numpy as np
import torch
from torch import Tensor

from kernelgate.backends import origins, watch
from kernelgate.model.codes import Reason
from kernelgate.model.fusions import DECLARE
from kernelgate.structural.capture.memory import Cell


def refuse(why: str) -> NoReturn:
    """The refusal stands even if the code catches it."""
    now = watch.current
    inside = origins.library_line(now.root)
    now.stop(now.fault_here(Reason.NOT_CAPTURABLE, "in {}:{}, {}".format(*inside, why) if inside else why))


def _refusing(what: str) -> Callable[..., NoReturn]:
    return lambda *_, **__: refuse(f"it reaches a tensor's memory through {what}; {DECLARE}")


class Traced(Tensor):
    eager: Tensor
    cell: Cell
    dispatch: ClassVar[Callable[..., Any]]  # of the recorder

    @staticmethod
    def __new__(cls: type["Traced"], eager: Tensor, cell: Cell) -> "Traced":
        self: Traced = Tensor._make_wrapper_subclass(
            cls, eager.shape, eager.stride(), eager.storage_offset(), dtype=eager.dtype, device=eager.device
        )
        torch._C._set_throw_on_mutable_data_ptr(self)
        self.eager, self.cell = eager, cell
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Reached only on threads that the recorder's mode does not cover."""
        return Traced.dispatch(func, args, kwargs or {})

    def _constant(self, through: str) -> Tensor:
        if self.cell.varying:
            refuse(f"values that depend on its float inputs leave PyTorch through {through}")
        return self.eager

    def tolist(self) -> Any:
        with torch._C._DisableTorchDispatch():
            return self._constant(".tolist()").tolist()

    def numpy(self, *, force: bool = False) -> np.ndarray:
        with torch._C._DisableTorchDispatch():
            copy = np.array(self._constant(".numpy()").numpy(force=True))
        copy.flags.writeable = False  # a write would not reach the tensor
        return copy

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return f"tensor(..., size={tuple(self.shape)}, dtype={self.dtype})"

    def __format__(self, format_spec: str) -> str:
        return repr(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def data_ptr(self) -> int:
        """Triton's descriptors ask for it, to test its alignment."""
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("triton."):
            _refusing(".data_ptr()")()
        return self.eager.data_ptr()

    storage = _refusing(".storage()")
    __dlpack__ = _refusing("DLPack")
    __reduce_ex__ = _refusing("pickling")

    @property
    def data(self) -> Tensor:
        return super().data

    @data.setter
    def data(self, value: Tensor) -> None:
        refuse("it assigns to .data, which cannot be followed; use .copy_()")
