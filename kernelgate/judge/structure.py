"""The structural check: equal graphs at every proof case, and fusions that match their references."""

import contextlib
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NoReturn

from kernelgate.formats.source import Source
from kernelgate.judge import witness
from kernelgate.judge.capturing import Capturer, ReferenceCapturer
from kernelgate.judge.endings import Failed, NotJudged, Skipped, Undecided
from kernelgate.judge.examination import Examination
from kernelgate.judge.explain import Explainer
from kernelgate.judge.fusion_check import FusionCheck, FusionFault
from kernelgate.judge.graph_check import GraphCheck, GraphsDiffer
from kernelgate.judge.options import Resolver
from kernelgate.judge.reference import ReferenceHandle
from kernelgate.judge.tally import Tally
from kernelgate.judge.trials import Trials
from kernelgate.model.regimes import OTHER_NUMBERS, PLAIN, REPEATED
from kernelgate.model.report import Case, Finding, Progress, Report, Structure
from kernelgate.model.settings import JudgeSettings
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Site, Variant
from kernelgate.protocol.spec import Loading
from kernelgate.sandbox.forkserver import ForkServer
from kernelgate.structural.constants import TOLERANCE
from kernelgate.structural.graph import BadGraphError, TooLargeError, checked_cost

CLAIM = "equal over the reals for all float values, at these shapes and integer inputs"
GIVEN_FUSIONS = ", given these fusions, which were tested and not proved"
ASSUMPTIONS = (
    "Python numbers among the arguments are constants; floats were tried at one other value",
    "casts between float dtypes are the identity",
    "no step overflows, divides by zero, or takes the root or logarithm of a negative number",
    f"constants within a relative {TOLERANCE:g} of each other are the same number",
    "in production the code takes no branch that it did not take here",
)
_UNMADE = {REPEATED: "integer inputs repeat a value", OTHER_NUMBERS: "Python float arguments take other values"}
DIAGNOSIS_S = 30.0
MOST_LITERALS = 50
_COMPARED_NUMBER = re.compile(rb"(?:[<>%]|[<>=!]=|^[A-Z_]+ =)\s*(\d{1,9})\b(?!\.)|\b(\d{1,9})\s*(?:[<>]|[=!]=)", re.M)
_LOAD_REFERENCE = requests.LoadForCapture(loading=None)


def _literals(*sources: Source) -> list[int]:
    """Numbers that the code compares with. They only add cases, so reading the text is enough."""
    texts = [data for source in sources for path, data in source.files.items() if path.endswith(".py")]
    numbers = [int(found[1] or found[2]) for text in texts for found in _COMPARED_NUMBER.finditer(text)]
    return list(dict.fromkeys(number for number in numbers if number > 1))[:MOST_LITERALS]


def _proof_cases(reference: ReferenceHandle, suite: int, literals: list[int]) -> list[Case]:
    return reference.cached(requests.PlanProofCases(seed=suite, literals=literals))


