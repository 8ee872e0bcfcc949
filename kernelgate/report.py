"""The result of judging one submission: one typed object that the CLI, the API and the pages all render."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

MAX_TEXT_CHARS = 20_000
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> object:
    """Uploaded code writes many of a report's strings; none may steer a terminal or break a database."""
    return _UNPRINTABLE.sub("\ufffd", text[:MAX_TEXT_CHARS]) if isinstance(text, str) else text


Text = Annotated[str, BeforeValidator(printable)]
Verdict = Literal["passed", "failed", "inconclusive", "error"]
Level = Literal["numeric", "bitwise", "structural"]
Precision = Literal["full", "tf32", "input"]
Standing = Literal["holds", "differs", "not_shown", "not_checked"]
Label = bool | int | float | Text | None
Point = dict[Text, Label]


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

    def but(self, **changes: object) -> "Case":
        return self.model_copy(update=changes)


class Mismatch(BaseModel):
    """The worst element of a tensor. Numbers are text, because JSON has no NaN or infinity."""

    tensor: Text
    index: list[int]
    actual: str
    expected: str
    allowed: str
    wrong_elements: int
    elements: int


class Finding(BaseModel):
    """One fact against a submission."""

    kind: str
    message: Text
    case: Case | None = None
    shrunk: bool = False  # smaller cases were tried, and `case` is the smallest that failed
    mismatch: Mismatch | None = None
    patterns: list[Text] = []
    file: Text | None = None
    line: int | None = None


class Equivalence(BaseModel):
    numeric: Standing = "not_checked"
    bitwise: Standing = "not_checked"
    structural: Standing = "not_checked"


class Speedup(BaseModel):
    """Reference time over submission time, with a 95% interval."""

    value: float
    low: float
    high: float


class Timing(BaseModel):
    point: Point
    reference_median_ms: float
    submission_median_ms: float
    speedup: Speedup
    rounds: int
    calls_per_round: int


class Rule(BaseModel):
    """What a pass needed."""

    equivalence: Level = "numeric"
    precision: Precision = "full"
    atol: float = 0.0
    rtol: float = 0.0


class Coverage(BaseModel):
    cases_checked: int = 0
    cases_skipped: int = 0
    largest_point: Point | None = None
    worst_ratio: float = 0.0  # of error to allowance among passed cases; below 0.5 it is an upper bound
    not_checked: list[Text] = []


class CompiledKernel(BaseModel):
    """One variant of a Triton kernel, compiled for a GPU and not run."""

    name: Text
    variant: Text
    target: Text
    registers: int
    spilled_bytes: int
    shared_bytes: int


class Environment(BaseModel):
    device: Literal["cpu", "cuda"]
    hardware: str
    threads: int
    versions: dict[str, str]
    isolation: list[str]
    triton_interpreted: bool = False


class Screening(BaseModel):
    """Whether a reference can judge anything."""

    usable: bool
    reason: Text | None = None
    warnings: list[Text] = []


class Report(BaseModel):
    verdict: Verdict
    reference: Text
    submission: Text
    seed: int
    at_fault: Literal["submission", "reference", "service"] | None = None
    reason: Text | None = None  # why the verdict is `inconclusive` or `error`
    findings: list[Finding] = []
    equivalence: Equivalence = Equivalence()
    speedup: Speedup | None = None
    timings: list[Timing] = []
    rule: Rule | None = None
    coverage: Coverage = Coverage()
    kernels: list[CompiledKernel] = []
    notes: list[Text] = []
    warnings: list[Text] = []
    environment: Environment | None = None
    replay: Text | None = None
    log: Text = ""
    duration_s: float = 0.0


class Progress(BaseModel):
    """Where a running job is. `total` is 0 for a stage that has no count."""

    stage: str
    done: int = 0
    total: int = 0
