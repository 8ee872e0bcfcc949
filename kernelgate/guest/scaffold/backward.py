"""Following autograd's engine, to name gradients and to keep the choices that it makes at run time."""

import bisect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernelgate.guest.scaffold.program import ACCUMULATE, GRADS, Operation, Value, mapped
from kernelgate.guest.scaffold.recording import Recorder
from kernelgate.guest.scaffold.scopes import Gradient, place_sums

aten = torch.ops.aten

# For each matrix product's node, where its left factor is among the operator's arguments.
_PRODUCTS = {"MmBackward0": (aten.mm.default, 0), "AddmmBackward0": (aten.addmm.default, 1)}


def differentiate(recorder: Recorder, function: Callable[..., Any], outputs: Any, *args: Any, **kwargs: Any) -> Any:
    """Call one of autograd's entry points."""
    engine = _Engine(recorder)
    roots: list[Any] = []
    mapped(outputs, lambda output: roots.append(output.grad_fn))
    handles = [handle for node in _nodes(roots) for handle in engine.follow(node)]
    recorder.in_backward, recorder.undoing = True, None
    try:
        with torch.autograd.set_multithreading_enabled(False), recorder.lines.naming(on=False):
            found = function(outputs, *args, **kwargs)
        place_sums(list(engine.gradients.values()))
        return found
    finally:
        recorder.in_backward, recorder.undoing, recorder.on_operation = False, None, lambda _: None
        for handle in handles:
            handle.remove()


def _nodes(roots: list[Any]) -> list[Any]:
    found, waiting = dict[Any, None](), list(roots)
    while waiting:
        if (node := waiting.pop()) is not None and node not in found:
            found[node] = None
            waiting += [following for following, _ in node.next_functions]
    return [node for node in found if not hasattr(node, "variable")]


class _Engine:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._sequence = sorted(recorder.by_sequence)
        self._start = 0
        known = list(recorder.tensors.values())
        self._values = {(t.grad_fn, t.output_nr): value for t, value in known if t.grad_fn is not None}
        self.gradients: dict[tuple[Any, int], Gradient] = {}
        self._due: list[tuple[Value, Gradient]] = []  # terms that the engine is about to add to earlier ones
        recorder.on_operation = self._note_sum

    def follow(self, node: Any) -> list[Any]:
        return [
            node.register_prehook(lambda incoming: self._before(node, incoming)),
            node.register_hook(lambda outgoing, incoming: self._after(node, outgoing, incoming)),
        ]

    def _forward(self, node: Any) -> Operation | None:
        position = bisect.bisect_right(self._sequence, node._sequence_nr()) - 1
        return self._recorder.by_sequence[self._sequence[position]] if position >= 0 else None

    def _note_sum(self, operation: Operation) -> None:
        for at, (term, gradient) in enumerate(self._due):
            if term in operation.operands and operation.target in (aten.add.Tensor, aten.add_.Tensor):
                gradient.sums.append(operation)
                operation.result.part_of = term.part_of
                del self._due[at]
                return

    def _contribute(self, term: Value, following: Any, output: int, owner: Value | None) -> None:
        recorder = self._recorder
        scope = recorder.undoing.scope if recorder.undoing else None
        if scope is None or recorder.program.root is None:
            return
        if owner in recorder.program.root.members:
            recorder.add(ACCUMULATE, [GRADS, owner, term], {}, None)
            return
        maker = None if owner else self._forward(following)
        gradient = self.gradients.setdefault((following, output), Gradient(maker.scope if maker else None))
        self._due += [(term, gradient)] * bool(gradient.contributors)
        gradient.contributors.append(scope)

    def _before(self, node: Any, incoming: tuple[Tensor | None, ...]) -> None:
        recorder = self._recorder
        recorder.undoing, self._due = self._forward(node), []
        self._start = len(recorder.program.operations)
        for index, gradient in enumerate(incoming):
            if gradient is not None and (value := self._values.get((node, index))):
                recorder.value(gradient).gradient_of.append(value)

    def _after(self, node: Any, outgoing: tuple[Tensor | None, ...], incoming: tuple[Tensor | None, ...]) -> None:
        recorder = self._recorder
        made = {
            value: operation for operation in recorder.program.operations[self._start :] for value in operation.results
        }
        for index, (gradient, (following, output)) in enumerate(zip(outgoing, node.next_functions, strict=False)):
            if gradient is None or following is None or recorder.undoing is None:
                continue
            if incoming[0] is not None:
                self._keep_product_order(node, index, gradient, recorder.value(incoming[0]))
            if _broadcasts(recorder.undoing):
                _keep_reduction_conditional(recorder.value(gradient), made)
            owner = recorder.value(following.variable) if hasattr(following, "variable") else None
            recorder.value(gradient).part_of = owner or self._values.get((following, output))
            self._contribute(recorder.value(gradient), following, output, owner)

    def _keep_product_order(self, node: Any, index: int, gradient: Tensor, incoming: Value) -> None:
        """Autograd multiplies in transposed order for a factor that is column-major, which changes the bits."""
        recorder, forward = self._recorder, self._recorder.undoing
        target, first = _PRODUCTS.get(node.name(), (None, 0))
        if forward is None or forward.target is not target or forward.kwargs or index < first or gradient.is_complex():
            return
        left, right = forward.args[first:]
        other = right if index == first else left
        transposed = Value(other.shape[::-1], other.dtype)
        recorder.add(aten.t.default, [other], {}, transposed)
        operands = [left, incoming, transposed] if index == first else [right, transposed, incoming]
        recorder.add("matmul_like", operands, {}, recorder.declare(gradient))


def _broadcasts(forward: Operation) -> bool:
    target = forward.target
    others = (aten.expand.default, aten.addmm.default, aten.baddbmm.default, aten.copy_.default)
    return not isinstance(target, str) and (torch.Tag.pointwise in target.tags or target in others)


def _keep_reduction_conditional(gradient: Value, made: dict[Value, Operation]) -> None:
    """Autograd does not sum over a dimension of size 1, and doing so would turn -0.0 into 0.0."""
    last = made.get(gradient)
    if last is not None and last.target is aten._to_copy.default:
        last = made.get(last.args[0])
    total = made.get(last.args[0]) if last is not None and last.target is aten.view.default else last
    if last is not None and total is not None and total.target is aten.sum.dim_IntList and total.args[2:] == [True]:
        last.target, last.args, last.kwargs = "sum_to_size", [total.args[0], last.result.shape], {}
