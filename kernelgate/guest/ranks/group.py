"""A process group in which a collective is what it computes: each member gets all tensors, and takes its part."""

import functools
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from kernelgate.aten.dtypes import dtype_name
from kernelgate.backends import watch
from kernelgate.guest.ranks.link import Deliver, Link, Pending
from kernelgate.model.codes import Reason
from kernelgate.protocol.collectives import Post

_c10d: Any = torch._C._distributed_c10d  # its signatures differ between versions
_COMBINED: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **{"SUM": torch.add, "AVG": torch.add, "PRODUCT": torch.mul, "MIN": torch.minimum, "MAX": torch.maximum},
    **{"BAND": torch.bitwise_and, "BOR": torch.bitwise_or, "BXOR": torch.bitwise_xor},
}


def _not_modelled(what: str) -> Any:
    watch.current.stop(watch.current.fault_here(Reason.NOT_EMULATED, f"simulated ranks have no {what}"))


def _operation(options: Any) -> str:
    if isinstance(options, str):
        return options.upper()
    name: str = options.reduceOp.op.name if hasattr(options, "reduceOp") else "SUM"
    return name if name in _COMBINED else _not_modelled(f"ReduceOp.{name}")


def _reduced(tensors: Sequence[Tensor], operation: str) -> Tensor:
    """In the tensors' own dtype, as NCCL does."""
    total = functools.reduce(_COMBINED[operation], tensors)
    return total / len(tensors) if operation == "AVG" else total


def _form(tensors: Sequence[Tensor], *more: object) -> str:
    """Only the number of elements has to agree, but ranks that disagree about a shape mean different things."""
    forms = [f"{dtype_name(tensor.dtype)} {list(tensor.shape)}" for tensor in tensors]
    return f"({', '.join([*forms, *map(str, more)])})"


