"""The uses that every kernel must get right."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from kernelgate.model import regimes
from kernelgate.model.report import ORDINARY, Case
from kernelgate.protocol.keys import STATE
from kernelgate.uses.base import Facts, Phrases, Use, somewhere
from kernelgate.uses.fakes import checking_fakes

MOST_SUBSETS, MOST_TOUCHED = 8, 3
LOSS_SCALES = (2**8, 2**16)


class Frozen(Use):
    name = "frozen"
    script_before = "{tensor}.requires_grad_(False)"

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        """Every subset of up to three. Of more: all, some alone, and some left alone."""
        names = facts.call.differentiated
        sizes = range(1, len(names) + 1) if len(names) <= 3 else (1, len(names) - 1)
        subsets = [subset for size in sizes for subset in itertools.combinations(names, size)]
        if len(names) > 3:
            halves = [tuple(facts.rng.sample(names, len(names) // 2)) for _ in range(2)]
            subsets = [tuple(names), *halves, *facts.rng.sample(subsets, MOST_SUBSETS)]
        return ([self.of(base, *subset)] for subset in subsets)

    def prepare(self, inputs: dict[str, Tensor], module: torch.nn.Module | None, names: list[str]) -> None:
        for name in inputs.keys() & names:
            inputs[name].requires_grad_(False)


class NoGrad(Use):
    name, script_under = "no_grad", "torch.no_grad()"

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        return ([self.of(case)] for case in (base, *facts.alike))

    def context(self) -> contextlib.AbstractContextManager[object]:
        return torch.no_grad()


class InferenceMode(Use):
    name, expected_as, script_under = "inference_mode", "no_grad", "torch.inference_mode()"

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        """What a kernel first makes in this mode is the matter of the opening sequence, and only if it trains."""
        yield [base, self.of(base)]

    def context(self) -> contextlib.AbstractContextManager[object]:
        return torch.inference_mode()


class Eval(Use):
    name, script_before = "eval", "f.eval()"

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        if facts.call.module is not None:
            yield [self.of(base), base]

    def prepare(self, inputs: dict[str, Tensor], module: torch.nn.Module | None, names: list[str]) -> None:
        assert module is not None
        module.eval()


class Validation(Eval):
    name, script_under = "eval_no_grad", "torch.no_grad()"

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        if facts.call.module is not None:
            yield [self.of(base)]

    def context(self) -> contextlib.AbstractContextManager[object]:
        return torch.no_grad()


class LateBackward(Use):
    name, expected_as, waits = "late_backward", ORDINARY, True

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        if facts.call.upstream and not facts.call.is_large:
            yield [self.of(base), self.of(base, seed=base.seed + 4), base.but(seed=base.seed + 8)]


class Touched(Use):
    """Two elements change places, in the buffers of the call before. Sums, norms and first elements stay."""

    name, suits_steps, suits_peers = "touched", True, True

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        names = [name for name in facts.call.varied if facts.inputs[name].numel() > 2 and not facts.call.is_large]
        for name in facts.rng.sample(names, min(len(names), MOST_TOUCHED)):
            yield [base, self.of(base, name, turn=1)]

    def vary(self, tensors: dict[str, Tensor], case: Case) -> dict[str, Tensor]:
        return {name: _swapped(tensors[name]) for name in tensors.keys() & case.use_of if tensors[name].numel() > 2}


def _swapped(tensor: Tensor) -> Tensor:
    flat = tensor.double().flatten().clone()
    is_ordinary = flat.abs() < torch.finfo(tensor.dtype).max  # masks stay
    one = somewhere(flat)
    other = 1 + int(torch.where(is_ordinary, (flat - flat[one]).abs(), -1)[1:].argmax())
    if is_ordinary[one] and is_ordinary[other]:
        flat[[one, other]] = flat[[other, one]]
    return flat.view(tensor.shape).to(tensor.dtype)


class Trained(Use):
    """The parameters have other values, as after an optimizer's step."""

    name, suits_steps, suits_peers, changes_weights = "trained", True, True, True

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        if facts.call.module is not None:
            for turn in (1,) if facts.call.is_large else (0, 1):  # an odd turn also uses the last buffers again
                yield [self.of(base, seed=base.seed + 16), base.but(turn=turn)]

    def vary(self, tensors: dict[str, Tensor], case: Case) -> dict[str, Tensor]:
        trained = {name: t.detach() for name, t in tensors.items() if name.startswith(STATE) and t.requires_grad}
        return {name: t * (0.75 + 0.5 * torch.rand(t.shape)).to(t.dtype) for name, t in trained.items()}


class NoGradAfterTraining(Trained, NoGrad):
    """A path for inference must follow the weights too."""

    name, suits_steps, suits_peers = "no_grad_after_training", False, False
    before: ClassVar[str] = NoGrad.name

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        if facts.call.module is not None and facts.call.differentiated:
            yield [base.but(use=self.before), base, self.of(base)]


class ValidationAfterTraining(NoGradAfterTraining, Validation):
    name, before = "eval_after_training", Validation.name


class Resized(Use):
    """One module meets the ends of a size, half of it, and then the size that it met first."""

    name, expected_as, suits_steps = "resized", ORDINARY, True

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        for points in facts.other_sizes:
            yield [base, *(self.of(base, point=point) for point in points), base]


class LossScale(Use):
    name = "loss_scale"

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        for case, scale in itertools.product((base, *facts.alike), LOSS_SCALES if facts.call.upstream else ()):
            yield [self.of(case, values=regimes.scaled(scale), values_of=regimes.UPSTREAM)]


class LeadingDimensions(Use):
    name, suits_steps = "leading_dimensions", True

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        if any(facts.inputs[name].dim() > 2 for name in facts.free_layouts):
            yield from ([self.of(base, layout=layout)] for layout in regimes.LEADING_LAYOUTS)


class ChannelsLast(Use):
    name, suits_steps = "channels_last", True

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        """The layer before and the layer after each choose their own format."""
        inputs, upstream = [regimes.CONTIGUOUS], [regimes.CONTIGUOUS]
        inputs += [regimes.CHANNELS_LAST] * any(facts.inputs[name].dim() > 3 for name in facts.free_layouts)
        if facts.has_free_upstream and any(len(each.shape) > 3 for each in facts.call.upstream.values()):
            upstream.append(regimes.CHANNELS_LAST)
        for layout, gradient in list(itertools.product(inputs, upstream))[1:]:
            yield [self.of(base, layout=layout, upstream=gradient)]


class Fakes(Use):
    """Each custom operator that it calls is compared with its fake, which `torch.compile` goes by."""

    name, expected_as, suits_steps, may_decline = "fakes", ORDINARY, True, True

    def phrases(self, base: Case, facts: Facts) -> Phrases:
        yield [self.of(base)]

    def forward(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        with checking_fakes():
            return function(*args, **kwargs)
