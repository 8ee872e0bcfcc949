"""The interpreter builds the same few types again for every operation. They never change, so build each once."""

from typing import Any

import triton.language as tl

_stock_block_type = tl.block_type.__init__
_stock_tensor = tl.tensor.__init__
_block_types: dict[object, dict[str, Any]] = {}
_tensors: dict[object, dict[str, Any]] = {}


def _identity(dtype: Any) -> object:
    """A pointer type's name says what it points to, but not whether it may be written through."""
    return dtype.name, getattr(dtype.scalar, "const", None)


def _block_type(self: Any, element_ty: Any, shape: Any) -> None:
    key = _identity(element_ty), *[getattr(size, "value", size) for size in shape]
    if key not in _block_types:
        _stock_block_type(self, element_ty, shape)
        _block_types[key] = dict(self.__dict__)
    self.__dict__.update(_block_types[key])


def _tensor(self: Any, handle: Any, type: Any) -> None:
    key = _identity(type)
    if key not in _tensors:
        _stock_tensor(self, None, type)
        _tensors[key] = dict(self.__dict__)
    self.__dict__.update(_tensors[key])
    self.handle = handle


def install() -> None:
    tl.block_type.__init__ = _block_type
    tl.tensor.__init__ = _tensor
