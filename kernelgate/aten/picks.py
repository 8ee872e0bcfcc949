"""`topk` and `sort` that is not stable: among equal values, they may pick in any order."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernelgate.aten.operations import name_of, named_arguments


@dataclass(frozen=True)
class Pick:
    source: Tensor
    indices: Tensor
    dim: int
    is_exact: bool  # the source is an input, and not computed


def arguments(op: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """By their names, if the operation is one of these."""
    if name_of(op) not in ("topk", "sort") or kwargs.get("stable") or op._schema.is_mutable or not args[0].dim():
        return None
    return named_arguments(op, args, kwargs)


def in_order(given: dict[str, Any], order: Tensor) -> tuple[Tensor, Tensor]:
    """The operation, with ties going to whichever comes first in `order`."""
    dim, descending = given["dim"], given.get("largest", given.get("descending"))
    values, places = given["self"].index_select(dim, order).sort(dim=dim, descending=bool(descending), stable=True)
    count = given.get("k", len(order))
    return values.narrow(dim, 0, count), order[places.narrow(dim, 0, count)]


def order_of_run(run: int, length: int, device: torch.device) -> Tensor:
    """First to last, last to first, and then at random."""
    if run < 2:
        return torch.arange(length, device=device).flip([0] * run)
    return torch.randperm(length, generator=torch.Generator().manual_seed(run)).to(device)
