"""Nestings of tuples, lists and dicts: naming their leaves, and sending their shape as data."""

import inspect
from collections import namedtuple
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from kernelgate.aten.dtypes import dtype_name


def leaves(value: object, path: str) -> Iterator[tuple[str, Any]]:
    """Each leaf with its path, such as `data[2]` or `output['loss']`."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, f"{path}[{key!r}]")
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def refill(value: Any, path: str, tensors: Mapping[str, torch.Tensor]) -> Any:
    """The same nesting, with the tensors and floats at its leaves replaced."""
    if isinstance(value, Mapping):
        return {key: refill(item, f"{path}[{key!r}]", tensors) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [refill(item, f"{path}[{index}]", tensors) for index, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return tensors[path].item() if isinstance(value, float) else tensors.get(path, value)


def is_under(path: str, roots: list[str]) -> bool:
    return any(path == root or path.startswith((f"{root}[", f"{root}.")) for root in roots)


def encode(value: object, path: str, numbers: Mapping[str, float] | None = None) -> Any:
    """The nesting as JSON, with each tensor replaced by its path, and `numbers` at theirs."""
    if numbers and path in numbers:
        return numbers[path]
    if isinstance(value, torch.Tensor):
        return {"tensor": path}
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.dtype):
        return {"dtype": dtype_name(value)}
    if isinstance(value, Mapping):
        return {"dict": [[encode(key, path), encode(item, f"{path}[{key!r}]", numbers)] for key, item in value.items()]}
    if isinstance(value, tuple | list):
        items = [encode(item, f"{path}[{index}]", numbers) for index, item in enumerate(value)]
        if isinstance(value, list):
            return items
        return {"tuple": items, "fields": getattr(value, "_fields", None)}
    raise TypeError(f"{path} is a {type(value).__name__}, not a tensor, number, string, dtype, None or a nesting")


def decode(data: Any, tensors: Mapping[str, torch.Tensor]) -> Any:
    if isinstance(data, list):
        return [decode(item, tensors) for item in data]
    if not isinstance(data, dict):
        return data
    if "tensor" in data:
        return tensors[data["tensor"]]
    if "dtype" in data:
        return getattr(torch, data["dtype"])
    if "dict" in data:
        return {decode(key, tensors): decode(item, tensors) for key, item in data["dict"]}
    items = decode(data["tuple"], tensors)
    return namedtuple("Fields", data["fields"])(*items) if data["fields"] else tuple(items)


def parameter_names(function: Any, count: int, is_method: bool) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())[is_method:]
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "inputs")
    return [*names, *(f"{rest}[{index}]" for index in range(count))][:count]
