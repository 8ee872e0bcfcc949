"""The random draws of one call: what they were and which results they reach, or others in their place."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from kernelgate.aten.operations import name_of
from kernelgate.aten.tape import flat

# These may act as switches, one for each element. A uniform draw does if it is only compared with a number.
_SWITCHES = ("bernoulli", "rand", "rand_like", "uniform")


class Draws(TorchDispatchMode):
    def __init__(self, given: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self._given = None if given is None else iter(given)
        self.drawn: list[Tensor] = []
        self.are_switches = True
        self._reached: set[int] = set()
        self._left_torch = False

    def reaches(self, tensor: Tensor) -> bool:
        return self._left_torch or tensor.untyped_storage()._cdata in self._reached

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(op)
        if name == "native_dropout" and args[2] is not False:  # a GPU's, in the steps that a CPU's takes
            with self:
                mask = torch.empty_like(args[0]).bernoulli_(1 - args[1])
                return args[0] * mask * (1 / (1 - args[1]) if args[1] < 1 else 0.0), mask.bool()
        is_draw = torch.Tag.nondeterministic_seeded in op.tags and name != "native_dropout"
        if is_draw and self._given is not None:
            values = next(self._given)
            return args[0].copy_(values) if op._schema.is_mutable else values.clone()
        result = op(*args, **kwargs)
        if self._given is None:
            self._follow(op, is_draw, [args, list(kwargs.values())], result)
        return result

    def _follow(self, op: Any, is_draw: bool, given: Any, result: Any) -> None:
        is_reached = is_draw or any(self.reaches(leaf) for leaf in flat(given) if isinstance(leaf, Tensor))
        results = [leaf for leaf in flat(result) if isinstance(leaf, Tensor)]
        self._left_torch |= is_reached and name_of(op) == "_local_scalar_dense"
        if is_draw:
            self.drawn += [tensor.clone() for tensor in results]
            self.are_switches &= name_of(op) in _SWITCHES
        for tensor in results:  # a freed storage's address is used again
            (self._reached.add if is_reached else self._reached.discard)(tensor.untyped_storage()._cdata)
