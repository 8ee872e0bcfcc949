"""The result of judging one submission: one typed object that the CLI, the API and the pages all render."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict

from kernelgate.model.codes import FindingKind, Reason, Unchecked
from kernelgate.model.kernels import CompiledKernel
from kernelgate.model.ranks import Communication
from kernelgate.model.text import Text
from kernelgate.model.work import Work

Verdict = Literal["passed", "failed", "inconclusive", "error"]
Party = Literal["submission", "reference", "service"]
Level = Literal["numeric", "bitwise", "structural"]
Precision = Literal["full", "tf32", "input"]
Standing = Literal["holds", "differs", "not_shown", "not_checked"]
Side = Literal["submission", "reference", "compiled", "rival"]
Clock = Literal["judge", "cupti", "events"]
Label = bool | int | float | Text | None
Point = dict[Text, Label]
OptionalUse = Literal[
    "autocast", "checkpoint", "second_backward", "second_order", "nan", "aliasing", "default_dtype", "integers"
]
Requirement = Literal[OptionalUse, "own_kernel"]
OWN_KERNEL: Requirement = "own_kernel"
ORDINARY = "ordinary"  # the use of most cases


class Case(BaseModel):
    """One input: a point of the domain, a value regime, a layout and a seed."""

    model_config = ConfigDict(frozen=True)

    point: Point
    seed: int
    values: str = "plain"
    values_of: Text | None = None  # None: every input whose values may vary
    layout: str = "contiguous"
    layout_of: Text | None = None
    upstream: str = "contiguous"
    turn: int = 0  # picks the autotune config, and whether the last call's buffers are used again
    reused: bool = False  # the module has been called before, with other inputs
    compiled: bool = False  # without a GPU: Triton runs on the emulator, and a long launch may be sampled
    use: Text = ORDINARY
    use_of: list[Text] = []  # the inputs that the use concerns, and how
    module_seed: int | None = None  # in place of `seed`, so that the calls of a sequence share one module
    earlier: list["Case"] = []  # the calls before it
    later: list["Case"] = []  # the calls between its two passes

    def but(self, **changes: Any) -> "Case":
        """The other calls of its sequence follow it to new sizes, and to a new seed."""
        if (self.earlier or self.later) and changes.keys() & {"point", "seed"}:
            moved, shift = changes.get("point", self.point), changes.get("seed", self.seed) - self.seed

            def following(case: Case) -> Case:
                point = {name: moved[name] if size == self.point[name] else size for name, size in case.point.items()}
                return case.but(point=point, seed=case.seed + shift)

            changes = {"earlier": [*map(following, self.earlier)], "later": [*map(following, self.later)]} | changes
        return self.model_copy(update=changes)

    def alone(self) -> "Case":
        return self.but(earlier=[], later=[], reused=False)

    @property
    def sequence(self) -> list["Case"]:
        return [*self.earlier, self.alone(), *self.later]

    @staticmethod
    def within(sequence: list["Case"], at: int, *, waits: bool = False) -> "Case":
        """One call of a sequence, with those that are made before it ends."""
        case, earlier = sequence[at], sequence[:at]
        later = sequence[len(earlier) + 1 :] if waits else []
        return case.but(earlier=earlier, later=later, reused=bool(earlier and case.module_seed))


class Mismatch(BaseModel):
    """The worst element of a tensor. Numbers are text, because JSON has no NaN or infinity."""

    tensor: Text
    index: list[int]
    actual: str
    expected: str
    allowed: str
    wrong_elements: int
    elements: int

    @property
    def is_finite(self) -> bool:
        return not any(word in self.actual + self.expected for word in ("inf", "nan"))


class ErrorMap(BaseModel):
    """Error over allowance in a failing tensor. Its last dimension runs across, and all the others run down."""

    tensor: Text
    case: Case  # often larger than the smallest failing case, which has too few elements to show a pattern
    shape: list[int]
    rows_per_cell: int
    columns_per_cell: int
    cells: list[list[float]]  # the worst ratio in each: over 1 is wrong, and none exceeds 1e6


class Finding(BaseModel):
    """One fact against a submission."""

    kind: Annotated[FindingKind, BeforeValidator(FindingKind.read)]
    message: Text
    case: Case | None = None
    shrunk: bool = False  # smaller cases were tried, and `case` is the smallest that failed
    mismatch: Mismatch | None = None
    error_map: ErrorMap | None = None
    patterns: list[Text] = []
    file: Text | None = None
    line: int | None = None
    script: Text | None = None  # Python that makes the failing calls, where their use or order matters


class Equivalence(BaseModel):
    numeric: Standing = "not_checked"
    bitwise: Standing = "not_checked"
    structural: Standing = "not_checked"


class Place(BaseModel):
    model_config = ConfigDict(frozen=True)

    file: Text
    line: int
    backward: Text | None = None  # the autograd node, where the step belongs to this line's derivative

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f" ({self.backward})" if self.backward else "")


class Divergence(BaseModel):
    """Where two graphs part. The first line on each side is the likeliest."""

    message: Text
    tensors: list[Text] = []
    reference: list[Place] = []
    submission: list[Place] = []
    case: Case | None = None


class Cast(BaseModel):
    """A rounding to a narrower dtype that only one side makes."""

    model_config = ConfigDict(frozen=True)

    side: Literal["reference", "submission"]
    dtype: Text
    place: Place


class Fusion(BaseModel):
    name: Text
    reference: Text  # a function's name, or the registered name that it resolved to
    place: Place | None = None
    cases_checked: int = 0  # the calls at which it was proved, or the cases in which it was tested
    proved: bool = False
    why_not_proved: Text | None = None


class Structure(BaseModel):
    """What a structural check showed."""

    claim: Text | None = None  # only when it holds
    cases: list[Case] = []  # whose shapes, layouts and integer inputs the graphs agree at
    fusions: list[Fusion] = []
    assumptions: list[Text] = []
    casts: list[Cast] = []
    unknown_ops: list[Text] = []
    divergence: Divergence | None = None


class Speedup(BaseModel):
    """Reference time over submission time, with a 95% interval."""

    value: float
    low: float
    high: float


class Cost(BaseModel):
    """What one call took at one benchmark. Where gradients are checked, a call is both passes."""

    median_ms: float
    rounds_ms: list[float]  # for one call, in each round
    forward_ms: float | None = None
    backward_ms: float | None = None
    first_call_ms: float | None = None  # with any compiling and tuning that this size needs
    peak_bytes: int | None = None  # of tensors, beyond the inputs
    speedup: Speedup | None = None  # of the submission over this


class Roofline(BaseModel):
    """The least that a call must do, against what the device can do."""

    operations: int
    bytes: int
    operations_per_s: float
    bytes_per_s: float
    bound: Literal["compute", "memory"]
    floor_ms: float
    share: float  # the floor over the submission's time


class Timing(BaseModel):
    point: Point
    reference_median_ms: float
    submission_median_ms: float
    speedup: Speedup
    rounds: int
    calls_per_round: int
    costs: dict[Side, Cost] = {}
    roofline: Roofline | None = None
    clock: Clock = "judge"


class Rival(BaseModel):
    """Another submission, judged in the same run and timed in the same rounds."""

    name: Text
    verdict: Verdict
    reason: Text | None = None  # why it was not timed
    speedup: Speedup | None = None  # its time over the submission's
    kernels: list[CompiledKernel] = []
    communication: list[Communication] = []


class Rule(BaseModel):
    """What a pass needed."""

    equivalence: Level = "numeric"
    precision: Precision = "full"
    atol: float = 0.0
    rtol: float = 0.0
    require: list[Requirement] = []
    tf32_convolutions: bool = False  # whatever `precision` says, where the problem's own harness runs them so


class TriedUse(BaseModel):
    """How the submission did in one optional use."""

    name: str
    standing: Literal["holds", "declines", "differs", "does_not_apply", "not_tried"]
    required: bool = False
    message: Text | None = None


class Resized(BaseModel):
    """A size of the problem and the one in its place, as Python writes them."""

    original: Text
    used: Text


class Peer(BaseModel):
    """The problem is in another harness's format. `passed` is what that harness's own rule says, if it was asked."""

    format: Text
    rule: Text
    passed: bool | None = None
    message: Text | None = None
    cases: int = 0
    reduced: bool = False
    sizes: dict[Text, Resized] = {}


class CaseCount(BaseModel):
    """How the cases with one kind of size, values or layout ended."""

    aspect: Text  # a key of DOMAIN, "values", "layout" or "upstream"
    label: Text
    passed: int = 0
    failed: int = 0
    skipped: int = 0


class Gap(BaseModel):
    """One thing that was not checked."""

    model_config = ConfigDict(frozen=True)

    code: Annotated[Unchecked, BeforeValidator(Unchecked.read)]
    text: Text

    @classmethod
    def of(cls, code: Unchecked, text: str) -> Self:
        return cls(code=code, text=text)


class Coverage(BaseModel):
    cases_checked: int = 0
    cases_skipped: int = 0
    largest_point: Point | None = None
    worst_ratio: float = 0.0  # of error to allowance among passed cases; below 0.5 it is an upper bound
    not_checked: list[Text] = []
    gaps: list[Gap] = []  # the same, with their codes
    counts: list[CaseCount] = []


class Environment(BaseModel):
    device: Literal["cpu", "cuda"]
    hardware: str
    threads: int
    versions: dict[str, str]
    isolation: list[str]
    triton_interpreted: bool = False  # its kernels, Triton or CUDA, ran without a GPU
    stand_in: Text | None = None  # the card that the submission saw, where a CPU did the work


class Screening(BaseModel):
    """Whether a reference can judge anything."""

    usable: bool
    reason: Text | None = None
    warnings: list[Text] = []
    domain: dict[Text, Text] | None = None  # each size's values, in words
    benchmarks: list[Text] = []
    settings: dict[Text, Text] = {}


class Report(BaseModel):
    verdict: Verdict
    reference: Text
    submission: Text
    seed: int
    at_fault: Party | None = None
    reason: Text | None = None  # why the verdict is `inconclusive` or `error`
    reason_code: Annotated[Reason, BeforeValidator(Reason.read)] | None = None
    findings: list[Finding] = []
    equivalence: Equivalence = Equivalence()
    uses: list[TriedUse] = []
    structure: Structure | None = None
    speedup: Speedup | None = None
    speedup_over_compiled: Speedup | None = None
    rival: Rival | None = None
    timings: list[Timing] = []
    load_s: float | None = None  # importing the submission, and building what it builds then
    first_call_s: float | None = None  # its very first call, with what it compiles then
    rule: Rule | None = None
    peer: Peer | None = None
    coverage: Coverage = Coverage()
    work: Work | None = None
    kernels: list[CompiledKernel] = []
    communication: list[Communication] = []  # for each number of ranks
    notes: list[Text] = []
    warnings: list[Text] = []
    environment: Environment | None = None
    replay: Text | None = None
    log: Text = ""
    duration_s: float = 0.0
    reused: bool = False  # from an earlier run on the same inputs


class Progress(BaseModel):
    """Where a running job is. `total` is 0 for a stage that has no count."""

    stage: str
    done: int = 0
    total: int = 0
