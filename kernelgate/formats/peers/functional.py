"""KernelAgent's form of a KernelBench kernel: a function that takes the inputs, and then what the module holds."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch

from kernelgate.backends import watch
from kernelgate.model.codes import Reason

NAME = "kernel_function"


def as_module(function: Callable[..., Any], model: Any) -> type:
    """The problem's own module with another `forward`, so its weights are the reference's."""

    class ModelNew(model):
        def forward(self, *inputs: Any) -> Any:
            args, kwargs = _further_arguments(function, self, len(inputs))
            return function(*inputs, *args, **kwargs)

    return ModelNew


def _held(module: torch.nn.Module) -> Iterator[tuple[str, object]]:
    for prefix, layer in module.named_modules():
        settings = {name: value for name, value in vars(layer).items() if not name.startswith("_")}
        for name, value in (settings | layer._parameters | layer._buffers).items():
            yield f"_{prefix}_{name}".replace(".", "_"), value


def _further_arguments(
    function: Callable[..., Any], module: torch.nn.Module, inputs: int
) -> tuple[list[Any], dict[str, Any]]:
    """By name where each has one meaning, such as `linear_weight`, `weight` or `stride`. Else the weights in order."""
    wanted, held = list(inspect.signature(function).parameters.values())[inputs:], list(_held(module))
    weights, found = list(module.parameters()), {}
    for each in wanted:
        values = [value for name, value in held if name.endswith(f"_{each.name}")]
        if values and all(value is values[0] for value in values):
            found[each.name] = values[0]
    named = [each for each in wanted if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    needed = [each.name for each in named if each.default is each.empty]
    takes_any = any(each.kind is each.VAR_POSITIONAL for each in wanted)
    if found.keys() >= set(needed) and not takes_any:
        return [], found
    if not takes_any and len(needed) != len(weights):
        missing = ", ".join(name for name in needed if name not in found)
        why = f"`{NAME}` takes {missing}, which could not be matched with one weight or setting of Model"
        watch.current.stop(watch.current.fault_here(Reason.UNMATCHED_WEIGHTS, why))
    return weights, {}
