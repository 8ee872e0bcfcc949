"""The random draws of one call: what they were and which results they reach, or others in their place."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from kernelgate.aten.dtypes import dtype_name
from kernelgate.aten.operations import name_of, named_arguments
from kernelgate.aten.tape import flat

BERNOULLI, UNKNOWN = "bernoulli", "an unknown law"
# These may act as switches, one for each element. A uniform draw does if it is only compared with a number.
_SWITCHES = (BERNOULLI, "rand", "rand_like", "uniform")
_LAWS: dict[str, tuple[str, dict[str, Any]]] = {
    **dict.fromkeys(("rand", "rand_like", "uniform"), ("uniform", {"from": 0, "to": 1})),
    **dict.fromkeys(("randn", "randn_like", "normal"), ("normal", {"mean": 0, "std": 1})),
    BERNOULLI: (BERNOULLI, {"p": None}),
}


def is_draw(op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Attention and dropout are tagged as random whatever their arguments."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    given = named_arguments(op, args, kwargs)
    return given.get("dropout_p") != 0 and given.get("training", given.get("train")) is not False


def law_of(op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> str:
    """Equal for two draws of which either can stand for the other."""
    given, (name, defaults) = named_arguments(op, args, kwargs), _LAWS.get(name_of(op), ("", {}))
    settings: list[Any] = [given.get(key, default) for key, default in defaults.items()]
    if not name or given.get("generator") is not None or not all(isinstance(x, int | float) for x in settings):
        return UNKNOWN
    numbers = [f"{number:.12g}" for number in settings] + [dtype_name(result.dtype)] * (name != BERNOULLI)
    return f"{name}({', '.join(numbers)}) of {result.numel()} elements"


def dropout_in_steps(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """A GPU's `native_dropout`, as a CPU takes it."""
    mask = torch.empty_like(x).bernoulli_(1 - p)
    return x * mask * (1 / (1 - p) if p < 1 else 0.0), mask.bool()


class Draws(TorchDispatchMode):
    """`state` reads the generator's. A draw's law is unknown if the code sets that, as it could to repeat a mask."""

    def __init__(self, state: Callable[[], object], given: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self._given = None if given is None else iter(given)
        self._state, self._last_state = state, state()
        self.drawn: list[Tensor] = []
        self._laws: list[str] = []
        self.are_switches = True
        self._reached: set[int] = set()
        self._left_torch = False

    @property
    def laws(self) -> list[str]:
        return self._laws + [UNKNOWN] * (self._state() != self._last_state)

    def reaches(self, tensor: Tensor) -> bool:
        return self._left_torch or tensor.untyped_storage()._cdata in self._reached

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (draws := is_draw(op, args, kwargs)) and name_of(op) == "native_dropout":
            with self:
                return dropout_in_steps(*args)
        self._laws = self.laws if draws else self._laws
        result = op(*args, **kwargs)
        if draws:
            self._laws.append(law_of(op, args, kwargs, result))
            self._last_state = self._state()
        if self._given is None:
            self._follow(op, draws, [args, list(kwargs.values())], result)
        elif draws and isinstance(result, Tensor):
            values = next(self._given, None)
            if values is not None and values.numel() == result.numel():
                result.copy_(values.reshape(result.shape))
        return result

    def _follow(self, op: Any, draws: bool, given: Any, result: Any) -> None:
        is_reached = draws or any(self.reaches(leaf) for leaf in flat(given) if isinstance(leaf, Tensor))
        results = [leaf for leaf in flat(result) if isinstance(leaf, Tensor)]
        self._left_torch |= is_reached and name_of(op) == "_local_scalar_dense"
        if draws:
            self.drawn += [tensor.clone() for tensor in results]
            self.are_switches &= name_of(op) in _SWITCHES
        for tensor in results:  # a freed storage's address is used again
            (self._reached.add if is_reached else self._reached.discard)(tensor.untyped_storage()._cdata)
