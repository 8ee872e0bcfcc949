"""Building a module, and giving it the reference's state."""

from collections import defaultdict
from collections.abc import Hashable

import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.aten import nesting
from kernelgate.devices import tensors
from kernelgate.devices.tensors import same_bits
from kernelgate.formats.submission import Target
from kernelgate.protocol.calls import Call, ModuleSetup
from kernelgate.protocol.handles import Values
from kernelgate.protocol.keys import STATE

_WITH_DROPOUT = torch.nn.modules.dropout._DropoutNd, torch.nn.RNNBase, torch.nn.MultiheadAttention


def build_module(target: Target, setup: ModuleSetup) -> torch.nn.Module:
    device = devices.current()
    given = {name: device.open(values).to("cpu", copy=True) for name, values in setup.tensors.items()}
    args, kwargs = nesting.decode(setup.arguments, given)
    device.seed(setup.seed)
    module: torch.nn.Module = target.function(*args, **kwargs)
    if setup.mode is not None:
        module.requires_grad_(False)
    if setup.mode in ("eval", "without dropout"):
        for layer in module.modules():
            if setup.mode == "eval" or isinstance(layer, _WITH_DROPOUT):
                layer.eval()
    return module


class Instance:
    """A module that holds the reference's state, as far as it has the same tensors."""

    def __init__(self, target: Target, call: Call) -> None:
        assert call.module is not None
        self._written, setup = call.written, call.module
        self.module = build_module(target, setup).to(devices.current().name)
        own = self.module.state_dict()
        if setup.mode:
            self._own_names = _built_alike(own, _opened(setup.state | setup.initial))
        else:
            self._own_names = {n: n for n, values in setup.state.items() if n in own and own[n].shape == values.shape}
        self._load(setup.state)
        self.unshared = [STATE + name for name in setup.state if name not in self._own_names]
        spare = [tensor for name, tensor in own.items() if name not in self._own_names.values()]
        self.state_differs = bool(self.unshared or spare or (setup.mode and _holds_copies(self.module)))
        trained = [name.removeprefix(STATE) for name in self.unshared if name in call.differentiated]
        self.lacks_parameters = sum(setup.state[name].size for name in trained) > sum(map(Tensor.numel, spare))
        buffers = dict(self.module.named_buffers())
        self.buffers = {STATE + name for name, own_name in self._own_names.items() if own_name in buffers}

    def state(self) -> dict[str, Tensor]:
        """Under the reference's names."""
        own = self.module.state_dict(keep_vars=True)
        found = {STATE + name: own.get(own_name) for name, own_name in self._own_names.items()}
        return {name: tensor for name, tensor in found.items() if isinstance(tensor, Tensor)}

    def prepare_for(self, call: Call) -> None:
        """Only what the reference or an optimizer changes between calls is set. The rest stays as it was left."""
        assert call.module is not None
        due = {*self._written, *call.differentiated}
        self._load({name: values for name, values in call.module.state.items() if STATE + name in due})
        self._written = call.written

    def _load(self, state: dict[str, Values]) -> None:
        shared = {own_name: state[name] for name, own_name in self._own_names.items() if name in state}
        if shared:
            self.module.load_state_dict(_opened(shared), strict=False)


def _opened(state: dict[str, Values]) -> dict[str, Tensor]:
    return {name: devices.current().open(values) for name, values in state.items()}


def _built_alike(own: dict[str, Tensor], due: dict[str, Tensor]) -> dict[str, str]:
    """For each tensor that the seed made the same as the reference's, the module's name for it.

    One under another name counts only if nothing else that is left could be meant.
    """
    built = {name: tensor for name, tensor in own.items() if not tensors.unfit(tensor)}
    names = {name: name for name in due if name in built and same_bits(built[name], due[name])}
    for by_last_word in (True, False):
        theirs = _grouped({name: due[name] for name in due if name not in names}, by_last_word)
        ours = _grouped({name: built[name] for name in built if name not in names.values()}, by_last_word)
        names |= {found[0]: ours[key][0] for key, found in theirs.items() if len(found) == len(ours[key]) == 1}
    return names


def _grouped(state: dict[str, Tensor], by_last_word: bool) -> dict[Hashable, list[str]]:
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for name, tensor in state.items():
        content = hash(tensors.to_array(tensor).tobytes())
        groups[by_last_word and name.rpartition(".")[2], tensor.shape, tensor.dtype, content].append(name)
    return groups


def _holds_copies(module: torch.nn.Module) -> bool:
    """Tensors outside its state may be folded or repacked copies of its weights, which would not follow a change."""
    known = {id(tensor) for tensor in module.state_dict(keep_vars=True).values()}
    held = [leaf for layer in module.modules() for _, leaf in nesting.leaves(vars(layer), "")]
    return any(isinstance(leaf, Tensor) and id(leaf) not in known for leaf in held)
