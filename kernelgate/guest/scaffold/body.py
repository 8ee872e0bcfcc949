"""A trace together with all that it assumed, which is one body of the printed file."""

import functools
import re
from dataclasses import dataclass, field
from typing import Any

import torch

from kernelgate.guest.scaffold.expressions import literal
from kernelgate.guest.scaffold.names import Names, identifier
from kernelgate.guest.scaffold.program import Program, Value, mapped
from kernelgate.guest.scaffold.samples import Sample
from kernelgate.guest.scaffold.sizes import Sizes

Retyping = dict[torch.dtype, torch.dtype]


@dataclass(eq=False)
class Body:
    sample: Sample
    sizes: Sizes
    names: Names
    program: Program
    step: bool
    multiples: dict[str, int]  # free sizes that were taken for multiples of a number
    fixed: dict[str, int] = field(default_factory=dict)  # free sizes that were traced at one value
    signed: set[str] = field(default_factory=set)  # integers of which no sign was assumed
    floats: dict[str, str] = field(default_factory=dict)  # the names of float arguments, by path
    unread: set[str] = field(default_factory=set)  # attributes of a module
    assumptions: list[str] = field(default_factory=list)
    retypings: list[Retyping] = field(default_factory=list)  # other dtypes in which the trace is the same

    def is_unread(self, path: str) -> bool:
        return any(path[: found.start()] in self.unread for found in re.finditer(r"[.\[]|$", path))

    @functools.cached_property
    def read(self) -> dict[str, Any]:
        """The leaves that the trace may depend on."""
        leaves = self.sample.leaves.items()
        return {path: leaf for path, leaf in leaves if isinstance(leaf, torch.Tensor) or not self.is_unread(path)}

    @property
    def dtypes(self) -> dict[str, torch.dtype]:
        """Of tensors, and of arguments that are dtypes, by path."""
        found = {path: getattr(leaf, "dtype", leaf) for path, leaf in self.read.items()}
        return {path: one for path, one in found.items() if isinstance(one, torch.dtype)}

    @property
    def variable_dtypes(self) -> dict[torch.dtype, str]:
        """The dtypes that are read from an input, with its path. References name float32 for its own sake."""
        found = reversed(self.dtypes.items())
        return {dtype: path for path, dtype in found if dtype.is_floating_point and dtype != torch.float32}

    @functools.cached_property
    def named(self) -> dict[Any, str]:
        """The variables that hold those dtypes, and under `torch.device` the one that holds the device."""
        found: dict[Any, str] = {}
        for dtype, path in self.variable_dtypes.items():
            is_argument = path.isidentifier() and isinstance(self.sample.leaves[path], torch.dtype)
            wanted = "dtype" if len(self.variable_dtypes) == 1 else f"{identifier(path)}_dtype"
            found[dtype] = path if is_argument else self.names.fresh(wanted)
        return found | ({torch.device: self.names.fresh("device")} if self.program.inputs else {})

    def spell(self, value: Any) -> str:
        return (
            self.named[value] if isinstance(value, torch.dtype) and value in self.named else literal(value, self.spell)
        )

    def retyping_into(self, other: "Body") -> Retyping | None:
        """The change of dtypes under which this body is the other, once casts that do nothing are left out."""
        mine, theirs = self.dtypes, other.dtypes
        if mine.keys() != theirs.keys():
            return None
        retyping = {dtype: theirs[path] for dtype, path in self.variable_dtypes.items()}
        if all(old == new for old, new in retyping.items()):
            return None
        return retyping if self._essence(retyping) == other._essence({}) else None

    def _essence(self, retyping: Retyping) -> str:
        numbers: dict[Value, int] = {}

        def plain(leaf: Any) -> Any:
            if isinstance(leaf, Value):
                return numbers.setdefault(leaf, len(numbers)), plain(leaf.dtype)
            if isinstance(leaf, torch.Tensor):
                return plain(leaf.dtype), leaf.dim(), leaf.requires_grad
            return retyping.get(leaf, leaf) if isinstance(leaf, torch.dtype) else leaf

        program, sample = self.program, self.sample
        constants = {
            path: leaf for path, leaf in self.read.items() if type(leaf) is not int and path not in self.floats
        }
        parts: list[Any] = [sample.structure, sample.module_types, self.sizes.products]
        parts += [self.fixed, self.multiples, self.assumptions]
        parts += mapped([constants, program.inputs, list(program.upstream.values())], plain)
        aliases: dict[Value, Value] = {}

        def described(nesting: Any) -> Any:
            return mapped(nesting, lambda leaf: plain(aliases.get(leaf, leaf) if isinstance(leaf, Value) else leaf))

        for operation in program.operations:
            if operation.target == "to" and plain(operation.args[0].dtype) == plain(operation.result.dtype):
                aliases[operation.result] = aliases.get(operation.args[0], operation.args[0])
            else:
                parts.append([str(operation.target), described([operation.args, operation.kwargs, operation.result])])
        return repr([parts, described([program.result, program.gradients])])
