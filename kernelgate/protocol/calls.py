"""What a submission is called with."""

from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict

from kernelgate.protocol.labels import upstream_label
from kernelgate.protocol.message import Message
from kernelgate.report import Place, Text

Mode = Literal["train", "eval", "without dropout"]  # of a module whose weights follow from the seed alone


class Operand(Message):
    """A tensor's values, and how to lay them out in memory."""

    values: np.ndarray
    strides: list[int]
    offset: int = 0
    requires_grad: bool = False


class ModuleSetup(Message):
    arguments: Any  # a nesting of (args, kwargs)
    tensors: dict[str, np.ndarray]  # among the constructor's arguments
    seed: int
    state: dict[str, np.ndarray]
    mode: Mode | None = None
    initial: dict[str, np.ndarray] = {}  # with a mode: the state that was varied, as it was built


class Call(Message):
    """All that a submission gets for one case. It holds nothing that the reference computed but shapes."""

    arguments: Any  # a nesting of (args, kwargs), which names its tensors
    operands: dict[str, Operand]
    module: ModuleSetup | None = None
    upstream: dict[str, Operand] = {}  # by output
    differentiated: list[str] = []
    written: list[str] = []  # by the reference
    scratch: list[str] = []  # what MAY_OVERWRITE names
    varied: list[str] = []
    rearranged: bool = False  # some layout is not as make_inputs made it
    earlier: list["Call"] = []  # made first, on the same module

    def arrays(self) -> dict[str, np.ndarray]:
        return (
            {name: operand.values for name, operand in self.operands.items()}
            | {upstream_label(name): operand.values for name, operand in self.upstream.items()}
            | {f"self.{name}": values for name, values in (self.module.state if self.module else {}).items()}
        )


class Variant(Message):
    """What the cases depend on, apart from the reference."""

    model_config = ConfigDict(frozen=True)

    step: bool = False  # the upstream gradient is 1
    vary_state: bool = True  # off when a module's parameters cannot all be copied by name


class Site(Message):
    """What one call passed to a fusion."""

    fusion: int
    place: Place | None
    arguments: Any  # a nesting, by the names of the parameters
    operands: dict[Text, Operand]
    values: str  # the regime of the captured case
    rearranged: bool  # that case was strided, which a submission may decline
