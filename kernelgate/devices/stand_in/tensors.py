"""Tensors that lie in the host's memory, and say that they are on the card.

A tensor is on the card unless outside code made it for the host, or moved it there. What is computed from such a
tensor is taken to be on the card again, since operators are not watched.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._device
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from kernelgate.devices.stand_in import sight
from kernelgate.devices.stand_in.sight import is_seen

CARD = torch.device("cuda", 0)
_PLACE = "_kernelgate_place"  # on a storage, so that views agree: "host" or "pinned"
_LIKE = "empty zeros ones full rand randn randint".split()  # noqa: SIM905
_METHODS = ("new_empty", "new_empty_strided", "new_full", "new_ones", "new_zeros", "new_tensor")
_hosts = weakref.WeakValueDictionary[int, torch.UntypedStorage]()
_true_device, _stock_to = torch._C.TensorBase.device.__get__, Tensor.to


def names_the_card(device: object) -> bool:
    if isinstance(device, str) and device.startswith("cuda"):
        device = torch.device(device)
    if isinstance(device, torch.device):
        device = (device.index or 0) if device.type == "cuda" else None
    if type(device) is int and device >= sight.now.cards:
        sight.refuse("second GPU")
    return type(device) is int


def _has_a_place(tensor: object) -> bool:
    """Subclasses may have no storage, and those that `torch.compile` traces with are all on the card."""
    return not is_dynamo_compiling() and type(tensor) in (Tensor, torch.nn.Parameter) and torch._C._has_storage(tensor)  # type: ignore[arg-type]


def place(tensor: Tensor) -> str | None:
    """None for the card."""
    return getattr(tensor.untyped_storage(), _PLACE, None) if _has_a_place(tensor) else None


def _put(tensor: Tensor, where: str) -> Tensor:
    if _has_a_place(tensor):
        setattr(tensor.untyped_storage(), _PLACE, where)
        if where == "host" and not tensor.is_meta:
            _hosts[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
    return tensor


def is_host_storage(address: int) -> bool:
    return address in _hosts


def _on_card(tensor: Tensor) -> Tensor:
    return tensor.clone() if place(tensor) else tensor


def _is_on_card(tensor: Tensor) -> bool:
    return _true_device(tensor).type == "cpu" and place(tensor) is None


def _placing(stock: Callable[..., Any], *, may_return_its_input: bool) -> Callable[..., Any]:
    def make(*args: Any, **kwargs: Any) -> Any:
        device, pinned = kwargs.get("device"), "pin_memory" in kwargs and kwargs.pop("pin_memory")
        if device is not None and names_the_card(device):
            made = stock(*args, **{**kwargs, "device": "cpu"})
            return _on_card(made) if may_return_its_input else made
        made = stock(*args, **kwargs)
        if not is_seen() or "out" in kwargs:
            return made
        follows = len(args) > 0 and isinstance(args[0], Tensor)
        if device is None and not pinned and (follows or torch._C._is_torch_function_mode_enabled()):
            return made  # the mode may be a default device
        return _put(made.clone() if follows and may_return_its_input else made, "pinned" if pinned else "host")

    return make


def _to(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    target = args[0] if args else kwargs.get("device", kwargs.get("other"))
    if target is None or isinstance(target, torch.dtype):
        return _stock_to(self, *args, **kwargs)
    if names_the_card(target):
        args, kwargs = (("cpu", *args[1:]), kwargs) if args else (args, {**kwargs, "device": "cpu"})
        return _on_card(_stock_to(self, *args, **kwargs))
    moved = _stock_to(self, *args, **kwargs)
    if not is_seen():
        return moved
    return _on_card(moved) if isinstance(target, Tensor) and place(target) is None else _on_host(moved, self)


def _on_host(moved: Tensor, source: Tensor) -> Tensor:
    if place(moved) or not _has_a_place(moved):
        return moved
    return _put(moved.clone() if moved is source else moved, "host")


def _cpu(self: Tensor, memory_format: torch.memory_format = torch.preserve_format) -> Tensor:
    moved = _stock_to(self, "cpu", memory_format=memory_format)
    return _on_host(moved, self) if is_seen() else moved


def _cuda(self: Tensor, device: object = None, non_blocking: bool = False, **options: Any) -> Tensor:
    return _to(self, CARD if device is None else device, **options)


def _fact(name: str, on_card: object, own: Any = None) -> property:
    stock = (own or getattr(torch._C.TensorBase, name)).__get__

    def get(self: Tensor) -> object:
        return on_card if is_seen() and _is_on_card(self) else stock(self)

    sight.never_compiled(get)
    return property(get)


def _traced_fact(name: str, on_card: object) -> None:
    """`torch.compile` answers these from its own records."""
    variable = torch._dynamo.variables.TensorVariable

    def get(self: Any, tracer: Any) -> Any:
        is_shown = sight.is_outside(tracer.f_globals) and self.device.type == "cpu"
        truth = self.device if name == "device" else self.device.type == name.removeprefix("is_")
        return torch._dynamo.variables.ConstantVariable.create(on_card if is_shown else truth)

    setattr(variable, f"method_attr_{name}", get)


class _AnyGenerator(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Generator)

    def __call__(cls, device: Any = "cpu") -> torch._C.Generator:
        return torch._C.Generator("cpu" if names_the_card(device) else device)


def install() -> None:
    names = {function.__name__ for function in torch.utils._device._device_constructors()}
    names |= {f"{name}_like" for name in _LIKE} | {"normal"}
    functions = [(torch, name) for name in names if hasattr(torch, name)]
    for owner, name in (*functions, (torch.fft, "fftfreq"), (torch.fft, "rfftfreq")):
        sight.replace(owner, name, _placing(getattr(owner, name), may_return_its_input=name.startswith("as")))
        if owner is torch:
            torch.jit._builtins._register_builtin(getattr(torch, name), f"aten::{name}")
    for name in _METHODS:
        sight.replace(Tensor, name, _placing(getattr(Tensor, name), may_return_its_input=False))
    wrapping = _placing(Tensor._make_wrapper_subclass, may_return_its_input=False)
    Tensor._make_wrapper_subclass = staticmethod(wrapping)  # type: ignore[method-assign]

    for name, method in {"to": _to, "cpu": _cpu, "cuda": _cuda}.items():
        sight.replace(Tensor, name, method)  # type: ignore[arg-type]
    stock_type_as = Tensor.type_as
    sight.answer(
        Tensor, "type_as", lambda self, other: (_on_card if _is_on_card(other) else _same)(stock_type_as(self, other))
    )
    sight.answer(Tensor, "get_device", lambda self: 0 if _is_on_card(self) else -1)
    sight.answer(Tensor, "pin_memory", lambda self, device=None: _put(self.clone(), "pinned"))
    sight.answer(Tensor, "is_pinned", lambda self, device=None: place(self) == "pinned")
    sight.answer(Tensor, "record_stream", lambda self, stream: None)
    for name, on_card in {"device": CARD, "is_cuda": True, "is_cpu": False}.items():
        setattr(Tensor, name, _fact(name, on_card))
        _traced_fact(name, on_card)
    fake = torch._subclasses.FakeTensor  # which says for itself where it is
    fake.device = _fact("device", CARD, vars(fake)["device"])  # type: ignore[assignment, method-assign]
    sight.replace(torch._subclasses.functional_tensor.FunctionalTensor, "cuda", lambda self, *args, **kwargs: self)
    sight.never_compiled(names_the_card, _has_a_place, place, _put, _on_card, _on_host, _is_on_card)

    torch.Generator = _AnyGenerator("Generator", (), {"__module__": "torch"})  # type: ignore[misc, assignment]
    context = torch.utils._device.DeviceContext
    stock_context = context.__init__
    sight.replace(
        context, "__init__", lambda self, device: stock_context(self, "cpu" if names_the_card(device) else device)
    )


def _same(tensor: Tensor) -> Tensor:
    return tensor
