"""One call of a reference or a submission: its tensors on the device, the call itself, and what it left behind."""

import contextlib
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.aten import nesting
from kernelgate.aten.draws import Draws
from kernelgate.aten.tape import plain_formulas
from kernelgate.devices import tensors
from kernelgate.devices.fingerprint import Fingerprint
from kernelgate.formats.submission import STEP, Target
from kernelgate.guest.modules import Instance
from kernelgate.guest.placing import GUARD_ELEMENTS, Placed
from kernelgate.guest.ranks import link, parts
from kernelgate.model.codes import FindingKind
from kernelgate.protocol.calls import Call
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.keys import SOLE_OUTPUT, STATE, Key, upstream_path
from kernelgate.protocol.replies import Damage
from kernelgate.uses import USES

_AS_IT_IS = contextlib.nullcontext()


class Invocation:
    def __init__(
        self,
        target: Target,
        call: Call,
        *,
        guarded: bool,
        may_borrow: bool = False,
        recycle: Mapping[str, Placed] | None = None,
        instance: Instance | None = None,
    ) -> None:
        """`recycle` are the buffers of an earlier call, and `instance` is a module that has been called before."""
        self.call, self._target = call, target
        self._draws: Draws | None = None
        self.placed: dict[str, Placed] = {}
        for name, operand in call.placed.items():
            if target.step:
                operand = operand.model_copy(update={"requires_grad": False})
            if recycle and name in recycle and recycle[name].suits(operand):
                self.placed[name] = recycle[name]
                self.placed[name].fill(operand)
            else:
                beside = self.placed.get(operand.shares[0]) if operand.shares else None
                self.placed[name] = Placed(operand, GUARD_ELEMENTS * guarded, may_borrow=may_borrow, beside=beside)
        self.inputs = {name: placed.tensor for name, placed in self.placed.items()}
        self._args, self._kwargs = nesting.decode(call.arguments, self.inputs)
        self._function: Callable[..., Any] = target.function
        self.instance = None if call.module is None else instance or Instance(target, call)
        self._module = self.instance.module if self.instance else None
        if instance is not None:
            instance.prepare_for(call)
        if self._module is not None:
            self._function = getattr(self._module, STEP) if target.step else self._module
        self.inputs |= self._state()
        self._use = USES[call.use]
        self._use.prepare(self.inputs, self._module, call.use_of)
        self._differentiated = [name for name in call.differentiated if name in self.inputs]
        self.has_backward = bool(not target.step and call.upstream and self._differentiated)

    def _state(self) -> dict[str, Tensor]:
        return self.instance.state() if self.instance else {}

    def current(self) -> dict[str, Tensor]:
        """The inputs now. A module may have replaced a buffer in place of writing to it."""
        return self.inputs | {name: tensor for name, tensor in self._state().items() if name in self.inputs}

    def prepare_for_timing(self) -> None:
        self._kwargs |= self._target.prepared(*self._args)

    def forward(self) -> dict[Key, Any]:
        """The leaves of the result. A step's gradients are among them."""
        if self.call.draws:
            self._draws = Draws(devices.current().random_state, (self.inputs[name] for name in self.call.draws))
        with self._passing():
            leaves = self._forward()
        return {key: parts.whole(leaf) for key, leaf in leaves.items()}

    @property
    def laws(self) -> list[str]:
        return self._draws.laws if self._draws else []

    @contextlib.contextmanager
    def _passing(self) -> Iterator[None]:
        hides_draws = self._draws is not None and devices.current().is_gpu  # inside its attention and its LSTM
        with parts.calling(), plain_formulas() if hides_draws else _AS_IT_IS, self._draws or _AS_IT_IS:
            yield

    def _forward(self) -> dict[Key, Any]:
        if not self._target.step:
            self.result = self._use.forward(self._function, self._args, self._kwargs)
            return output_leaves(self.result)
        with torch.no_grad():
            return self._step_results(self._use.forward(self._function, self._args, self._kwargs))

    def _step_results(self, result: Any) -> dict[Key, Any]:
        names = [name for name in self.call.differentiated if name in self.placed]
        if self._module is not None:
            names += [STATE + name for name, tensor in self._module.named_parameters() if tensor.requires_grad]
        if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], tuple | list)):
            message = f"{STEP} must return (loss, grads), where grads is a tuple or list"
            raise FaultError(FindingKind.BAD_OUTPUT, message)
        if len(result[1]) != len(names):
            message = f"{STEP} returned {len(result[1])} gradients, and {len(names)} are due: {', '.join(names)}"
            raise FaultError(FindingKind.BAD_OUTPUT, message)
        gradients = {name: grad for name, grad in zip(names, result[1], strict=True) if name in self._differentiated}
        # A tied parameter has several names, and `named_parameters` gives the first.
        by_tensor = {id(self.inputs[name]): grad for name, grad in gradients.items()}
        tensors = {name: id(self.inputs[name]) for name in self._differentiated}
        gradients = {name: by_tensor[tensor] for name, tensor in tensors.items() if tensor in by_tensor}
        return {SOLE_OUTPUT: result[0]} | self._keyed(gradients)

    def backward(self, outputs: dict[Key, Any]) -> dict[Key, Tensor]:
        if not self.has_backward:
            return {}
        for name in (name for name in self.call.rejoined if self.inputs[name].grad_fn is None):
            message = f"no gradient flows through {name} after the call, as one does after the reference's write to it"
            raise FaultError(FindingKind.NOT_DIFFERENTIABLE, f"{message}; call ctx.mark_dirty")
        for name, upstream in self.call.upstream.items():
            output = outputs.get(Key("output", name))
            if not isinstance(output, Tensor) or output.shape != upstream.shape:
                return {}  # the judge will name the wrong output, which says more than autograd's complaint
            if not output.requires_grad:
                message = (
                    f"{name} does not require grad, but the reference's does; wrap kernels in an autograd.Function"
                )
                raise FaultError(FindingKind.NOT_DIFFERENTIABLE, message)
        with self._passing():
            gradients = (parts.accumulated if link.current and self.instance else self._use.backward)(
                [outputs[Key("output", name)] for name in self.call.upstream],
                [self.inputs[name] for name in self._differentiated],
                [self.inputs[upstream_path(name)] for name in self.call.upstream],
            )
        keyed = self._keyed(dict(zip(self._differentiated, gradients, strict=True)))
        return {key: parts.whole(gradient) for key, gradient in keyed.items()}

    def _keyed(self, gradients: dict[str, Any]) -> dict[Key, Tensor]:
        def dense(name: str, gradient: Any) -> Any:
            if gradient is None:
                return torch.zeros_like(self.inputs[name])
            return gradient.to_dense() if isinstance(gradient, Tensor) and gradient.is_sparse else gradient

        return {Key("gradient", name): dense(name, gradient) for name, gradient in gradients.items()}

    def updates(self) -> dict[Key, Tensor]:
        now = self.current()
        wanted = [name for name in self.call.written if name in now and name not in self.call.scratch]
        return {Key("update", name): parts.whole(now[name]) for name in wanted}

    def views(self, results: dict[Key, Tensor]) -> list[Key]:
        """Those that lie in the memory of an input."""
        inputs = {parts.local(tensor).untyped_storage().data_ptr() for tensor in self.inputs.values()}
        return [key for key, each in results.items() if each.numel() and each.untyped_storage().data_ptr() in inputs]

    def results(self) -> tuple[dict[Key, Tensor], dict[Key, str]]:
        """Both passes, as `split_leaves` gives them."""
        leaves = self.forward()
        return split_leaves(leaves | self.backward(leaves) | self.updates())


