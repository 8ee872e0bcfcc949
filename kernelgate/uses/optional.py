"""The uses that count only when they are required. Their names are `OptionalUse`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from kernelgate import devices
from kernelgate.model.report import ORDINARY, Case
from kernelgate.uses.base import Facts, Phrases, Use, somewhere

MOST_INPUTS = 3


class Autocast(Use):
    name, suits_peers = "autocast", True
    script_under = "torch.autocast(torch.get_default_device().type, torch.bfloat16)"

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        if any(values.dtype.name == "float32" for values in facts.call.tensors().values()):
            yield [self.of(base)]

    def context(self) -> contextlib.AbstractContextManager[object]:
        return torch.autocast(devices.current().name, torch.bfloat16)


class Checkpoint(Use):
    name, expected_as = "checkpoint", ORDINARY
    script_call = "torch.utils.checkpoint.checkpoint(f, {arguments}, use_reentrant=False)"

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        """Not where a second run of the call, or of its backward pass, would meet other inputs."""
        if facts.call.upstream and not (facts.call.written or facts.call.scratch):
            yield [self.of(base)]

    def forward(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        return checkpoint(lambda *given: function(*given, **kwargs), *args, use_reentrant=False)


class SecondBackward(Use):
    name, may_decline = "second_backward", True
    expected_as: ClassVar[str | None] = ORDINARY
    script_backward = "[gradients(y, leaves, retain_graph=True) for _ in range(2)][1]"

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        if facts.call.upstream and not facts.call.scratch:
            yield [self.of(base)]

    def backward(self, outputs: list[Tensor], inputs: list[Tensor], upstream: list[Tensor]) -> list[Tensor | None]:
        torch.autograd.grad(outputs, inputs, upstream, allow_unused=True, retain_graph=True)
        return super().backward(outputs, inputs, upstream)


class SecondOrder(SecondBackward):
    """The gradients of a gradient penalty: half the sum of the first gradients' squares."""

    name, expected_as = "second_order", None
    script_backward = "gradients(sum(g.square().sum() / 2 for g in gradients(y, leaves, create_graph=True)), leaves)"

    def backward(self, outputs: list[Tensor], inputs: list[Tensor], upstream: list[Tensor]) -> list[Tensor | None]:
        # `once_differentiable` raises only if the upstream gradient has a history, and the whole graph is run.
        upstream = [each.detach().requires_grad_() for each in upstream]
        first = torch.autograd.grad(outputs, inputs, upstream, allow_unused=True, create_graph=True)
        kept = [gradient for gradient in first if gradient is not None and gradient.requires_grad]
        try:
            if kept:
                torch.autograd.backward(kept, [gradient.detach() for gradient in kept])
            return [each.grad for each in inputs]
        finally:
            for each in inputs:
                each.grad = None


class NaN(Use):
    """A NaN must reach the results that it reaches in the reference. Gradients are not asked for."""

    name, suits_peers, means_nan, script_under = "nan", True, True, "torch.no_grad()"

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        return ([self.of(base, name)] for name in facts.call.varied[:MOST_INPUTS] if facts.inputs[name].numel())

    def vary(self, tensors: dict[str, Tensor], case: Case) -> dict[str, Tensor]:
        def spoilt(tensor: Tensor) -> Tensor:
            flat = tensor.double().flatten().clone()
            flat[somewhere(flat)] = torch.nan
            return flat.view(tensor.shape).to(tensor.dtype)

        return {name: spoilt(tensors[name]) for name in tensors.keys() & case.use_of if tensors[name].numel()}

    def context(self) -> contextlib.AbstractContextManager[object]:
        return torch.no_grad()


class Aliasing(Use):
    """An output shares memory with an input only where the reference's does. `Invocation` keeps that guard."""

    name, expected_as, suits_peers = "aliasing", ORDINARY, True

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        return ([self.of(case)] for case in (base, *facts.alike))


class DefaultDtype(Use):
    name, suits_steps, suits_peers = "default_dtype", True, True
    script_before = "torch.set_default_dtype(torch.bfloat16)"

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        yield [self.of(base)]

    @contextlib.contextmanager
    def context(self) -> Iterator[None]:
        before = torch.get_default_dtype()
        torch.set_default_dtype(torch.bfloat16)
        try:
            yield
        finally:
            torch.set_default_dtype(before)

    def backward(self, outputs: list[Tensor], inputs: list[Tensor], upstream: list[Tensor]) -> list[Tensor | None]:
        with self.context():
            return super().backward(outputs, inputs, upstream)


def _hide_a_row(mask: Tensor, hidden: bool) -> Tensor:
    rows = mask.clone(memory_format=torch.contiguous_format).view(-1, mask.shape[-1] if mask.dim() else 1)
    rows[somewhere(rows[:, 0])] = hidden
    return rows.view(mask.shape)


def _empty_a_segment(offsets: Tensor) -> Tensor:
    """The first, so that all the others come after it."""
    return torch.cat([offsets[:1], offsets[:1], offsets[2:]]) if _are_offsets(offsets) else offsets


def _are_offsets(tensor: Tensor) -> bool:
    return tensor.dim() == 1 and len(tensor) > 2 and bool(tensor[0] == 0 and (tensor.diff() > 0).all())


def _in_half(tensor: Tensor, others: Tensor) -> Tensor:
    return torch.where(torch.arange(tensor.numel()).view(tensor.shape) % 2 == 0, others.to(tensor.dtype), tensor)


def _huge(tensor: Tensor) -> Tensor:
    """Beyond what float32 holds exactly, and with room in the dtype to add them all up."""
    room = torch.iinfo(tensor.dtype).max // max(tensor.numel(), 1) // 2
    return _in_half(tensor, tensor.long() + min(room, 2**25 + 1))


_INTEGERS: dict[str, Callable[[Tensor], Tensor]] = {
    "with a row of False": lambda mask: _hide_a_row(mask, False),
    "with a row of True": lambda mask: _hide_a_row(mask, True),
    "with an empty segment": _empty_a_segment,
    "with zeros": lambda tensor: _in_half(tensor, torch.zeros_like(tensor)),
    "with negative values": lambda tensor: _in_half(tensor, -1 - tensor),
    "with huge values": _huge,
}


class Integers(Use):
    name, suits_steps, suits_peers = "integers", True, True

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        for name in facts.free_integers[:MOST_INPUTS]:
            tensor, ways = facts.inputs[name], list(_INTEGERS)
            ways = ways[:2] if tensor.dtype == torch.bool else ways[2:3] if _are_offsets(tensor) else ways[3:]
            yield from ([self.of(base, name, way)] for way in ways)

    def vary(self, tensors: dict[str, Tensor], case: Case) -> dict[str, Tensor]:
        name, way = case.use_of
        return {name: _INTEGERS[way](tensors[name].cpu())} if name in tensors and tensors[name].numel() else {}
