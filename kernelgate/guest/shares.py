"""From a followed call to each kernel's and operator's share of it."""

import hashlib
from collections import defaultdict
from typing import Any, Literal

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from kernelgate import devices
from kernelgate.aten.operations import name_of
from kernelgate.aten.tape import map_leaves
from kernelgate.guest.flow import Call, Flow, Step
from kernelgate.model.work import MOST_PARTS, OWN, Language, Part, Work
from kernelgate.protocol.replies import Followed


def followed(flow: Flow, lineage: int) -> Followed | None:
    if flow.is_spent:
        return None
    used = [step for at, step in enumerate(flow.steps) if lineage >> at & 1]
    # Where results are only rearranged inputs, as in a transposition, copying is the work.
    only_copies = all(step.is_constant or (_language(step) in OWN and not step.computes) for step in used)
    real = used if only_copies else [step for step in used if step.computes]
    parts = _parts(flow.calls, used, real)
    own = [step for step in real if _language(step) in OWN]
    is_unknown = not own and any(_language(step) == "unseen" for step in used)
    work = Work(parts=parts, own_kernel=None if is_unknown else bool(own))
    work.why_not = None if own else _why_not(work)
    return Followed(work=work, is_disturbable=all(step.computes and step.is_disturbable for step in own))


def _language(step: Step) -> Language:
    return step.call.actor.language


def _parts(calls: list[Call], used: list[Step], real: list[Step]) -> list[Part]:
    elements: defaultdict[Call, int] = defaultdict(int)
    for step in real:
        elements[step.call] += step.elements
    groups: defaultdict[tuple[str, Language], list[Call]] = defaultdict(list)
    for call in calls:
        groups[call.actor.name, call.actor.language].append(call)
    total, copying, parts = sum(elements.values()), {step.call for step in used}, []
    for (name, language), group in groups.items():
        share = sum(elements[call] for call in group) / (total or 1)
        role: Literal["computes", "copies", "unused"] = "copies" if copying.intersection(group) else "unused"
        parts.append(
            Part(name=name, language=language, role="computes" if share else role, calls=len(group), share=share)
        )
        if devices.current().is_gpu:
            parts[-1].time_ms = 1000 * sum(clock.read().forward_s for call in group for clock in call.clocks)
    return sorted(parts, key=lambda part: (part.language not in OWN, -part.share))[:MOST_PARTS]


def _why_not(work: Work) -> str:
    def names(parts: list[Part]) -> str:
        return ", ".join(part.name for part in parts[:8])

    if work.own_kernel is None:
        return "its results were written by code that is neither PyTorch's nor a Triton kernel or an extension"
    others = [part for part in work.parts if part.language not in OWN and part.role != "unused"]
    instead = [part for part in others if part.share] or others
    theirs = f"its results come from {names(instead)}" if instead else "no kernel wrote its results"
    if copying := [part for part in work.own if part.role == "copies"]:
        return f"{theirs}, and {names(copying)} only copied values or filled in a constant"
    if work.own:
        return f"{theirs}, and use nothing that {names(work.own)} computed"
    return f"{theirs}, and it ran no kernel of its own"


class Operators(TorchDispatchMode):
    """A digest of the operators that run, with the form of their operands."""

    def __init__(self) -> None:
        super().__init__()
        self.digest = hashlib.sha256()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not op.is_view and "empty" not in name_of(op):
            forms = map_leaves(Tensor, lambda each: (each.shape, each.stride(), each.dtype), [args, kwargs or {}])
            self.digest.update(f"{op}{forms}".encode())
        return op(*args, **kwargs or {})
