"""What the judge and the sandboxes say to each other. Tensors are numpy arrays here."""

from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from kernelgate.report import Case, CompiledKernel, Place, Point, Text

ProblemKind = Literal[
    # The fault of whoever wrote the code.
    "syntax_error", "no_entry_point", "bad_setting", "raised", "bad_output", "not_differentiable",
    "crashed", "timeout", "over_limit", "out_of_bounds", "race", "bad_launch", "compile_error",
    # Nobody's fault.
    "missing_package", "needs_gpu", "interpreter_gap", "compiler_crash", "too_large", "skipped", "not_capturable",
    # Ours.
    "internal",
]  # fmt: skip
Activity = Literal["interpreting", "compiling"]  # slow, and not the submission's fault
Mode = Literal["train", "eval", "without dropout"]  # of a module whose weights follow from the seed alone
Seconds = Annotated[float, Field(ge=0, le=1e6)]
Bytes = Annotated[int, Field(ge=0, le=2**53)]


def gradient_label(name: str) -> str:
    return f"gradient of {name}"


def update_label(name: str) -> str:
    return f"updated {name}"


def upstream_label(output: str) -> str:
    return f"upstream[{output}]"


def is_output(label: str) -> bool:
    return label.startswith("output")


def is_gradient(label: str) -> bool:
    return label.startswith(gradient_label(""))


class Message(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)


class Problem(Message):
    kind: ProblemKind
    message: Text
    file: Text | None = None
    line: int | None = None
    ended_process: bool = False  # the message then says how, and lacks a subject

    def __str__(self) -> str:
        return f"{self.message} ({self.file}:{self.line})" if self.file else self.message


class ProblemError(Exception):
    def __init__(self, kind: ProblemKind, message: str, file: str | None = None, line: int | None = None) -> None:
        self.problem = Problem(kind=kind, message=message, file=file, line=line)
        super().__init__(str(self.problem))

    @classmethod
    def of(cls, problem: Problem) -> "ProblemError":
        error = cls(problem.kind, problem.message, problem.file, problem.line)
        error.problem = problem
        return error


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


class Entry(Message):
    """What loading a submission found."""

    step: bool
    named_cuda: bool = False
    defines_triton_kernels: bool = False
    gaps: list[Text] = []


class Variant(Message):
    """What the cases depend on, apart from the reference."""

    model_config = ConfigDict(frozen=True)

    step: bool = False  # the upstream gradient is 1
    vary_state: bool = True  # off when a module's parameters cannot all be copied by name


class Launches(Message):
    """What Triton's launches showed during one call."""

    variants: list[Text] = []  # one for each thing that a GPU would compile
    block_sizes: list[int] = []
    configs: int = 0  # of the autotuner that has most
    narrow_offsets: dict[Text, float] = {}  # by line: the share of a tensor that 32-bit offsets span
    notes: list[Text] = []
    gaps: list[Text] = []


class Damage(Message):
    kind: Literal["input_changed", "output_changed", "out_of_bounds"]
    message: Text


class Instruction(NamedTuple):
    """Of uploaded Python code."""

    file: Text
    line: int
    function: int  # the same in every process
    offset: int


class Outcome(Message):
    tensors: dict[Text, np.ndarray]
    constants: dict[Text, Text]  # outputs that are not tensors or floats, as their repr
    damage: list[Damage] = []
    unshared: list[Text] = []  # the reference's parameters and buffers that the module lacks
    state_differs: bool = False
    lacks_parameters: bool = False  # it has too little state of its own to be holding them under other names
    launches: Launches = Launches()
    new_instructions: list[Instruction] = []  # outside fusions, and only for a structural check
    call_s: Seconds = 0.0

    def excuses(self, label: str) -> bool:
        """Whether the tensor belongs to module state that the submission does not have."""
        name = label.rpartition(" ")[2]
        return not is_output(label) and name.startswith("self.") and name in self.unshared


class Laps(Message):
    """A batch's time by the process's own clock."""

    forward_s: Seconds = 0.0
    backward_s: Seconds = 0.0


class Workload(Message):
    operations: int
    bytes: int
    dtype: str  # the narrowest in which it computes


class Ties(Message):
    """Groups of equal inputs that may share their gradient in any way, as long as it adds up."""

    groups: np.ndarray  # for each element, its group's number or -1
    allowance: np.ndarray  # for each group's sum


class Expected(Message):
    native: np.ndarray
    truth: np.ndarray
    allowance: np.ndarray
    ties: Ties | None = None


class Expectation(Message):
    tensors: dict[str, Expected]
    constants: dict[str, str]
    informative: bool  # rounding does not drown every result


class Plan(Message):
    cases: list[Case]
    large: list[Case] = []  # too dear to prepare before a submission needs them
    benchmarks: list[Case] = []
    beyond_interpreting: list[Point] = []  # where even running the reference on a CPU could take minutes
    not_checked: list[Text] = []
    unaffordable_benchmarks: list[Text] = []
    largest_tensor: int = 0  # in elements, over all of DOMAIN and BENCHMARKS


class Compilation(Message):
    kernels: list[CompiledKernel]


class Sanitized(Message):
    """What compute-sanitizer said. With neither a fault nor a gap, it saw every call and found nothing."""

    fault: Text | None = None
    kernel: Text = ""
    call: int = 0
    gap: Text | None = None


class Declaration(Message):
    """Of a fusion."""

    name: Text
    reference: Text
    is_named: bool
    place: Place | None


class Site(Message):
    """What one call passed to a fusion."""

    fusion: int
    place: Place | None
    arguments: Any  # a nesting, by the names of the parameters
    operands: dict[Text, Operand]
    values: str  # the regime of the captured case
    rearranged: bool  # that case was strided, which a submission may decline
