"""Working out, from example inputs, which dimensions go together and may vary.

The reference decides: it is called here, in the caller's process, on other sizes. The kernel is never asked, since a
size that it mishandles is what a check is for.
"""

import contextlib
import copy
import inspect
import itertools
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from kernelgate.model.errors import UsageError
from kernelgate.testing.examples import Example, Extent, Template

LEAST_TOP = 64  # of a size's range, which also reaches twice the example
MOST_GROUPINGS = 300  # that are tried for one dimension
_STEPS = (1, 2, 4, 8, 16, 32, 64, 128)
_MOST_FACTOR = 8


@dataclass
class Chosen:
    source: str  # defines `make_inputs`
    kept: list[Any]
    domain: dict[str, Any]
    example: dict[str, int]

    def narrowed(self, given: Mapping[str, Any]) -> "Chosen":
        """With the caller's own values for some sizes."""
        if unknown := [name for name in given if name not in self.domain]:
            raise UsageError(f"DOMAIN has {unknown[0]}, but the sizes of these examples are {', '.join(self.domain)}")
        return Chosen(self.source, self.kept, {**self.domain, **given}, self.example)

    def __str__(self) -> str:
        return f"{self.source}\n\nDOMAIN = {self.domain}"


def choose(reference: Callable[..., Any], inputs: Any) -> Chosen:
    torch = sys.modules["torch"]
    inputs = inputs if isinstance(inputs, tuple | list | Mapping) else (inputs,)
    with torch.random.fork_rng([]), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.default_generator.manual_seed(0)
        return _Search(reference, Template(inputs, _parameters(reference, len(inputs)))).run()


def _parameters(function: Any, count: int) -> list[str]:
    names = []
    with contextlib.suppress(TypeError, ValueError):
        listed = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [each.name for each in listed if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return names + [f"input{at}" for at in range(len(names), count)]


class _Search:
    def __init__(self, reference: Callable[..., Any], template: Template) -> None:
        self._torch, self._template = sys.modules["torch"], template
        self._reference = copy.deepcopy(reference) if isinstance(reference, self._torch.nn.Module) else reference
        self._ranges: dict[str, range] = {}
        self._least: dict[str, int] = {}  # a small point that works, at which further calls are quick
        self._device = None
        if self._error({}) is not None and template.tensors:  # it may hold tensors of its own on a GPU
            self._device = template.tensors[0].tensor.device
        if error := self._error({}):
            raise UsageError(
                f"on inputs like the examples, the reference raises {error!r}; give make_inputs and DOMAIN"
            )

    def run(self) -> Chosen:
        drawn = [each for each in self._template.tensors if not each.is_kept]
        for each in (each for each in drawn if each.is_integer):
            each.bound = self._bound(each)
        dims = [dim for each in drawn for dim in each.dims if dim.example > 1]
        bounds = [each.bound for each in drawn if each.bound]
        fixed: list[Extent] = []
        while culprit := self._vary([dim for dim in dims if dim not in fixed], bounds):
            fixed += [dim for dim in dims if dim.size == culprit]
        example = {dim.name: dim.example for dim in dims if dim.name in self._ranges}
        return Chosen(*self._template.source(list(self._ranges)), dict(self._ranges), example)

    def _vary(self, dims: list[Extent], bounds: list[Extent]) -> str | None:
        """Returns a size whose greatest value does not go with the others' least, such as a window's."""
        self._ranges, self._least = {}, {}
        for each in (
            *(dim for example in self._template.tensors for dim in example.dims),
            *bounds,
            *self._template.integers,
        ):
            each.size = None
        for dim in dims:
            if dim.size is None:
                others = [each for each in (*dims, *bounds, *self._template.integers) if each is not dim]
                self._free(dim, [each for each in others if each.size is None and each.example > 1], bounds)
        return next((name for name, sizes in self._ranges.items() if self._error({name: sizes[-1]})), None)

    def _free(self, dim: Extent, others: list[Extent], bounds: list[Extent]) -> None:
        """Let it vary with the fewest others that must follow it, if there are any such."""
        equal = [each for each in others if each.example == dim.example]
        related = [each for each in others if each not in equal and _is_multiple(each.example, dim.example)]
        # No call shows that these belong to it: a count that is too small, or indices that leave out the last rows.
        implied = [each for each in equal if each in bounds or (each in self._template.integers and each.example > 3)]
        free = [each for each in (*equal, *related) if each not in implied]
        groupings = (group for count in range(len(free) + 1) for group in itertools.combinations(free, count))
        for group in itertools.islice(groupings, MOST_GROUPINGS):
            for members in ([dim, *group, *implied], [dim, *group])[: 1 + bool(implied)]:
                for each in members:
                    each.size, each.factor = dim.name, Fraction(each.example, dim.example)
                if sizes := self._range(dim, max(each.factor.denominator for each in members)):
                    self._ranges[dim.name], self._least[dim.name] = (
                        sizes,
                        min(dim.example, sizes[min(2, len(sizes) - 1)]),
                    )
                    return
                for each in members:
                    each.size = None

    def _range(self, dim: Extent, unit: int) -> range | None:
        def works(size: int) -> bool:
            return self._error({dim.name: size}) is None

        if not works(2 * dim.example):
            return None
        steps = (step * unit for step in _STEPS if dim.example % (step * unit) == 0)
        step = next((step for step in steps if all(works(dim.example + step * n) for n in (1, 2, 3))), dim.example)
        least = next((size for size in _doubling(step, dim.example) if works(size)), dim.example)
        return range(least, max(2 * dim.example, LEAST_TOP) + 1, step)

    def _bound(self, indices: Example) -> Extent | None:
        """The size that the reference takes the last index of, and not the next."""
        top, found = int(indices.tensor.max()), None
        sizes = sorted({dim.example for each in self._template.tensors for dim in each.dims if dim.example > top})
        for size in sizes if self._device is None else ():  # a GPU does not survive a bad index
            if self._error({}, indices, size - 1) is None and self._error({}, indices, size) is not None:
                found = Extent(f"{indices.name}_bound", size)
        return found

    def _error(self, sizes: dict[str, int], indices: Example | None = None, filled_with: int = 0) -> Exception | None:
        point = self._least | sizes
        source, kept = self._template.source(list(point))
        names: dict[str, Any] = {"torch": self._torch, "KEPT": kept}
        try:
            exec(source, names)
            inputs = names["make_inputs"](**point)
            leaves, nesting = self._torch.utils._pytree.tree_flatten(inputs)
            tensors = [at for at, leaf in enumerate(leaves) if isinstance(leaf, self._torch.Tensor)]
            for at, example in zip(tensors, self._template.tensors, strict=True):
                leaves[at] = leaves[at].to(self._device or "cpu")
                leaves[at] = leaves[at].fill_(filled_with) if example is indices else leaves[at]
            inputs = self._torch.utils._pytree.tree_unflatten(leaves, nesting)
            self._reference(**inputs) if isinstance(inputs, dict) else self._reference(*inputs)
        except Exception as error:
            return error
        return None


def _is_multiple(size: int, other: int) -> bool:
    small, large = sorted((size, other))
    return large % small == 0 and large // small <= _MOST_FACTOR


def _doubling(step: int, limit: int) -> Iterator[int]:
    size = step
    while size < limit:
        yield size
        size = size + step if size < 8 * step else 2 * size
