"""The structural check: equal graphs at every proof case, and fusions that match their references."""

import contextlib
import random
import re
from collections.abc import Iterator, Sequence
from typing import NoReturn

from kernelgate.formats.source import Source
from kernelgate.judge import witness
from kernelgate.judge.aside import Aside
from kernelgate.judge.candidate import PLANS, Candidate
from kernelgate.judge.capturing import Capturer, ReferenceCapturer
from kernelgate.judge.endings import Failed, NotJudged, Skipped, Undecided
from kernelgate.judge.explain import Explainer
from kernelgate.judge.fusion_check import FusionCheck, FusionFault
from kernelgate.judge.fusion_proof import FusionProof
from kernelgate.judge.graph_check import GraphCheck, GraphsDiffer
from kernelgate.judge.reference import ReferenceHandle
from kernelgate.judge.results import Result, result_of
from kernelgate.model.codes import FindingKind, Reason, Unchecked
from kernelgate.model.regimes import OTHER_NUMBERS, PLAIN, REPEATED
from kernelgate.model.report import ORDINARY, Case, Finding, Fusion, Gap, Progress, Structure
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Site, Style
from kernelgate.structural.constants import TOLERANCE
from kernelgate.structural.graph import BadGraphError, TooLargeError, checked_cost

CLAIM = "equal over the reals for all float values, at these shapes and integer inputs"
GIVEN_PICKS = ", as long as topk and sort pick as they did in these cases"
GIVEN_FUSIONS = ", given these fusions, which were tested and not proved"
ASSUMPTIONS = (
    "Python numbers among the arguments are constants; floats were tried at one other value",
    "casts between float dtypes are the identity",
    "no step overflows, divides by zero, or takes the root or logarithm of a negative number",
    f"constants within a relative {TOLERANCE:g} of each other are the same number",
    "the graphs are those of an ordinary call; other uses, such as no_grad, were only tested",
    "in production the code takes no branch that it did not take here",
)
_UNMADE = {REPEATED: "integer inputs repeat a value", OTHER_NUMBERS: "Python float arguments take other values"}
_OF_VALUES = (FindingKind.WRONG_VALUE, FindingKind.REPLICAS_DISAGREE)
DIAGNOSIS_S = 30.0
MOST_LITERALS, MOST_BLOCKS = 50, 4
_COMPARED_NUMBER = re.compile(rb"(?:[<>%]|[<>=!]=|^[A-Z_]+ =)\s*(\d{1,9})\b(?!\.)|\b(\d{1,9})\s*(?:[<>]|[=!]=)", re.M)


def _given(fusions: list[Fusion]) -> str:
    tested = [fusion.name for fusion in fusions if not fusion.proved]
    if len(tested) in (0, len(fusions)):
        return GIVEN_FUSIONS if tested else ""
    return f"{GIVEN_FUSIONS}: {', '.join(tested)}"


def _literals(*sources: Source) -> list[int]:
    """Numbers that the code compares with. They only add cases, so reading the text is enough."""
    texts = [data for source in sources for path, data in source.files.items() if path.endswith(".py")]
    numbers = [int(found[1] or found[2]) for text in texts for found in _COMPARED_NUMBER.finditer(text)]
    return list(dict.fromkeys(number for number in numbers if number > 1))[:MOST_LITERALS]


def _proof_cases(
    reference: ReferenceHandle, seed: int, literals: Sequence[int] = (), blocks: Sequence[int] = (), configs: int = 0
) -> list[Case]:
    asked = requests.PlanProofCases(seed=seed % PLANS, literals=list(literals), blocks=list(blocks), configs=configs)
    return reference.cached(asked)


def compare_graphs(candidate: Candidate, so_far: Result) -> Result:
    """It fails a submission only with a numeric witness. Of one that has failed, it says where the fault starts."""
    if candidate.rule.equivalence != "structural":
        return Result()
    check, finding, result = _StructureCheck(candidate), so_far.finding, Result()
    if so_far.ending is None:
        result = result_of(check.decide)
        result = result.then(Result(numeric_holds=result.verdict == "inconclusive"))
    elif finding and finding.kind in _OF_VALUES and finding.case and finding.case.use == ORDINARY:
        result = Result(patterns=check.diagnose(finding))
    return result.then(Result(structure=check.structure, warnings=check.warnings, gaps=check.gaps))


