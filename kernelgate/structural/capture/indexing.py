"""Operators that move elements. PyTorch runs each on the elements' numbers, which shows where they go."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelgate.aten.tape import map_leaves
from kernelgate.structural.capture import nodes
from kernelgate.structural.capture.nodes import Node

aten = torch.ops.aten
Arguments = dict[str, Any]  # by their names in the schema, with plain tensors
Read = Callable[[str], Any]  # an argument, with nodes for its tensors

# By operator, the argument whose elements it moves. Whatever else it writes is zero, or its `value`.
GATHERS = {
    **dict.fromkeys(("cat", "stack"), "tensors"),
    **dict.fromkeys(("index", "_unsafe_index", "index_select", "gather", "take", "flip", "roll", "repeat"), "self"),
    **dict.fromkeys(("triu", "tril", "diag_embed", "constant_pad_nd"), "self"),
    **dict.fromkeys(("slice_backward", "select_backward", "diagonal_backward"), "grad_output"),
    "embedding": "weight",
}
INDICES = ("index", "indices")


def _numbered(shape: tuple[int, ...], first: int = 0) -> Tensor:
    return torch.arange(first, first + math.prod(shape)).view(shape)


def _on_cpu(arguments: Arguments) -> Arguments:
    result: Arguments = map_leaves(Tensor, Tensor.cpu, arguments)
    return result


def _gather(func: Any, name: str, arguments: Arguments, read: Read) -> Node:
    moved = GATHERS[name]
    sources = [nodes.node(arguments.get("value", 0))]

    def number(source: Node) -> Tensor:
        sources.append(source)
        return _numbered(source.shape, sum(earlier.size for earlier in sources[:-1]))

    given = {key: value for key, value in arguments.items() if key not in (moved, "value")}
    positions = func(**_on_cpu(given), **{moved: map_leaves(Node, number, read(moved))}).contiguous().numpy()
    if positions.all():
        return nodes.take(sources[1:], np.asarray(positions - 1))
    return nodes.take(sources, positions)


def _put(base: Node, positions: Tensor, values: Node, *, add: bool) -> Node:
    array = positions.contiguous().numpy()
    return Node("put_add" if add else "put", (base, values.expand(array.shape)), base.shape, array=array)


def _corner(source: Node, shape: torch.Size) -> Node:
    """`scatter` reads only as much of its source as the index covers."""
    return source.view(shape, nodes.row_major(source.shape)) if len(shape) == len(source.shape) else source


def _scatter(name: str, arguments: Arguments, read: Read) -> Node | None:
    if arguments.get("reduce") not in (None, "add"):
        return None
    base, given = read("self"), _on_cpu({key: arguments[key] for key in INDICES if key in arguments})
    numbers = _numbered(base.shape)
    if name in ("index_put", "_index_put_impl", "_unsafe_index_put"):
        return _put(base, aten.index(numbers, given["indices"]), read("values"), add=arguments["accumulate"])
    if name in ("scatter", "scatter_add"):
        values = _corner(read("src"), given["index"].shape) if "src" in arguments else nodes.node(arguments["value"])
        add = name == "scatter_add" or arguments.get("reduce") == "add"
        return _put(base, numbers.gather(arguments["dim"], given["index"]), values, add=add)
    values = nodes.node(read("source" if "source" in arguments else "value")) * arguments.get("alpha", 1)
    return _put(base, numbers.index_select(arguments["dim"], given["index"]), values, add=name == "index_add")


def _embedding_backward(arguments: Arguments, read: Read) -> Node | None:
    if arguments["scale_grad_by_freq"]:
        return None
    gradient, indices = read("grad_output"), arguments["indices"].cpu()
    table = nodes.full((arguments["num_weights"], gradient.shape[-1]), 0)
    counts = nodes.constant((indices != arguments["padding_idx"])[..., None].numpy())
    return _put(table, _numbered(table.shape)[indices], nodes.where(counts, gradient, 0), add=True)


_SCATTERS = (
    *("index_put", "_index_put_impl", "_unsafe_index_put", "scatter", "scatter_add"),
    *("index_add", "index_copy", "index_fill"),
)
OPERATORS = frozenset((*GATHERS, *_SCATTERS, "embedding_dense_backward"))


def moved(func: Any, name: str, arguments: Arguments, read: Read) -> Node | None:
    """For indices that no float input reaches. `func` writes to none of its arguments."""
    if name in GATHERS:
        return _gather(func, name, arguments, read)
    return _scatter(name, arguments, read) if name in _SCATTERS else _embedding_backward(arguments, read)


def chosen(name: str, arguments: Arguments, read: Read) -> Node | None:
    """For indices that depend on values, as from `max` or a mask: a choice among all that they could pick."""
    if name in ("index_put", "_index_put_impl"):
        masks, values = read("indices"), read("values")
        is_mask = len(masks) == 1 and arguments["indices"][0].dtype == torch.bool
        if not (is_mask and values.size == 1 and not arguments["accumulate"]):
            return None
        base = read("self")
        mask = masks[0].reshape([*masks[0].shape, *[1] * (len(base.shape) - len(masks[0].shape))])
        return nodes.where(mask, values.reshape(()), base)
    if name not in ("gather", "scatter", "scatter_add") or arguments.get("reduce") or not read("self").shape:
        return None
    base, index = read("self"), read("index")
    dim = arguments["dim"] % len(base.shape)
    before, after = base.shape[:dim], base.shape[dim + 1 :]
    if (index.shape[:dim], index.shape[dim + 1 :]) != (before, after):
        return None
    candidates = nodes.constant(np.arange(base.shape[dim], dtype=np.float64).reshape(-1, *[1] * len(after)))
    spread = (*before, index.shape[dim], 1, *after)
    hits = 1 - nodes.differs(index.reshape(spread), candidates)
    if name == "gather":
        return nodes.where(hits, base.reshape((*before, 1, base.shape[dim], *after)), 0).sum(dim + 1, False)
    if name == "scatter" and index.shape[dim] != 1:
        return None
    values = (
        _corner(read("src"), arguments["index"].shape).reshape(spread) if "src" in arguments else arguments["value"]
    )
    if name == "scatter":
        return nodes.where(hits, values, base.reshape(hits.shape)).reshape(base.shape)
    return base + nodes.where(hits, values, 0).sum(dim, False)