@dataclass
class StructureCheck:
    trials: Trials
    source: Source
    server: ForkServer
    settings: JudgeSettings
    loading: Loading
    resolve: Resolver
    report: Report
    progress: Callable[[Progress], None]

    def __post_init__(self) -> None:
        self._reference, self._structure = self.trials.reference, Structure()
        self._rng = random.Random(f"structure {self.report.seed}")
        self._named: requests.Named = {}
        self._passed: list[Case] = []

    def examine(self, examination: Examination, suite: int) -> None:
        """The numeric check, and then the graphs. Raises `Failed` only with a numeric witness."""
        self.report.structure = self._structure
        try:
            examination.check()
        except Failed as ending:
            if ending.finding.kind == "wrong_value":
                self._diagnose(ending.finding, suite)
            raise
        try:
            self._decide(examination.tally, suite, self.trials.submission.limit_s)
        except Undecided:
            self.report.equivalence.numeric = "holds"
            raise

    def _decide(self, tally: Tally, suite: int, limit_s: float) -> None:
        structure, self._passed = self._structure, tally.passed
        cases = _proof_cases(self._reference, suite, _literals(self.source, self._reference.source))
        try:
            with self._capturing(limit_s) as graphs:
                graphs.compare_all(cases, self.progress)
                graphs.cover(tally.instructions)
        except GraphsDiffer as difference:
            self._settle(difference, graphs.sites, limit_s)
        self.report.coverage.not_checked += [f"the graphs with {case}: {why}" for case, why in graphs.gaps.items()][:8]
        try:
            self._test_fusions(graphs.sites, limit_s)
        except FusionFault as fault:
            self._fail_with_witness(structure.cases[0], [fault.values, *witness.near([])], [str(fault)])
            raise
        structure.fusions = [fusion for fusion in structure.fusions if fusion.cases_checked]
        structure.claim = CLAIM + (GIVEN_FUSIONS if structure.fusions else "")
        structure.assumptions[:0] = ASSUMPTIONS

    def _settle(self, difference: GraphsDiffer, sites: list[Site], limit_s: float) -> NoReturn:
        message = difference.parting.divergence.message
        if how := _UNMADE.get(difference.case.values):
            raise Undecided(
                f"the graphs differ once {how}: {message}; if that never happens, name them in FIXED_VALUES"
            )
        self._fail_with_witness(difference.case, witness.near(difference.parting.constants), [])
        self._test_fusions(sites, limit_s)  # a wrong declared reference is the likeliest cause
        lone = ", ".join(f"{constant:g}" for constant in difference.parting.constants)
        raise Undecided(
            f"the graphs differ, and no input was found that shows it: {message}"
            + (f"; only one side has {lone}" if lone else "")
            + ". If the step is right, compute the lines named here as the reference does, comparisons included"
        )

    def _diagnose(self, finding: Finding, suite: int) -> None:
        """Add to a numeric failure where it comes from. Nothing here changes the verdict."""
        assert finding.case is not None
        failing = finding.case.but(values=PLAIN, values_of=None)
        try:
            # At the smallest failing case, sizes of 1 make unrelated steps equal, so a general one goes first.
            with self._capturing(DIAGNOSIS_S) as graphs:
                graphs.compare_all([_proof_cases(self._reference, suite, [])[0], failing], self.progress)
            self._test_fusions(graphs.sites, DIAGNOSIS_S)
            if finding.shrunk and failing in self._structure.cases:  # what does not repeat is not shrunk
                finding.patterns.append("the graphs are equal over the reals there: look at rounding and range")
        except FusionFault as fault:
            finding.patterns.append(str(fault))
        except (GraphsDiffer, Undecided, NotJudged):
            pass

    @contextlib.contextmanager
    def _capturing(self, limit_s: float) -> Iterator[GraphCheck]:
        theirs = ReferenceCapturer(
            self.server, self._reference.source, self.settings.reference_timeout, _LOAD_REFERENCE
        )
        ours = Capturer(self.server, self.source, limit_s, requests.LoadForCapture(loading=self.loading))
        with contextlib.closing(theirs), contextlib.closing(ours):
            self._structure.fusions, self._named = ours.bind(ours.open(), self.resolve)
            yield GraphCheck(self.trials, theirs, ours, self._structure, self._rng)

    def _test_fusions(self, sites: list[Site], limit_s: float) -> None:
        assert self.report.rule is not None
        check = FusionCheck(
            self._reference.workshop, self.source, self.loading, self._named, self.report.rule, limit_s, self.progress
        )
        try:
            check.run(self._structure.fusions, sites, self._rng.getrandbits(48))
        finally:
            self.report.warnings += check.warnings

    def _fail_with_witness(self, case: Case, values: list[str], patterns: list[str]) -> None:
        self.progress(Progress(stage="searching for a witness"))
        if (trial := witness.find_witness(self.trials, case, self._passed[len(self._passed) // 2], values)) is not None:
            self.progress(Progress(stage="shrinking the failure"))
            finding = Explainer(self.trials, trial, self._passed).explain()
            raise Failed(finding.model_copy(update={"patterns": [*finding.patterns, *patterns]}))


def capture_warnings(reference: ReferenceHandle, server: ForkServer, settings: JudgeSettings, suite: int) -> list[str]:
    """For the screening of a reference that asks for structural equivalence."""
    capturer = ReferenceCapturer(server, reference.source, settings.reference_timeout, _LOAD_REFERENCE)
    with contextlib.closing(capturer), contextlib.suppress(Skipped):
        try:
            call = reference.call(_proof_cases(reference, suite, [])[0], Variant())
            capturer.open()
            checked_cost(capturer.capture(call, step=False).graph)
        except (Undecided, TooLargeError, BadGraphError) as why:
            return [f"no submission can pass structurally, since {str(why) or 'the graph is too large'}"]
    return []
