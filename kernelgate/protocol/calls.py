"""What a submission is called with."""

from typing import Any, Literal

from pydantic import ConfigDict

from kernelgate.model.report import ORDINARY, Place
from kernelgate.model.text import Text
from kernelgate.protocol.handles import Values
from kernelgate.protocol.keys import STATE, Key, upstream_path
from kernelgate.protocol.message import Message

Mode = Literal["train", "eval", "without dropout"]  # of a module whose weights follow from the seed alone


class Window(Message):
    """A range of indices along one dimension."""

    dim: int
    start: int
    stop: int


class Operand(Message):
    """A tensor's values, and how to lay them out in memory."""

    values: Values
    strides: list[int]
    offset: int = 0
    requires_grad: bool = False
    window: Window | None = None  # only this part of the values
    shares: tuple[str, int] | None = None  # the first of the inputs that lie in one buffer with it, and its length

    @property
    def shape(self) -> tuple[int, ...]:
        shape, window = self.values.shape, self.window
        return (*shape[: window.dim], window.stop - window.start, *shape[window.dim + 1 :]) if window else shape


class ModuleSetup(Message):
    arguments: Any  # a nesting of (args, kwargs)
    tensors: dict[str, Values]  # among the constructor's arguments
    seed: int
    state: dict[str, Values]
    mode: Mode | None = None
    initial: dict[str, Values] = {}  # the state that was varied, as it was built


class Call(Message):
    """All that a submission gets for one case. It holds nothing that the reference computed but shapes."""

    arguments: Any  # a nesting of (args, kwargs), which names its tensors
    operands: dict[str, Operand]
    module: ModuleSetup | None = None
    upstream: dict[str, Operand] = {}  # by output
    differentiated: list[str] = []
    written: list[str] = []  # by the reference
    rejoined: list[str] = []  # of those, the ones through which gradients then flow
    scratch: list[str] = []  # what MAY_OVERWRITE names
    varied: list[str] = []
    rearranged: bool = False  # some layout is not as make_inputs made it
    use: str = ORDINARY
    use_of: list[str] = []
    waits: bool = False  # its backward pass is asked for later
    may_decline: bool = False  # by raising
    views: list[str] = []  # the reference's outputs that share memory with an input
    settings: list[str] = []  # of the process, which the reference changes too
    random: list[Key] = []  # the results that depend on the reference's draws
    has_masks: bool = False  # which can be read off them
    draws: list[str] = []  # the operands that stand in for the draws
    laws: list[str] = []  # of those draws, if the submission gets them too
    is_large: bool = False  # its results are judged in slabs

    @property
    def placed(self) -> dict[str, Operand]:
        """The inputs and the upstream gradients."""
        return self.operands | {upstream_path(name): operand for name, operand in self.upstream.items()}

    def without_values(self) -> "Call":
        return self.model_copy(update={"operands": {}, "upstream": {}, "module": None})

    def without_draws(self) -> "Call":
        if not self.draws:
            return self
        operands = {name: operand for name, operand in self.operands.items() if name not in self.draws}
        return self.model_copy(update={"operands": operands, "draws": [], "laws": [], "has_masks": not self.laws})

    def tensors(self) -> dict[str, Values]:
        state = self.module.state if self.module else {}
        given = {name: operand.values for name, operand in self.placed.items()}
        return given | {STATE + name: values for name, values in state.items()}


class Style(Message):
    """How cases are put to one submission."""

    model_config = ConfigDict(frozen=True)

    step: bool = False  # the upstream gradient is 1
    vary_state: bool = True  # off when a module's parameters cannot all be copied by name
    module_seed: int | None = None  # in place of each case's own, so that timed calls can share one module
    masks: int | None = None  # names those that were last read off its results, for the reference to use


class Site(Message):
    """What one call passed to a fusion."""

    fusion: int
    place: Place | None
    arguments: Any  # a nesting, by the names of the parameters
    operands: dict[Text, Operand]
    integers: list[int]  # a hash of each operand that is no float
    values: str  # the regime of the captured case
    rearranged: bool  # that case was strided, which a submission may decline
