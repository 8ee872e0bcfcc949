"""A stand-in for a GPU: code sees a card and takes the card's path, and the CPU does the work."""

import importlib
from pathlib import Path

import torch

from kernelgate.devices.cpu import Cpu
from kernelgate.devices.stand_in import operators, queries, sight, streams, tensors
from kernelgate.devices.stand_in.cards import CARDS, USUAL
from kernelgate.model.codes import Reason
from kernelgate.protocol.faults import FaultError


def is_needed() -> bool:
    return not torch.cuda.is_available()


def install(target: str) -> None:
    """Once, in the fork server, after torch has noted which functions are its own."""
    importlib.import_module("torch._dynamo.trace_rules").get_torch_obj_rule_map()
    torch._dynamo.variables.TorchInGraphFunctionVariable._get_handlers()
    sight.now.card, sight.now.is_shown = CARDS.get(target, USUAL), target != "cpu"
    for part in (tensors, queries, operators):
        part.install()
    sight.never_compiled(sight.is_seen, sight.is_outside)


class StandIn(Cpu):
    @property
    def pretends_to_be(self) -> str | None:
        return sight.now.card.name if sight.now.is_shown else None

    def stop_pretending(self) -> None:
        sight.now.is_shown = False

    def adopt(self, module: torch.nn.Module) -> torch.nn.Module:
        return module.to(tensors.CARD)

    def shortfall(self, root: Path) -> FaultError | None:
        streams.order.end()
        refused, sight.now.refused = sight.now.refused, None
        if refused is None:
            return None
        what, stack = refused
        places = [(Path(each.filename), each.lineno) for each in stack if Path(each.filename).is_relative_to(root)]
        file, line = (str(places[-1][0].relative_to(root)), places[-1][1]) if places else (None, None)
        return FaultError(Reason.NEEDS_GPU, f"it needs a GPU: {what}", file, line)
