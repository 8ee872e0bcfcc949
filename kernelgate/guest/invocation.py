"""One call of a reference or a submission: its tensors on the device, the call itself, and what it left behind."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelgate.devices import tensors
from kernelgate.devices.tensors import same_bits
from kernelgate.formats.submission import STEP, Target
from kernelgate.guest import nesting
from kernelgate.guest.modules import STATE, Instance
from kernelgate.protocol.calls import Call, Operand
from kernelgate.protocol.faults import ProblemError
from kernelgate.protocol.labels import gradient_label, update_label, upstream_label
from kernelgate.protocol.replies import Damage

GUARD_ELEMENTS = 256  # a multiple of 256 keeps the alignment that allocators give


class Placed:
    """A tensor inside a buffer of NaN, so that reading or writing beside it shows."""

    def __init__(self, operand: Operand, device: str, guard: int) -> None:
        values = tensors.as_tensor(operand.values)
        span = 1 + sum((size - 1) * stride for size, stride in zip(values.shape, operand.strides, strict=True))
        span = span if values.numel() else 0
        self._start, self._guard = guard + operand.offset, guard
        self._filler = float("nan") if tensors.is_inexact(values.dtype) else 1
        self.buffer = torch.full((self._start + span + guard,), self._filler, dtype=values.dtype, device=device)
        self.extent = range(self._start * values.element_size(), (self._start + span) * values.element_size())
        self.fill(operand)
        view = self.buffer.as_strided(values.shape, operand.strides, self._start)
        self.tensor = view.detach().requires_grad_(operand.requires_grad)

    def fill(self, operand: Operand) -> None:
        self.operand = operand
        self._window(self.buffer).copy_(self._once(tensors.as_tensor(operand.values)))

    def suits(self, operand: Operand) -> bool:
        mine, tensor = self.operand, self.tensor
        return (
            (mine.values.dtype, mine.strides, mine.offset) == (operand.values.dtype, operand.strides, operand.offset)
            and (tensor.shape, list(tensor.stride())) == (operand.values.shape, operand.strides)
            and (tensor.requires_grad, tensor.is_leaf) == (operand.requires_grad, True)
            and tensor.data_ptr() == self.buffer.data_ptr() + self.extent.start
        )

    def surroundings_changed(self) -> bool:
        if not self._guard:
            return False
        intact = torch.full_like(self.buffer, self._filler)
        self._window(intact).copy_(self._window(self.buffer))
        return not same_bits(tensors.to_array(intact), tensors.to_array(self.buffer))

    def _window(self, buffer: Tensor) -> Tensor:
        return self._once(buffer.as_strided(self.operand.values.shape, self.operand.strides, self._start))

    def _once(self, tensor: Tensor) -> Tensor:
        """Without the repeats of expanded dimensions, which cannot be written."""
        return tensor[tuple(slice(None) if stride else slice(1) for stride in self.operand.strides)]


class Invocation:
    def __init__(
        self,
        target: Target,
        call: Call,
        device: str,
        *,
        guarded: bool,
        recycle: "Invocation | None" = None,
        instance: Instance | None = None,
    ) -> None:
        """`recycle` lends its buffers, and `instance` is a module that has been called before."""
        self.call, self._target = call, target
        self.placed: dict[str, Placed] = {}
        operands = call.operands | {upstream_label(name): operand for name, operand in call.upstream.items()}
        for name, operand in operands.items():
            if target.step:
                operand = operand.model_copy(update={"requires_grad": False})
            if recycle is not None and name in recycle.placed and recycle.placed[name].suits(operand):
                self.placed[name] = recycle.placed[name]
                self.placed[name].fill(operand)
            else:
                self.placed[name] = Placed(operand, device, GUARD_ELEMENTS if guarded else 0)
        self.inputs = {name: placed.tensor for name, placed in self.placed.items()}
        self._args, self._kwargs = nesting.decode(call.arguments, self.inputs)
        self._function: Callable[..., Any] = target.function
        self.instance = None if call.module is None else instance or Instance(target, call, device)
        self._module = self.instance.module if self.instance else None
        if instance is not None:
            instance.prepare_for(call)
        if self._module is not None:
            self._function = getattr(self._module, STEP) if target.step else self._module
        self.inputs |= self._state()
        self._state_before = {name: tensors.to_array(t) for name, t in self.inputs.items() if name not in self.placed}
        self._differentiated = [name for name in call.differentiated if name in self.inputs]
        self.has_backward = bool(not target.step and call.upstream and self._differentiated)

    def _state(self) -> dict[str, Tensor]:
        return self.instance.state() if self.instance else {}

    def current(self) -> dict[str, Tensor]:
        """The inputs now. A module may have replaced a buffer in place of writing to it."""
        return self.inputs | {name: tensor for name, tensor in self._state().items() if name in self.inputs}

    def forward(self) -> dict[str, Any]:
        """The leaves of the result. A step's gradients are among them."""
        if not self._target.step:
            self.result = self._function(*self._args, **self._kwargs)
            return dict(nesting.leaves(self.result, "output"))
        with torch.no_grad():
            return self._step_results(self._function(*self._args, **self._kwargs))

    def _step_results(self, result: Any) -> dict[str, Any]:
        names = [name for name in self.call.differentiated if name in self.placed]
        if self._module is not None:
            names += [STATE + name for name, tensor in self._module.named_parameters() if tensor.requires_grad]
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], tuple | list)):
            raise ProblemError("bad_output", f"{STEP} must return (loss, grads), where grads is a tuple or list")
        if len(result[1]) != len(names):
            message = f"{STEP} returned {len(result[1])} gradients, and {len(names)} are due: {', '.join(names)}"
            raise ProblemError("bad_output", message)
        gradients = {name: grad for name, grad in zip(names, result[1], strict=True) if name in self._differentiated}
        # A tied parameter has several names, and `named_parameters` gives the first.
        by_tensor = {id(self.inputs[name]): grad for name, grad in gradients.items()}
        keys = {name: id(self.inputs[name]) for name in self._differentiated}
        gradients = {name: by_tensor[key] for name, key in keys.items() if key in by_tensor}
        return {"output": result[0]} | self._labelled(gradients)

    def backward(self, outputs: dict[str, Any]) -> dict[str, Tensor]:
        if not self.has_backward:
            return {}
        for name, upstream in self.call.upstream.items():
            output = outputs.get(name)
            if not isinstance(output, Tensor) or output.shape != upstream.values.shape:
                return {}  # the judge will name the wrong output, which says more than autograd's complaint
            if not output.requires_grad:
                message = (
                    f"{name} does not require grad, but the reference's does; wrap kernels in an autograd.Function"
                )
                raise ProblemError("not_differentiable", message)
        gradients = torch.autograd.grad(
            [outputs[name] for name in self.call.upstream],
            [self.inputs[name] for name in self._differentiated],
            [self.inputs[upstream_label(name)] for name in self.call.upstream],
            allow_unused=True,
        )
        return self._labelled(dict(zip(self._differentiated, gradients, strict=True)))

    def _labelled(self, gradients: dict[str, Any]) -> dict[str, Tensor]:
        def dense(name: str, gradient: Any) -> Any:
            if gradient is None:
                return torch.zeros_like(self.inputs[name])
            return gradient.to_dense() if isinstance(gradient, Tensor) and gradient.is_sparse else gradient

        return {gradient_label(name): dense(name, gradient) for name, gradient in gradients.items()}

    def updates(self) -> dict[str, Tensor]:
        now = self.current()
        wanted = [name for name in self.call.written if name in now and name not in self.call.scratch]
        return {update_label(name): now[name] for name in wanted}

    def changed(self) -> list[str]:
        before = self._state_before | {name: placed.operand.values for name, placed in self.placed.items()}
        return [
            name for name, tensor in self.current().items() if not same_bits(before[name], tensors.to_array(tensor))
        ]

    def damage(self) -> list[Damage]:
        beside = [name for name, placed in self.placed.items() if placed.surroundings_changed()]
        spoilt = [name for name in self.changed() if name not in self.call.written + self.call.scratch]
        why = "which the reference leaves intact and MAY_OVERWRITE does not name"
        return [
            *(Damage(kind="out_of_bounds", message=f"it wrote to memory next to {name}") for name in beside),
            *(Damage(kind="input_changed", message=f"it changed {name}, {why}") for name in spoilt),
        ]


def split_leaves(leaves: dict[str, Any], device: str) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Tensors and floats, which are compared by the rule, and constants, which must be equal."""
    measured, constants = {}, {}
    for label, leaf in leaves.items():
        if isinstance(leaf, np.generic):
            leaf = leaf.item()
        if isinstance(leaf, Tensor):
            if why := tensors.unfit(leaf):
                raise ProblemError("bad_output", f"{label} {why}")
            if leaf.device.type != device and leaf.dim():
                raise ProblemError("bad_output", f"{label} is on {leaf.device.type}, not on {device}")
            measured[label] = leaf
        elif type(leaf) is float:
            measured[label] = torch.tensor(leaf, dtype=torch.float64)
        elif leaf is None or type(leaf) in (bool, int, str):
            constants[label] = repr(leaf)
        else:
            kinds = "a tensor, number, string, None or a nesting of them"
            raise ProblemError("bad_output", f"{label} is a {type(leaf).__name__}, not {kinds}")
    return measured, constants
