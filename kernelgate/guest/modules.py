"""Building a module, and giving it the reference's state."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Hashable

import torch
from torch import Tensor

from kernelgate import devices
from kernelgate.aten import nesting
from kernelgate.devices import tensors
from kernelgate.devices.tensors import same_bits
from kernelgate.formats.submission import Target
from kernelgate.guest.ranks import link, parts
from kernelgate.protocol.calls import Call, ModuleSetup
from kernelgate.protocol.handles import Values
from kernelgate.protocol.keys import STATE
from kernelgate.protocol.replies import SharedState

_WRAPPERS = re.compile(r"\bmodule\.")  # what DDP puts into names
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
    """A module that holds the reference's state, as far as it has tensors that match."""

    def __init__(self, target: Target, call: Call) -> None:
        assert call.module is not None
        self._written, setup = call.written, call.module
        self.module = devices.current().adopt(build_module(target, setup))
        self.built_as = setup.arguments, setup.seed
        self.is_held = False  # a backward pass has yet to read its weights
        own, as_built = self.module.state_dict(keep_vars=True), setup.state | setup.initial
        spelt = {_WRAPPERS.sub("", name): name for name in own} | {name: name for name in own}
        named = {
            n: spelt[n] for n, v in as_built.items() if not setup.mode and n in spelt and own[spelt[n]].shape == v.shape
        }
        others = _opened({name: values for name, values in as_built.items() if name not in named})
        alike = _built_alike({name: own[name] for name in own if name not in named.values()}, others)
        self._own_names = named | alike
        guessed = {} if setup.mode else _in_order(self._spare(own), {n: others[n] for n in others if n not in alike})
        self._own_names |= guessed
        unshared = [name for name in setup.state if name not in self._own_names]
        unmatched = [n for n in unshared if n in setup.initial or STATE + n in (*call.differentiated, *call.written)]
        has_spare = bool(self._spare(own) or (setup.mode and _holds_copies(self.module)))
        self.shared = SharedState(
            unshared=[STATE + name for name in unshared],
            unmatched=[STATE + name for name in unmatched],
            guessed=[STATE + name for name in (*guessed, *(name for name in alike if _is_constant(others[name])))],
            starts_apart=not all(same_bits(own[mine], others[name]) for name, mine in guessed.items())
            or 0 < sum(others[name].numel() for name in unshared) <= sum(map(Tensor.numel, self._spare(own).values())),
            has_spare=has_spare,
            must_stay=bool(unshared or has_spare) if setup.mode else any(name in setup.initial for name in unshared),
        )
        self._load(setup.state)
        buffers = dict(self.module.named_buffers())
        self.buffers = {STATE + name for name, own_name in self._own_names.items() if own_name in buffers}
        self._trained = {name: own[mine] for name, mine in self._own_names.items() if _requires_grad(own[mine])}
        self._modes = {layer: layer.training for layer in self.module.modules()}

    def _spare(self, own: dict[str, Tensor]) -> dict[str, Tensor]:
        taken = set(self._own_names.values())
        return {name: tensor for name, tensor in own.items() if name not in taken}

    def state(self) -> dict[str, Tensor]:
        """Under the reference's names."""
        own = self.module.state_dict(keep_vars=True)
        found = {STATE + name: own.get(own_name) for name, own_name in self._own_names.items()}
        return {name: tensor for name, tensor in found.items() if isinstance(tensor, Tensor)}

    def holds(self, call: Call) -> bool:
        assert call.module is not None
        due = _opened(call.module.state)
        return all(same_bits(tensor, due[name.removeprefix(STATE)]) for name, tensor in self.state().items())

    def prepare_for(self, call: Call) -> None:
        """Only what the reference, an optimizer or a use changes between calls is set. The rest is left as it is."""
        assert call.module is not None
        due = {*self._written, *(STATE + name for name in self._trained)} if not self.is_held else set()
        self._load({name: values for name, values in call.module.state.items() if STATE + name in due})
        self._written = call.written
        for parameter in self._trained.values():
            parameter.requires_grad_()
        if any(layer.training != mode for layer, mode in self._modes.items()):
            self.module.train()
            for layer in (layer for layer, mode in self._modes.items() if not mode):
                layer.eval()

    def _load(self, state: dict[str, Values]) -> None:
        shared = {own_name: state[name] for name, own_name in self._own_names.items() if name in state}
        # A buffer that the module replaced under inference mode can be written only there.
        is_inference = any(buffer.is_inference() for buffer in self.module.buffers())
        if shared:
            with torch.inference_mode() if is_inference else contextlib.nullcontext():
                own = self.module.state_dict(keep_vars=True) if link.current else {}
                due = {name: parts.sharded_like(value, own.get(name)) for name, value in _opened(shared).items()}
                self.module.load_state_dict(due, strict=False)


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


def _in_order(own: dict[str, Tensor], due: dict[str, Tensor]) -> dict[str, str]:
    """Tensors of one shape and dtype are paired off, if both modules have equally many: weights with weights."""
    names: dict[str, str] = {}
    for by_last_word in (True, False):
        sides: list[dict[Hashable, list[str]]] = [defaultdict(list), defaultdict(list)]
        for side, state, taken in zip(sides, (own, due), (names.values(), names), strict=True):
            for name in (name for name in state if name not in taken and isinstance(state[name], Tensor)):
                side[by_last_word and name.rpartition(".")[2], state[name].shape, state[name].dtype].append(name)
        for form, theirs in sides[1].items():
            names |= dict(zip(theirs, sides[0][form], strict=True)) if len(theirs) == len(sides[0][form]) else {}
    return names


def _is_constant(tensor: Tensor) -> bool:
    return not tensor.numel() or same_bits(tensor, tensor.flatten()[0].expand(tensor.shape))


def _requires_grad(state: object) -> bool:
    return isinstance(state, Tensor) and state.requires_grad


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
