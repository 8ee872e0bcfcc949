"""The structural check: equal graphs at every proof case, and fusions that match their references."""

import contextlib
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from kernelgate.cases.regimes import CONTIGUOUS, PLAIN, REPEATED
from kernelgate.formats.source import Source
from kernelgate.hosts.messages import Site
from kernelgate.judging import witness
from kernelgate.judging.capturing import Capturer, RaisedWhenTraced, ReferenceCapturer
from kernelgate.judging.endings import Failed, NotJudged, Skipped, Undecided
from kernelgate.judging.examination import Examination
from kernelgate.judging.explain import Explainer
from kernelgate.judging.fusion_check import FusionCheck, FusionFault
from kernelgate.judging.trials import Trials
from kernelgate.named import Resolver
from kernelgate.report import Case, Finding, Progress, Report, Structure
from kernelgate.sandbox.forkserver import ForkServer
from kernelgate.settings import JudgeSettings
from kernelgate.structural.constants import TOLERANCE
from kernelgate.structural.divergence import Parting, differing_casts, find_parting
from kernelgate.structural.graph import MAX_ELEMENTS, MAX_STEPS, BadGraphError, Graph, TooLargeError
from kernelgate.structural.identity import Identity, compare_graphs
from kernelgate.text import describe_case, describe_point

CLAIM = "equal over the reals for all float values, at these shapes and integer inputs"
GIVEN_FUSIONS = ", given these fusions, which were tested and not proved"
ASSUMPTIONS = (
    "casts between float dtypes are the identity, and no step overflows or divides by zero",
    f"constants within a relative {TOLERANCE:g} of each other are the same number",
    "the code runs the same operations untraced, and on every later call",
)
# Counted and not timed, so that a seed replays. Once either is spent, the remaining cases are left out.
STEP_BUDGET, ELEMENT_BUDGET = 150_000, 2 * MAX_ELEMENTS
DIAGNOSIS_S = 30.0
MOST_LISTED = 50
_COMPARED_NUMBER = re.compile(rb"(?:[<>%]|[<>=!]=|^[A-Z_]+ =)\s*(\d{1,9})\b(?!\.)|\b(\d{1,9})\s*(?:[<>]|[=!]=)", re.M)


def _literals(*sources: Source) -> list[int]:
    """Numbers that the code compares with. They only add cases, so reading the text is enough."""
    texts = [data for source in sources for path, data in source.files.items() if path.endswith(".py")]
    numbers = [int(found[1] or found[2]) for text in texts for found in _COMPARED_NUMBER.finditer(text)]
    return list(dict.fromkeys(number for number in numbers if number > 1))[:MOST_LISTED]


