"""The calls that come before a case on the same module. Production builds a module once, and calls it many times."""

import contextlib
from collections.abc import Callable, Iterator

from torch import Tensor

from kernelgate.devices import tensors
from kernelgate.formats.loading import user_code
from kernelgate.formats.reference import Reference
from kernelgate.guest import inputs
from kernelgate.guest.invocation import Invocation
from kernelgate.model.codes import Reason
from kernelgate.model.report import Case, Point
from kernelgate.protocol.calls import Call, ModuleSetup
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.keys import STATE, Key

_KEEPS_STATE = "a module is called again: the reference's own results depend on its earlier calls"


def with_earlier_calls(reference: Reference, call: Call, case: Case, call_as_made: Callable[[Case], Call]) -> Call:
    """One at other sizes, if the same module takes any, and one at the case's own."""

    def earlier(point: Point, step: int) -> Call:
        made = call_as_made(Case(point=point, seed=case.seed + step))
        return made.model_copy(update={"module": _before_training(call, made)})

    calls = []
    for point in _smaller_points(reference, case.point):
        with contextlib.suppress(FaultError):
            if _is_built_alike(reference, point, case.point):
                calls.append(earlier(point, 101))
                break
    calls.append(earlier(case.point, 102))
    try:
        with user_code(reference.target.root, "`reference`"):
            is_same = _are_equal(_last_results(reference, [call]), _last_results(reference, [*calls, call]))
    except FaultError:
        is_same = False
    if not is_same:
        raise FaultError(Reason.UNUSABLE_CASE, _KEEPS_STATE)
    return call.model_copy(update={"earlier": calls})


def _before_training(call: Call, earlier: Call) -> ModuleSetup:
    """The case's module, with other values in the parameters that have gradients, which an optimizer changes."""
    assert call.module is not None and earlier.module is not None
    state, others = call.module.state, earlier.module.state
    trained = [name for name in state if STATE + name in call.differentiated and name in others]
    changed = {name: others[name] for name in trained if others[name].shape == state[name].shape}
    return call.module.model_copy(update={"state": state | changed})


def _smaller_points(reference: Reference, point: Point) -> Iterator[Point]:
    spec = reference.spec
    sizes = {} if spec.listed else spec.sizes(point)
    for axis in spec.axes:
        if axis.name in sizes and (smaller := axis.at_most(sizes[axis.name] // 2)) < sizes[axis.name]:
            yield point | {axis.name: smaller}


def _is_built_alike(reference: Reference, point: Point, other: Point) -> bool:
    def arguments(point: Point) -> object:
        inputs.seed_everything(0)
        made = inputs.make_module_args(reference, point)
        return made.arguments, {name: tensor.shape for name, tensor in made.tensors.items()}

    return arguments(point) == arguments(other)


def _last_results(reference: Reference, calls: list[Call]) -> tuple[dict[Key, Tensor], dict[Key, str]]:
    instance = None
    for call in calls:
        invocation = Invocation(reference.target, call, guarded=True, may_borrow=call.is_large, instance=instance)
        instance = invocation.instance
        inputs.seed_everything(0)
        results = invocation.results()
    return results


def _are_equal(first: tuple[dict[Key, Tensor], object], later: tuple[dict[Key, Tensor], object]) -> bool:
    is_alike = first[0].keys() == later[0].keys() and first[1] == later[1]
    return is_alike and all(tensors.same_bits(tensor, later[0][key]) for key, tensor in first[0].items())