def _fill(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for target, value in zip(targets, values, strict=True):
        if (target.numel(), target.dtype) != (value.numel(), value.dtype):
            raise RuntimeError(f"a collective delivers {_form([value])} into a tensor of {_form([target])}")
        target.copy_(value.reshape(target.shape))


def _size(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def _is_asynchronous() -> bool:
    """Only a call that hands its work to Python code is held back. Functional collectives wait by themselves."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") == __name__:
        frame = frame.f_back
    if frame is None or frame.f_globals.get("__name__") != "torch.distributed.distributed_c10d":
        return False
    return bool(frame.f_locals.get("async_op")) or frame.f_code.co_name in ("isend", "irecv")


class _Work(dist.Work):
    def __init__(self, link: Link, pending: Pending) -> None:
        super().__init__()
        self._link, self._pending = link, pending

    def wait(self, timeout: object = None) -> bool:
        self._link.wait(self._pending)
        return True

    is_completed = wait

    def get_future(self) -> Any:
        self.wait()
        future: Any = torch.futures.Future()
        future.set_result(self._pending.outputs)
        return future


class Group(_c10d.ProcessGroup):
    def __init__(self, link: Link, members: list[int], name: str) -> None:
        super().__init__(members.index(link.rank), len(members))
        self._link, self._members, self._name = link, members, name
        self._own, self._count = members.index(link.rank), len(members)

    def getBackendName(self) -> str:
        return "nccl"

    @property
    def group_name(self) -> Any:
        return self._name

    def _post(
        self,
        kind: str,
        form: str,
        given: list[Tensor],
        results: list[Tensor],
        sent: float,
        deliver: Deliver,
        peers: list[int] | None = None,
    ) -> Any:
        members = self._members if peers is None else [self._members[peer] for peer in peers]
        is_half = any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in given)
        post = Post(
            number=0,
            group=f"{self._name} {peers}",
            members=members,
            kind=kind,
            form=form,
            parts=[],
            sent_bytes=int(sent),
        )
        post.rounds_to_half = is_half and "reduce" in kind and "MAX" not in form and "MIN" not in form
        work = _Work(self._link, pending := self._link.post(post, given, results, deliver))
        if _is_asynchronous():
            self._link.hold_back(pending)
            return work
        return _c10d._create_work_from_future(work.get_future())

    @property
    def _share(self) -> float:
        """Of a tensor, what a ring passes on."""
        return 1 - 1 / self._count

    def allreduce(self, tensors: Any, options: Any = None, *_: Any, **__: Any) -> Any:
        tensors, operation = [tensors] if isinstance(tensors, Tensor) else tensors, _operation(options)

        def deliver(given: list[list[Tensor]]) -> None:
            _fill(tensors, [_reduced(each, operation) for each in zip(*given, strict=True)])

        return self._post(
            "all_reduce", _form(tensors, operation), tensors, tensors, 2 * self._share * _size(tensors), deliver
        )

    def reduce(self, tensors: Any, options: Any, *_: Any, **__: Any) -> Any:
        operation, results = _operation(options), tensors if options.rootRank == self._own else []

        def deliver(given: list[list[Tensor]]) -> None:
            _fill(results, [_reduced(each, operation) for each in zip(*given, strict=True)][: len(results)])

        form = _form(tensors, operation, f"to {self._members[options.rootRank]}")
        return self._post("reduce", form, tensors, results, _size(tensors) * (not results), deliver)

    def barrier(self, *_: Any, **__: Any) -> Any:
        return self._post("barrier", "()", [], [], 0, lambda given: None)

    def broadcast(self, tensors: Any, options: Any, *_: Any, **__: Any) -> Any:
        root = options.rootRank
        given, results = tensors * (root == self._own), tensors * (root != self._own)
        form = _form(tensors, f"from {self._members[root]}")
        return self._post(
            "broadcast",
            form,
            given,
            results,
            _size(given),
            lambda all_given: _fill(results, all_given[root][: len(results)]),
        )

    def allgather(self, lists: Any, tensors: Any, *_: Any, **__: Any) -> Any:
        def deliver(given: list[list[Tensor]]) -> None:
            for at, targets in enumerate(lists):
                _fill(targets, [each[at] for each in given])

        results = [target for targets in lists for target in targets]
        form = _form(results if len({each.shape for each in results}) > len(lists) else tensors)  # sizes may differ
        return self._post("all_gather", form, tensors, results, (self._count - 1) * _size(tensors), deliver)

    def all_gather_single_coalesced(self, wholes: Any, tensors: Any, *_: Any, **__: Any) -> Any:
        def deliver(given: list[list[Tensor]]) -> None:
            _fill(wholes, [torch.stack(each) for each in zip(*given, strict=True)])

        return self._post("all_gather", _form(tensors), tensors, wholes, (self._count - 1) * _size(tensors), deliver)

    def all_gather_single(self, whole: Tensor, tensor: Tensor, *_: Any, **__: Any) -> Any:
        return self.all_gather_single_coalesced([whole], [tensor])

    def gather(self, lists: Any, tensors: Any, options: Any, *_: Any, **__: Any) -> Any:
        results = list(lists[0]) if options.rootRank == self._own else []
        form = _form(tensors, f"to {self._members[options.rootRank]}")

        def deliver(given: list[list[Tensor]]) -> None:
            _fill(results, [each[0] for each in given][: len(results)])

        return self._post("gather", form, tensors, results, _size(tensors) * (not results), deliver)

    def scatter(self, tensors: Any, lists: Any, options: Any, *_: Any, **__: Any) -> Any:
        root = options.rootRank
        parts, form = list(lists[0]) if root == self._own else [], _form(tensors, f"from {self._members[root]}")
        return self._post(
            "scatter",
            form,
            parts,
            tensors,
            self._share * _size(parts),
            lambda given: _fill(tensors, [given[root][self._own]]),
        )

    def reduce_scatter(self, tensors: Any, lists: Any, options: Any = None, *_: Any, **__: Any) -> Any:
        operation, parts = _operation(options), [part for each in lists for part in each]

        def deliver(given: list[list[Tensor]]) -> None:
            mine = zip(*(each[self._own :: self._count] for each in given), strict=True)
            _fill(tensors, [_reduced(each, operation) for each in mine])

        return self._post(
            "reduce_scatter", _form(parts, operation), parts, tensors, self._share * _size(parts), deliver
        )

    def reduce_scatter_single_coalesced(
        self, tensors: Any, wholes: Any, options: Any = None, *_: Any, **__: Any
    ) -> Any:
        operation = _operation(options)

        def deliver(given: list[list[Tensor]]) -> None:
            totals = [_reduced(each, operation) for each in zip(*given, strict=True)]
            _fill(tensors, [total.reshape(self._count, total.numel() // self._count)[self._own] for total in totals])

        return self._post(
            "reduce_scatter", _form(wholes, operation), wholes, tensors, self._share * _size(wholes), deliver
        )

    def reduce_scatter_single(self, tensor: Tensor, whole: Tensor, options: Any = None, *_: Any, **__: Any) -> Any:
        return self.reduce_scatter_single_coalesced([tensor], [whole], options)

    def alltoall(self, results: Any, parts: Any, *_: Any, **__: Any) -> Any:
        def deliver(given: list[list[Tensor]]) -> None:
            _fill(results, [each[self._own] for each in given])

        form, sent = f"({dtype_name(parts[0].dtype)})", _size(parts) - _size([parts[self._own]])
        return self._post("all_to_all", form, list(parts), list(results), sent, deliver)

    def all_to_all_single(self, result: Tensor, whole: Tensor, received: Any, sent: Any, *_: Any, **__: Any) -> Any:
        def pieces(tensor: Tensor, sizes: Any) -> Sequence[Tensor]:
            return tensor.split(list(sizes or [len(tensor) // self._count] * self._count))

        return self.alltoall(pieces(result.detach(), received), pieces(whole.detach(), sent))

    def send(self, tensors: Any, peer: int, tag: int = 0) -> Any:
        return self._post("send", _form(tensors), tensors, [], _size(tensors), lambda given: None, [self._own, peer])

    def recv(self, tensors: Any, peer: int, tag: int = 0) -> Any:
        return self._post(
            "send", _form(tensors), [], tensors, 0, lambda given: _fill(tensors, given[0]), [peer, self._own]
        )

    def recv_anysource(self, *_: Any, **__: Any) -> Any:
        return _not_modelled("recv from any rank")

    # As other versions of torch name them.
    allreduce_coalesced, alltoall_base = allreduce, all_to_all_single
    _allgather_base, allgather_into_tensor_coalesced = all_gather_single, all_gather_single_coalesced
    _reduce_scatter_base, reduce_scatter_tensor_coalesced = reduce_scatter_single, reduce_scatter_single_coalesced