class _StructureCheck:
    def __init__(self, candidate: Candidate) -> None:
        self._candidate, self._reference, self._passed = candidate, candidate.reference, candidate.tally.passed
        self.trials, self.source, self.progress = candidate.trials, candidate.source, candidate.progress
        self._rng = random.Random(f"structure {candidate.seed}")
        self._named: requests.Named = {}
        self._suspects: dict[str, list[str]] = {}
        self.structure = Structure()
        self.warnings: list[str] = []
        self.gaps: list[Gap] = []

    def decide(self) -> None:
        structure, limit_s = self.structure, self.trials.submission.limit_s
        tally, literals = self._candidate.tally, _literals(self.source, self._reference.source)
        blocks = [size for size, _ in tally.block_sizes.most_common(MOST_BLOCKS)]
        cases = _proof_cases(self._reference, self._candidate.seed, literals, blocks, tally.configs)
        try:
            with self._capturing(limit_s) as graphs:
                graphs.compare_all(cases, self.progress)
                graphs.cover(tally.instructions)
                self._suspects = FusionProof(graphs, tally, self.progress).run(structure.fusions)
        except GraphsDiffer as difference:
            self._settle(difference, graphs.sites, limit_s)
        self.gaps = [Gap.of(Unchecked.GRAPHS, f"the graphs with {case}: {why}") for case, why in graphs.gaps.items()][
            :8
        ]
        try:
            self._test_fusions(graphs.sites, limit_s)
        except FusionFault as fault:
            self._fail_with_witness(structure.cases[0], [fault.values, *witness.near([])], [str(fault)])
            raise
        structure.fusions = [fusion for fusion in structure.fusions if fusion.cases_checked]
        structure.claim = CLAIM + GIVEN_PICKS * graphs.has_choices + _given(structure.fusions)
        structure.assumptions[:0] = ASSUMPTIONS

    def _settle(self, difference: GraphsDiffer, sites: list[Site], limit_s: float) -> NoReturn:
        message = difference.parting.divergence.message
        if how := _UNMADE.get(difference.case.values):
            advice = "if that never happens, name them in FIXED_VALUES"
            raise Undecided(Reason.GRAPHS_DIFFER, f"the graphs differ once {how}: {message}; {advice}")
        self._fail_with_witness(difference.case, witness.near(difference.parting.constants), [])
        self._test_fusions(sites, limit_s)  # a wrong declared reference is the likeliest cause
        raise Undecided(
            Reason.GRAPHS_DIFFER,
            f"the graphs differ, and no input was found that shows it: {message}{difference.parting.remark}"
            ". If the step is right, compute the lines named here as the reference does, comparisons included",
        )

    def diagnose(self, finding: Finding) -> list[str]:
        """Patterns."""
        assert finding.case is not None
        failing = finding.case.but(values=PLAIN, values_of=None)
        try:
            # At the smallest failing case, sizes of 1 make unrelated steps equal, so a general one goes first.
            with self._capturing(DIAGNOSIS_S) as graphs:
                graphs.compare_all([_proof_cases(self._reference, self._candidate.seed)[0], failing], self.progress)
            self._test_fusions(graphs.sites, DIAGNOSIS_S)
        except FusionFault as fault:
            return [str(fault)]
        except (GraphsDiffer, Undecided, NotJudged):
            return []
        are_equal = finding.shrunk and failing in self.structure.cases  # what does not repeat is not shrunk
        return ["the graphs are equal over the reals there: look at rounding and range"] if are_equal else []

    @contextlib.contextmanager
    def _capturing(self, limit_s: float) -> Iterator[GraphCheck]:
        theirs, load = ReferenceCapturer(self._reference), requests.LoadForCapture(loading=self._candidate.loading)
        ours = Capturer(self._candidate.tools.server, self.source, limit_s, load, ranks=self._candidate.ranks)
        with contextlib.closing(theirs), contextlib.closing(ours), contextlib.closing(Aside()) as aside:
            self.structure.fusions, self._named = ours.bind(ours.open(), self._candidate.options.resolve)
            yield GraphCheck(self.trials, theirs, ours, self.structure, self._rng, aside)

    def _test_fusions(self, sites: list[Site], limit_s: float) -> None:
        check = FusionCheck(self._candidate, self._named, limit_s, self.warnings, self._suspects)
        check.run(self.structure.fusions, sites, self._rng.getrandbits(48))

    def _fail_with_witness(self, case: Case, values: list[str], patterns: list[str]) -> None:
        self.progress(Progress(stage="searching for a witness"))
        if (trial := witness.find_witness(self.trials, case, self._passed[len(self._passed) // 2], values)) is not None:
            self.progress(Progress(stage="shrinking the failure"))
            finding = Explainer(self.trials, trial, self._passed).explain()
            raise Failed(finding.model_copy(update={"patterns": [*finding.patterns, *patterns]}))


def capture_warnings(reference: ReferenceHandle, seed: int) -> list[str]:
    """For the screening of a reference that asks for structural equivalence."""
    capturer = ReferenceCapturer(reference)
    with contextlib.closing(capturer), contextlib.suppress(Skipped):
        try:
            call = reference.call(case := _proof_cases(reference, seed)[0], Style())
            capturer.open()
            checked_cost(capturer.capture(call, False, case).graph)
        except (Undecided, TooLargeError, BadGraphError) as why:
            return [f"no submission can pass structurally, since {str(why) or 'the graph is too large'}"]
    return []
