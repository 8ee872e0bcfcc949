"""What the judge may ask of each kind of sandbox. Every request names the type of its reply."""

import numpy as np

from kernelgate.model.report import Case, Point, Precision, Rule
from kernelgate.protocol.calls import Call, Site, Style, Window
from kernelgate.protocol.expectations import Cut, Distance, Expectation, Judgement, Rows, Screen, Screened
from kernelgate.protocol.handles import Values
from kernelgate.protocol.keys import Key
from kernelgate.protocol.message import Bytes, Message, Request
from kernelgate.protocol.replies import (
    Compilation,
    Declaration,
    Entry,
    Laps,
    Outcome,
    Plan,
    Sanitized,
    UsePlan,
    Workload,
)
from kernelgate.protocol.spec import Loading, Spec

Tensors = dict[Key, Values]
Named = dict[str, dict[str, np.ndarray]]  # for each registered name of a reference, its files' bytes


class OfCase(Message):
    case: Case
    style: Style


# Of the reference.


class LoadReference(Request[Spec]):
    memory_bytes: int
    seconds: float  # that one large case may take


class LoadSites(Request[Spec]):
    """The references of a submission's fusions, as one whose domain is the list of call sites."""

    loading: Loading
    named: Named
    sites: list[Site]
    rule: Rule
    memory_bytes: int


class PlanCases(Request[Plan]):
    seed: int


class PlanFreshCases(Request[list[Case]]):
    seed: int


class PlanProofCases(Request[list[Case]]):
    seed: int
    literals: list[int]
    blocks: list[int]
    configs: int


class Prepare(OfCase, Request[Call]):
    pass


class PlanUses(OfCase, Request[UsePlan]):
    alike: list[Case]


class WriteScript(OfCase, Request[str]):
    reference: str  # its path
    submission: str  # an expression for its entry point
    folders: list[str]  # to import from
    sees_a_gpu: bool


class ReadMasks(OfCase, Request[int]):
    """Off a submission's results. The reply goes into `Style.masks`."""

    actual: Tensors


class CompareDraws(OfCase, Request[tuple[str | None, int]]):
    """How the distribution of these calls' results differs, and how many of them there was time to compare."""

    samples: Tensors
    seed: int
    seconds: float


class PrepareBatch(Request[list[Call]]):
    """Plain calls at one point, for timing. They differ in their inputs, and not in their module."""

    cases: list[Case]
    style: Style


class Expect(OfCase, Request[Expectation]):
    precision: Precision
    runs: int


class RunNatively(OfCase, Request[Outcome]):
    """The reference's own results in a large case."""


class FindCut(OfCase, Request[Cut]):
    pass


class ExpectPart(OfCase, Request[Expectation | None]):
    """Some results of a large case: in some rows, summed over all slabs, or else whole. None if it cannot be had."""

    precision: Precision
    runs: int
    keys: list[Key]
    cut: Cut | None = None
    rows: Rows | None = None


class DescribeNeed(Request[str | None]):
    """How much memory it takes to check the point, or to replay it whole in float64, if the worker has less."""

    point: Point
    whole: bool = False


class CountWork(OfCase, Request[Workload | None]):
    pass


class Rerun(OfCase, Request[Outcome]):
    """The reference's results under other random seeds, or with one input drawn anew."""

    reseed: int
    replace: str | None


class Check(OfCase, Request[str | None]):
    """What the reference's `check` says against these outputs."""

    outputs: Tensors


class AskOwnRule(OfCase, Request[str | None]):
    """What the rule of a peer's format says against these outputs."""

    outputs: Tensors


# Of a process that runs a submission or a baseline.


class LoadSubmission(Request[Entry]):
    loading: Loading
    rule: Rule
    budget: int  # of interpreted operations


class LoadBodies(Request[Entry]):
    """A submission's fusions, to be called as at their call sites."""

    loading: Loading


class LoadBaseline(Request[Entry]):
    compiled: bool


class Run(Request[Outcome]):
    call: Call
    turn: int
    budget: int
    poison: bool
    continues: bool = False  # a sequence, on the module of the call before
    may_sample: bool = False


class Follow(Run):
    """The outcome also says what did the work."""

    disturbs: bool  # what its own kernels compute


class RunLateBackward(Request[Outcome]):
    """Of the latest call that waits. The outcome holds the gradients."""

    budget: int


class Sample(Request[Outcome]):
    """The random results of up to `count` calls in a row, stacked."""

    call: Call
    count: int
    seconds: float
    budget: int


class ForgetCompiled(Request[None]):
    pass


class Stage(Request[None]):
    """Put the inputs of one timed batch in place."""

    calls: list[Call]
    recycle: bool  # the last batch's buffers
    keep_module: bool  # that of earlier batches


class Go(Request[None]):
    """Run the staged batch, while the judge's clock runs."""


class Collect(Request[tuple[Outcome, Laps]]):
    """One of the batch's results, and its time by the process's own clock."""

    index: int


class MeasureMemory(Request[Bytes | None]):
    call: Call
    keep_module: bool


class DigestOperators(Request[str]):
    """Of those that one timed call runs."""

    call: Call
    keep_module: bool


# Of the comparer.


class Compare(Request[Judgement]):
    """Shapes and dtypes are equal in all requests to the comparer."""

    actual: Tensors
    expectation: Expectation
    unjudged: list[Key] = []


class MeasureDistance(Request[Distance]):
    actual: Tensors
    native: Tensors
    how_far: bool  # or only which tensors differ


class CompareBits(Request[Judgement]):
    actual: Tensors
    native: Tensors


class ScreenSlabs(Request[list[tuple[Key, list[Screened]]]]):
    """A result that is not cut counts as one slab."""

    actual: Tensors
    native: Tensors
    cut: Cut
    screen: Screen


class ComparePart(Request[Judgement]):
    """Only the elements that fail the screen."""

    actual: Tensors
    native: Tensors
    windows: dict[Key, Window]
    screen: Screen
    expectation: Expectation
    explain: bool  # or else `wrong` holds only the worst element


class CompareCoarsely(Request[Judgement]):
    """By the bound that needs no replay. `wrong` is set only where no rounding could be the cause."""

    actual: Tensors
    native: Tensors
    rule: Rule


class Complete(Request[Outcome]):
    """The reference's results, with the submission's elements where those are known. Only results that have any."""

    actual: Tensors
    known: Tensors
    native: Tensors


class Copy(Request[Call]):
    """The call in buffers of its own."""

    call: Call
    to_host: bool = False


# Of the tools.


class Compile(Request[Compilation]):
    call: Call


class Sanitize(Request[Sanitized]):
    program: str
    loading: Loading
    calls: list[Call]


class LoadForCapture(Request[list[Declaration]]):
    loading: Loading | None  # None for the reference


class BindFusions(Request[None]):
    named: Named


class MeasureBandwidths(Request[dict[int, float]]):
    """Bytes read and written in a second, by the bytes in use."""


class MeasureProductRate(Request[float]):
    """Operations in a second, in the fastest dtype that a kernel with such inputs may use."""

    dtype: str
    precision: Precision
