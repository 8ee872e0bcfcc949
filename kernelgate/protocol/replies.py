"""What sandboxes answer. A submission's answers are untrusted, so their types bound them."""

from typing import Literal, NamedTuple

from kernelgate.model.codes import FindingKind, Unchecked
from kernelgate.model.kernels import CompiledKernel
from kernelgate.model.ranks import Communication
from kernelgate.model.report import Case, Clock, Gap, Place, Point
from kernelgate.model.text import Text
from kernelgate.model.work import Work
from kernelgate.protocol.handles import Values
from kernelgate.protocol.keys import STATE, Key
from kernelgate.protocol.message import Message, Seconds


class Entry(Message):
    """What loading a submission found."""

    step: bool
    stand_in: Text | None = None  # the card that it sees, on a CPU
    has_kernels: bool = False
    absent: list[Text] = []  # packages that it can do without, and that have stand-ins
    probed: list[Text] = []


class Launches(Message):
    """What launches showed during one call."""

    variants: list[Text] = []  # one for each thing that a GPU would compile
    block_sizes: list[int] = []
    configs: int = 0  # of the autotuner that has most
    narrow_offsets: dict[Text, float] = {}  # by line: the share of a tensor that 32-bit offsets span
    specialised: list[Text] = []  # arguments that a GPU's compiler treats specially, such as `softmax n=1`
    notes: list[Text] = []
    kernels: list[CompiledKernel] = []  # that ran on the emulator
    has_built_kernels: bool = False  # with nvcc
    in_triton: bool = False


class Damage(Message):
    kind: FindingKind
    message: Text


class Instruction(NamedTuple):
    """Of uploaded Python code."""

    file: Text
    line: int
    function: int  # the same in every process
    offset: int
    in_fusion: bool


class SharedState(Message):
    """How a module's parameters and buffers were matched with the reference's."""

    unshared: list[Text] = []  # those of the reference that have no match
    unmatched: list[Text] = []  # of those, the ones that are trained, written or moved off their initial values
    guessed: list[Text] = []  # matched under another name, with nothing but their place to go by
    starts_apart: bool = False  # and as built, they do not all have the reference's values
    has_spare: bool = False  # it has other tensors, which may be copies of its weights
    must_stay: bool = False  # it equals the reference only while all state stays as it was built


class Followed(Message):
    work: Work
    is_disturbable: bool  # noise can be added to all that its kernels computed for the results


class Outcome(Message):
    tensors: dict[Key, Values]
    constants: dict[Key, Text]  # outputs that are not tensors or floats, as their repr
    damage: list[Damage] = []
    state: SharedState = SharedState()
    launches: Launches = Launches()
    new_instructions: list[Instruction] = []  # only for a structural check
    laws: list[Text] = []  # of its random draws, where it was given the reference's
    call_s: Seconds = 0.0
    followed: Followed | None = None
    # Set by the judge, on the first rank's.
    others: list["Outcome"] = []
    communication: Communication | None = None
    rounds_to_half: bool = False  # in a sum over ranks
    # Of a launch that was sampled.
    unsampled: Text | None = None  # the programs that were left out
    known: dict[Key, Values] = {}  # then, which elements of each result were computed

    @property
    def outputs(self) -> dict[Key, Values]:
        return {key: values for key, values in self.tensors.items() if key.role == "output"}

    def excuses(self, key: Key) -> bool:
        """Whether the tensor belongs to module state that the submission does not have."""
        return key.role != "output" and key.path.startswith(STATE) and key.path in self.state.unshared


class Laps(Message):
    """A batch's time by the process's own clock."""

    forward_s: Seconds = 0.0
    backward_s: Seconds = 0.0
    clock: Clock = "judge"


class Workload(Message):
    operations: int
    bytes: int
    dtype: str  # the narrowest in which it computes
    in_float32: list[Literal["convolutions", "matrix products"]] = []  # which TF32 would speed up


class Plan(Message):
    cases: list[Case]
    large: list[Case] = []  # too dear to prepare before a submission needs them
    benchmarks: list[Case] = []
    beyond_interpreting: list[Point] = []  # where even running the reference on a CPU could take minutes
    in_slabs: list[Point] = []  # where cases are large
    gaps: list[Gap] = []
    unaffordable_benchmarks: list[Text] = []
    largest_tensor: int = 0  # in elements, over all of DOMAIN and BENCHMARKS

    @property
    def all_gaps(self) -> list[Gap]:
        return self.gaps + [Gap.of(Unchecked.OVER_MEMORY, text) for text in self.unaffordable_benchmarks]


class UsePlan(Message):
    opening: list[Case] = []  # for a new process
    sequences: list[list[Case]] = []
    optional: dict[str, list[Case]] = {}


class Compilation(Message):
    sampled: list[Text] = []  # the kernels of which only some autotune configs were compiled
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
