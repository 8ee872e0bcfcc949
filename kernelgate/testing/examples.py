"""Example inputs as the text of a `make_inputs`, in which each dimension can follow a size of the domain."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from kernelgate.model.errors import UsageError


@dataclass(eq=False)
class Extent:
    """A dimension of a tensor, the bound of its indices, or a Python int."""

    name: str
    example: int
    size: str | None = None  # the size of the domain that it follows
    factor: Fraction = Fraction(1)

    def __str__(self) -> str:
        if self.size is None:
            return str(self.example)
        times = f"{self.factor.numerator} * " if self.factor.numerator > 1 else ""
        return times + self.size + (f" // {self.factor.denominator}" if self.factor.denominator > 1 else "")


@dataclass(eq=False)
class Example:
    """One tensor."""

    name: str
    tensor: Any
    dims: list[Extent] = field(init=False)
    bound: Extent | None = None  # that its values, if they are indices, stay under

    def __post_init__(self) -> None:
        self.dims = [Extent(f"{self.name}_{at}", size) for at, size in enumerate(self.tensor.shape)]

    @property
    def is_integer(self) -> bool:
        return not (self.tensor.is_floating_point() or self.tensor.is_complex()) and "bool" not in str(
            self.tensor.dtype
        )

    @property
    def is_kept(self) -> bool:
        """Values with a structure, such as offsets and causal masks, cannot be drawn again."""
        flat = self.tensor.detach().flatten()
        if not flat.numel():
            return True
        if self.is_integer:
            return bool((flat[1:] >= flat[:-1]).all())
        if "bool" in str(flat.dtype):
            return bool(self.tensor.dim() != 1)
        return "float4" in str(flat.dtype) or not bool((flat.real.float().abs() < 1e9).all())

    def text(self, kept: list[Any]) -> str:
        tensor = self.tensor.detach()
        gradient = ".requires_grad_()" if self.tensor.requires_grad else ""
        if self.is_kept:
            kept.append(tensor.cpu())
            return f"KEPT[{len(kept) - 1}].clone(){gradient}"
        order = sorted(range(tensor.dim()), key=lambda at: -tensor.stride(at))
        order = sorted(order) if tensor.is_contiguous() or 0 in tensor.stride() else order
        shape = f"[{', '.join(str(self.dims[at]) for at in order)}]"
        back = "" if order == sorted(order) else f".permute({[order.index(at) for at in sorted(order)]})"
        return f"{self._drawn(tensor, shape)}.to({tensor.dtype}){back}{gradient}"

    def _drawn(self, tensor: Any, shape: str) -> str:
        if tensor.is_complex():
            return f"torch.randn({shape}, dtype=torch.complex128)"
        if self.is_integer:
            return self._integers(tensor, shape)
        values = tensor.double()
        low, high, mean = float(values.min()), float(values.max()), float(values.mean())
        if "bool" in str(tensor.dtype):
            return f"(torch.rand({shape}) < {mean:.2g})"
        if low >= 0 or high <= 0:
            return f"torch.empty({shape}).uniform_({low:.3g}, {high:.3g})"
        return f"torch.randn({shape}).mul({float(values.square().mean().sqrt()):.1g})"

    def _integers(self, tensor: Any, shape: str) -> str:
        low, high, negative = int(tensor.min()), int(tensor.max()), tensor[tensor < 0]
        ignored = len(negative) / tensor.numel() if len(negative.unique()) == 1 and high >= 0 else 0  # as -100 is
        if self.bound is None:
            drawn = f"torch.randint({0 if ignored else low}, {high + 1}, {shape})"
        elif tensor.unique().numel() == tensor.numel():
            drawn = f"distinct({self.bound}, {shape})"
        else:
            drawn = f"torch.randint({self.bound}, {shape})"
        return f"{drawn}.masked_fill(torch.rand({shape}) < {ignored:.2g}, {low})" if ignored else drawn


DISTINCT = """def distinct(bound, shape):
    count = torch.Size(shape).numel()
    return torch.randperm(max(bound, count))[:count].remainder(bound).view(shape)


"""


class Template:
    def __init__(self, inputs: Any, names: list[str]) -> None:
        self.tensors: list[Example] = []
        self.integers: list[Extent] = []
        self._taken: set[str] = set()
        if isinstance(inputs, Mapping):
            self._root: Any = {key: self._read(value, key) for key, value in inputs.items()}
        else:
            self._root = tuple(self._read(value, name) for value, name in zip(inputs, names, strict=False))

    def _read(self, value: Any, name: str) -> Any:
        torch = sys.modules["torch"]
        if isinstance(value, Mapping):
            return {key: self._read(item, f"{name}_{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            items = [self._read(item, f"{name}{at}") for at, item in enumerate(value)]
            return items if isinstance(value, list) else tuple(items)
        name = "".join(char if char.isalnum() else "_" for char in name)
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        if isinstance(value, torch.Tensor):
            self.tensors.append(Example(name, value))
            return self.tensors[-1]
        if type(value) is int:
            self.integers.append(Extent(name, value))
            return self.integers[-1]
        if value is None or isinstance(value, bool | float | str | torch.dtype):
            return value
        raise UsageError(
            f"the example {name} is a {type(value).__name__}; bind it on both sides with functools.partial"
        )

    def source(self, sizes: list[str]) -> tuple[str, list[Any]]:
        """With the tensors that it knows as `KEPT`."""
        kept: list[Any] = []
        items = self._root.items() if isinstance(self._root, dict) else ((None, item) for item in self._root)
        lines = "".join(f"        {'' if key is None else f'{key!r}: '}{_text(item, kept)},\n" for key, item in items)
        opening, closing = "{}" if isinstance(self._root, dict) else "()"
        text = f"def make_inputs({', '.join(sizes)}):\n    return {opening}\n{lines}    {closing}\n"
        return (DISTINCT if "distinct(" in text else "") + text, kept


def _text(value: Any, kept: list[Any]) -> str:
    if isinstance(value, Example):
        return value.text(kept)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_text(item, kept)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = "".join(f"{_text(item, kept)}, " for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if isinstance(value, float):
        return f"float('{value}')" if "n" in repr(value) else repr(value)
    return str(value) if isinstance(value, Extent) else repr(value)
