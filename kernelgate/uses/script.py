"""A case and its sequence as a script in plain PyTorch, which runs both sides and compares them."""

import re
import textwrap
from dataclasses import dataclass

from torch import Tensor

from kernelgate.model import regimes
from kernelgate.model.report import Case
from kernelgate.protocol.calls import Call
from kernelgate.protocol.keys import STATE
from kernelgate.protocol.requests import WriteScript
from kernelgate.uses.base import USES

MOST_ASSIGNMENTS = 16
_START = '''"""The failing calls, made on the reference and then on the submission. Run it beside both."""

import importlib, runpy, sys
{setup}import torch, torch.utils.checkpoint
from torch.utils._pytree import tree_leaves, tree_map_only

torch.set_default_device({device!r})
problem = runpy.run_path({reference!r})
sides = [lambda: problem["reference"], lambda: {submission}]


def make(maker, seed, **point):
    torch.manual_seed(seed)
    with torch.device("cpu"):
        made = problem.get(maker, lambda **_: ())(**point)
    made = tree_map_only(torch.Tensor, lambda t: t.detach().to({device!r}).requires_grad_(t.requires_grad), made)
    return made if isinstance(made, dict) else list(made) if isinstance(made, (tuple, list)) else [made]


def gradients(y, leaves, scale=1, **options):
    y = [t for t in tree_leaves(y) if isinstance(t, torch.Tensor) and t.requires_grad]
    torch.manual_seed(0)
    upstream = [scale * torch.randn(t.shape, dtype=torch.float32).to(t.dtype) for t in y]
    return torch.autograd.grad(y, leaves, upstream, materialize_grads=True, **options) if y else ()


def run(side):
    results, f = [], side
'''
_END = """    return results


expected, actual = (run(load()) for load in sides)
torch.testing.assert_close(actual, expected, equal_nan=True)
"""


@dataclass(frozen=True)
class Scripted:
    """One call of the sequence."""

    case: Case
    call: Call
    point: str  # as keywords
    places: dict[str, str]  # where each of the inputs is in what `make_inputs` returns, as in `[0]`
    plain: dict[str, Tensor]  # the inputs as made
    inputs: dict[str, Tensor]
    module_arguments: str | None  # how to unpack them


def write(calls: list[Scripted], request: WriteScript, device: str) -> str:
    lines, waiting, built = [], list[str](), None
    for at, each in enumerate(calls):
        use, case = USES[each.case.use], each.case
        lines += ["", f"# {use.name}" + (f" {' '.join(case.use_of)}" if case.use_of else "")]
        if (module := each.call.module) is not None and built != (built := (module.arguments, module.seed)):
            lines += [f'given = make("make_module_args", {module.seed}, {each.point})']
            lines += [f"torch.manual_seed({module.seed})", f"f = side({each.module_arguments}given)"]
        elif module is not None:
            lines += ["f.train().requires_grad_()"] if calls[at - 1].case.use != case.use else []
        lines += _inputs(each, is_again=at > 0 and case.turn % 2 == 1 and calls[at - 1].case.point == case.point)
        named = [_expression(each, name) for name in case.use_of] if "{tensor}" in use.script_before else [""]
        lines += [use.script_before.format(tensor=name) for name in named if use.script_before]
        leaves = ", ".join(_expression(each, name) for name in each.call.differentiated)
        call = "y = " + use.script_call.format(arguments="*args" if _is_positional(each) else "**args")
        lines += [f"with {use.script_under}:", f"    {call}"] if use.script_under else [call]
        if use.name == "aliasing":
            lines += ["[t.detach().zero_() for t in tree_leaves(y) if isinstance(t, torch.Tensor)]"]
        lines += ["results.append(tree_map_only(torch.Tensor, lambda t: t.detach().clone(), [y, args]))"]
        scale = regimes.scale_of(case.values) if case.values_of == regimes.UPSTREAM else None
        backward = use.script_backward.replace("leaves", f"leaves, {scale:g}" if scale else "leaves")
        if use.waits:
            lines += [f"late_{at} = y, [{leaves}]"]
            waiting.append(f"results.append(gradients(*late_{at}))")
            continue
        lines += [f"leaves = [{leaves}]", f"results.append({backward})"] if each.call.upstream else []
        lines, waiting = lines + waiting[::-1], []
    body = textwrap.indent("\n".join([*lines, *waiting[::-1]]), "    ")
    seen = "cuda" if request.sees_a_gpu else device
    setup = [f"sys.path[:0] = {request.folders!r}\n"] if request.folders else []
    setup += ["import kernelgate; kernelgate.stand_in_gpu()  # it does nothing on a GPU\n"] if device != seen else []
    start = _START.format(device=seen, reference=request.reference, submission=request.submission, setup="".join(setup))
    return start + body + "\n" + _END


def _is_positional(each: Scripted) -> bool:
    return not any(place.startswith("['") for place in each.places.values())


def _expression(each: Scripted, name: str) -> str:
    if name.startswith(STATE):
        return f"f.get_parameter({name.removeprefix(STATE)!r})"
    head = re.split(r"\[", name)[0]
    return f"args{each.places[name]}" if name in each.places else f"args{each.places[head]}{name.removeprefix(head)}"


def _inputs(each: Scripted, *, is_again: bool) -> list[str]:
    made = f'make("make_inputs", {each.case.seed}, {each.point})'
    lines = [f"args = {made}"]
    if is_again:  # new values in the same buffers
        pairs = f"zip(tree_leaves(args), tree_leaves({made}))"
        lines = [f"[old.detach().copy_(new) for old, new in {pairs} if isinstance(old, torch.Tensor)]"]
    for name, tensor in each.inputs.items():
        place, operand = _expression(each, name), each.call.operands[name]
        lines += _assignments(place, each.plain[name], tensor)
        if operand.strides != list(each.plain[name].stride()) and name in each.places:
            empty = f"{place}.new_empty_strided({list(tensor.shape)}, {operand.strides})"
            lines += [f"{place} = {empty}.copy_({place}).detach().requires_grad_({operand.requires_grad})"]
    before = each.case.earlier[-1:]
    if change := USES[each.case.use].changes_weights - any(USES[case.use].changes_weights for case in before):
        lines += [f"[p.detach().mul_({0.75**change:.3g}) for p in f.parameters() if p.requires_grad]"]
    return lines


def _assignments(place: str, plain: Tensor, tensor: Tensor) -> list[str]:
    def number(value: Tensor) -> str:
        return re.sub("-?(nan|inf)", r'float("\g<0>")', repr(value.item()))

    changed = (plain.double() != tensor.double()).nonzero().tolist() if not tensor.is_complex() else []
    if len(changed) > MOST_ASSIGNMENTS:
        return [f"# The case has other values in {place}; --save-inputs writes them to a file."]
    return [f"{place}.detach()[{tuple(index)}] = {number(tensor[tuple(index)])}" for index in changed]