class Guard:
    """Made before a call, it tells afterwards what the call did to its inputs."""

    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation
        self._before = {name: Fingerprint(parts.local(tensor)) for name, tensor in invocation.inputs.items()}

    def changed(self, but: Collection[str] = ()) -> list[str]:
        now = {name: parts.local(tensor) for name, tensor in self._invocation.current().items()}
        return [name for name, tensor in now.items() if name not in but and not self._before[name].matches(tensor)]

    def damage(self) -> list[Damage]:
        call, placed = self._invocation.call, self._invocation.placed
        beside = [name for name in placed if placed[name].surroundings_changed()]
        spoilt = self.changed(but=call.written + call.scratch)
        why = "which the reference leaves intact and MAY_OVERWRITE does not name"
        return [
            *(Damage(kind=FindingKind.OUT_OF_BOUNDS, message=f"it wrote to memory next to {name}") for name in beside),
            *(Damage(kind=FindingKind.INPUT_CHANGED, message=f"it changed {name}, {why}") for name in spoilt),
        ]


def repeated(target: Target, call: Call, count: int, seconds: float = math.inf) -> dict[Key, Tensor]:
    """The random results of calls in a row, stacked. Nothing sets a seed between them."""
    deadline, calls = time.monotonic() + seconds, list[dict[Key, Tensor]]()
    invocation = Invocation(target, call, guarded=False)
    while len(calls) < count and (not calls or time.monotonic() < deadline):
        if calls and (call.written or call.scratch):
            invocation = Invocation(target, call, guarded=False, instance=invocation.instance)
        results = invocation.results()[0]
        calls.append({key: results[key].detach().clone() for key in call.random})
    return {key: torch.stack([each[key] for each in calls]) for key in call.random}


def output_leaves(result: Any) -> dict[Key, Any]:
    return {Key("output", path): leaf for path, leaf in nesting.leaves(result, "output")}


def split_leaves(leaves: dict[Key, Any]) -> tuple[dict[Key, Tensor], dict[Key, str]]:
    """Tensors and floats, which are compared by the rule, and constants, which must be equal."""
    measured, constants, device = {}, {}, devices.current().name
    for key, leaf in leaves.items():
        if isinstance(leaf, np.generic):
            leaf = leaf.item()
        if isinstance(leaf, Tensor):
            if why := tensors.unfit(leaf):
                raise FaultError(FindingKind.BAD_OUTPUT, f"{key} {why}")
            if leaf.device.type != device and leaf.dim():
                raise FaultError(FindingKind.BAD_OUTPUT, f"{key} is on {leaf.device.type}, not on {device}")
            measured[key] = leaf
        elif type(leaf) is float:
            measured[key] = torch.tensor(leaf, dtype=torch.float64)
        elif leaf is None or type(leaf) in (bool, int, str):
            constants[key] = repr(leaf)
        else:
            kinds = "a tensor, number, string, None or a nesting of them"
            raise FaultError(FindingKind.BAD_OUTPUT, f"{key} is a {type(leaf).__name__}, not {kinds}")
    return measured, constants