@dataclass
class StructureCheck:
    trials: Trials
    source: Source
    server: ForkServer
    settings: JudgeSettings
    loading: dict[str, Any]  # how to import the submission
    resolve: Resolver
    report: Report
    progress: Callable[[Progress], None]

    def __post_init__(self) -> None:
        self._reference, self._structure = self.trials.reference, Structure()
        self._rng = random.Random(f"structure {self.report.seed}")
        self._sites: list[Site] = []
        self._named: dict[str, Any] = {}
        self._steps = self._elements = 0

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
            self._decide(suite, self.trials.submission.limit_s)
        except Undecided:
            self.report.equivalence.numeric = "holds"
            raise

    def _decide(self, suite: int, limit_s: float) -> None:
        structure = self._structure
        cases = self._reference.proof_cases(suite, _literals(self.source, self._reference.source))
        with self._capturing(limit_s):
            parting = self._compare_all(cases)
        if parting is not None:
            case = parting.divergence.case
            assert case is not None
            if case.values == REPEATED:
                raise Undecided(
                    f"the graphs differ once integer inputs repeat a value: {parting.divergence.message}; "
                    "if they never can, name them in FIXED_VALUES"
                )
            self._fail_with_witness(case, witness.near(parting.constants), [])
            raise Undecided(f"the graphs differ, and no input was found that shows it: {parting.divergence.message}")
        try:
            self._test_fusions(limit_s)
        except FusionFault as fault:
            self._fail_with_witness(structure.cases[0], [fault.values, *witness.near([])], [str(fault)])
            raise
        structure.fusions = [fusion for fusion in structure.fusions if fusion.cases_checked]
        structure.claim = CLAIM + (GIVEN_FUSIONS if structure.fusions else "")
        structure.assumptions[:0] = ASSUMPTIONS

    def _diagnose(self, finding: Finding, suite: int) -> None:
        """Add to a numeric failure where it comes from. Nothing here changes the verdict."""
        assert finding.case is not None
        failing = finding.case.but(values=PLAIN, values_of=None)
        try:
            # At the smallest failing case, sizes of 1 make unrelated steps equal, so a general one goes first.
            with self._capturing(DIAGNOSIS_S):
                parting = self._compare_all([self._reference.proof_cases(suite, [])[0], failing])
            if parting is None:
                self._test_fusions(DIAGNOSIS_S)
                finding.patterns.append("the graphs are equal over the reals there, so the cause is rounding or range")
        except FusionFault as fault:
            finding.patterns.append(str(fault))
        except (Undecided, NotJudged):
            pass

    @contextlib.contextmanager
    def _capturing(self, limit_s: float) -> Iterator[None]:
        threads, reference_s = self.settings.threads, self.settings.reference_timeout
        self._theirs = ReferenceCapturer(self.server, self._reference.source, reference_s, threads=threads)
        self._ours = Capturer(self.server, self.source, limit_s, **self.loading)
        with contextlib.closing(self._theirs), contextlib.closing(self._ours):
            self._structure.fusions, self._named = self._ours.bind(self._ours.open(), self.resolve)
            yield

    def _compare_all(self, cases: list[Case]) -> Parting | None:
        structure, gaps = self._structure, {}
        for done, case in enumerate(cases):
            self.progress(Progress(stage="comparing graphs", done=done, total=len(cases)))
            if self._steps > STEP_BUDGET or self._elements > ELEMENT_BUDGET:
                break
            try:
                identity = self._compare(case)
            except Skipped as reason:
                gaps[describe_point(case.point)] = str(reason)
                continue
            if identity.differing:
                parting = find_parting(identity)
                structure.divergence, parting.divergence.case = parting.divergence, case
                self._note(identity)
                return parting
            if identity.undefined:
                gaps[describe_point(case.point)] = f"the reference's {identity.undefined[0]} is undefined"
                continue
            structure.cases.append(case)
            self._note(identity)
        if cases[0] not in structure.cases:  # the others may all be degenerate
            raise Undecided(
                f"the graphs cannot be compared at {describe_point(cases[0].point)}: {next(iter(gaps.values()))}"
            )
        self.report.coverage.not_checked += [f"the graphs at {point}: {why}" for point, why in gaps.items()][:8]
        return None

    def _compare(self, case: Case) -> Identity:
        try:
            theirs = self._reference_graph(case.but(layout=CONTIGUOUS))
            capture = self._ours.capture(self._reference.call(case, self.trials.variant), self.trials.variant.step)
            identity = compare_graphs(theirs, capture.graph, self._rng)
        except TooLargeError:
            raise Skipped(f"a graph has over {MAX_STEPS} steps or {MAX_ELEMENTS} elements") from None
        except BadGraphError as error:
            raise Undecided(f"a graph cannot be evaluated, with {describe_case(case)}: {error}") from None
        except RaisedWhenTraced:
            if (case.layout, case.upstream, case.values) == (CONTIGUOUS, CONTIGUOUS, PLAIN) or self.trials.attempt(
                case
            ).passed:
                raise
            raise Skipped(f"it declines {describe_case(case)}") from None
        self._sites += capture.sites
        self._steps += len(theirs.steps) + len(capture.graph.steps)
        self._elements += identity.cost
        return identity

    def _reference_graph(self, case: Case) -> Graph:
        variant = self.trials.variant

        def capture() -> Graph:
            call = self._reference.call(case, variant)
            if not self._theirs.alive:
                self._theirs.open()
            return self._theirs.capture(call, variant.step).graph

        return self._reference.remembered(("graph", repr(case), variant), capture)

    def _note(self, identity: Identity) -> None:
        structure, graphs = self._structure, (identity.reference.graph, identity.submission.graph)
        casts = [] if identity.differing else differing_casts(identity)
        structure.casts = list(dict.fromkeys([*structure.casts, *casts]))[:MOST_LISTED]
        structure.unknown_ops = sorted({*structure.unknown_ops, *graphs[0].unknown_ops, *graphs[1].unknown_ops})[
            :MOST_LISTED
        ]
        structure.assumptions = list(dict.fromkeys([*structure.assumptions, *identity.constants.readings]))[
            :MOST_LISTED
        ]

    def _test_fusions(self, limit_s: float) -> None:
        assert self.report.rule is not None
        check = FusionCheck(
            self.server, self.source, self.settings, self.loading, self._named, self.report.rule, limit_s, self.progress
        )
        try:
            check.run(self._structure.fusions, self._sites, self._rng.getrandbits(48))
        finally:
            self.report.warnings += check.warnings

    def _fail_with_witness(self, case: Case, values: list[str], patterns: list[str]) -> None:
        self.progress(Progress(stage="searching for a witness"))
        if (trial := witness.find_witness(self.trials, case, values)) is not None:
            self.progress(Progress(stage="shrinking the failure"))
            finding = Explainer(self.trials, trial, []).explain()
            raise Failed(finding.model_copy(update={"patterns": [*finding.patterns, *patterns]}))
