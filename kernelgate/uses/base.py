"""What a use is, and the ordinary one: a training call, with its backward pass straight after it."""

import contextlib
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from kernelgate.model.report import ORDINARY, Case, Point
from kernelgate.protocol.calls import Call

USES: dict[str, "Use"] = {}

Phrases = Iterator[list[Case]]  # each is a few calls that belong together


@dataclass(frozen=True)
class Facts:
    """What is known about the case that calls are made from."""

    call: Call
    inputs: dict[str, Tensor]
    free_integers: list[str]
    free_layouts: list[str]
    has_free_upstream: bool  # its layout may vary
    other_sizes: list[list[Point]]  # for some sizes that the same module takes: the least and the greatest
    alike: list[Case]  # cases at other points, for the branches that the point chooses
    rng: random.Random


class Use:
    """A subclass is a new use. All that it does applies to the reference and to the submission alike."""

    name: ClassVar[str] = ORDINARY
    expected_as: ClassVar[str | None] = None  # the use whose results are due, if it is another
    suits_steps: ClassVar[bool] = False  # `forward_backward` promises it too
    suits_peers: ClassVar[bool] = False  # so does a kernel for another harness's problem
    may_decline: ClassVar[bool] = False  # by raising
    waits: ClassVar[bool] = False  # its backward pass comes after the next call that does not wait
    changes_weights: ClassVar[bool] = False
    means_nan: ClassVar[bool] = False  # results that are not finite are its purpose
    # For a script: lines before the call, what the call is made under, the call, and the backward pass.
    script_before: ClassVar[str] = ""
    script_under: ClassVar[str] = ""
    script_call: ClassVar[str] = "f({arguments})"
    script_backward: ClassVar[str] = "gradients(y, leaves)"

    def __init_subclass__(cls) -> None:
        USES[cls.name] = cls()

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        """None where it does not apply."""
        return iter(())

    def of(self, base: Case, *names: str, **changes: object) -> Case:
        return base.but(use=self.name, use_of=list(names), **changes)

    def vary(self, tensors: dict[str, Tensor], case: Case) -> dict[str, Tensor]:
        """New values for some inputs or parameters, drawn from torch's global generator."""
        return {}

    def prepare(self, inputs: dict[str, Tensor], module: torch.nn.Module | None, names: list[str]) -> None:
        pass

    def context(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def forward(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        with self.context():
            return function(*args, **kwargs)

    def backward(self, outputs: list[Tensor], inputs: list[Tensor], upstream: list[Tensor]) -> list[Tensor | None]:
        return list(torch.autograd.grad(outputs, inputs, upstream, allow_unused=True))


USES[ORDINARY] = Use()


def somewhere(tensor: Tensor) -> int:
    """A flat index, and not the first, which a cache is likeliest to look at."""
    return int(torch.randint(1, tensor.numel(), ())) if tensor.numel() > 1 else 0
