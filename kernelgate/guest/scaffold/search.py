"""Finding the bodies that a reference needs: one for every call that the others do not fit, or get wrong."""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass

from kernelgate.formats.reference import Reference
from kernelgate.formats.submission import Target
from kernelgate.guest.scaffold.body import Body
from kernelgate.guest.scaffold.names import Names, names_in
from kernelgate.guest.scaffold.printing import Branch, Printer
from kernelgate.guest.scaffold.probes import Bench, Probe, define
from kernelgate.guest.scaffold.program import Refusal
from kernelgate.guest.scaffold.reads import Answer
from kernelgate.guest.scaffold.recording import TooLong
from kernelgate.guest.scaffold.samples import Sample
from kernelgate.guest.scaffold.sizes import fit_sizes
from kernelgate.guest.scaffold.survey import Survey
from kernelgate.guest.scaffold.tracing import Tracer
from kernelgate.model.report import Case
from kernelgate.protocol.faults import FaultError
from kernelgate.render.text import describe_case, describe_point

MOST_BODIES = 32  # for DOMAIN, and as many again for BENCHMARKS and for layouts
MOST_OPERATIONS_IN_ALL = 10_000
MOST_LAID_OUT_SINGLY = 8  # bodies; the later ones are mostly the same loop, a step longer
SCATTERED_PROBES = (64, 512, 512, 512)  # a further round follows each one that finds wrong bits


@dataclass
class Compiled:
    """A body's printed code, with what it has been seen to do."""

    fits: Callable[..., bool]
    target: Target
    fitted: dict[Sample, bool]
    faults: dict[Probe, str | None]


class Search:
    def __init__(self, reference: Reference, device: str, survey: Survey, bench: Bench, printer: Printer) -> None:
        self._reference, self._device = reference, device
        self._survey, self._bench, self._printer = survey, bench, printer
        self._compiled: dict[Body, Compiled] = {}
        self.branches: list[Branch] = []
        self._answers: list[Answer] = []  # of the last point that could be run
        self._hindrance = ""  # what kept sizes from being symbolic
        self.largest: tuple[str, int] | None = None  # the key of DOMAIN that had to be cut short, and where

    def run(self) -> None:
        self._cover_domain()
        for sample in filter(self._is_benchmark, self._survey.samples):
            if not self.covers(sample) and self._has_room(2):
                try:
                    self._add(self._trace(sample))
                except TooLong:
                    continue
        for count in SCATTERED_PROBES:
            samples = [probe.sample for probe in self._probes()]
            self._survey.scatter(samples, count if samples else 0)
            if self.largest is None:
                self._cover_domain()
            if not self._wrong():
                break
            # Conditions that were chosen on fewer probes may have held by chance.
            self.branches = [branch for branch in self.branches if not branch.when]
            while wrong := self._wrong():
                self._mend(wrong)
        self._prune()

    def _wrong(self) -> list[Probe]:
        return [probe for probe in self._probes() if self._fault(self._chosen(probe), probe)]

    def covers(self, sample: Sample) -> bool:
        return any(not branch.when and self._fits(branch.body, sample) for branch in self.branches)

    def _is_benchmark(self, sample: Sample) -> bool:
        return sample.point in self._reference.spec.benchmarks

    def _is_due(self, sample: Sample) -> bool:
        return self.largest is None or int(sample.point[self.largest[0]] or 0) <= self.largest[1]

    def _probes(self) -> list[Probe]:
        return [probe for probe in self._survey.probes if self.covers(probe.sample)]

    def _has_room(self, shares: int) -> bool:
        bodies = {branch.body for branch in self.branches}
        operations = sum(len(body.program.operations) for body in bodies)
        return len(self.branches) < shares * MOST_BODIES and operations < shares * MOST_OPERATIONS_IN_ALL

    def _cover_domain(self) -> None:
        survey, spec = self._survey, self._reference.spec

        def magnitude(sample: Sample) -> list[int]:
            return sorted(spec.sizes(sample.point).values(), reverse=True)

        def is_open(sample: Sample) -> bool:
            return not self.covers(sample) and (not self._is_benchmark(sample) or _is_within(self._reference, sample))

        while uncovered := list(filter(is_open, survey.samples)):
            if not self._has_room(1):
                return self._cut_short(uncovered)
            sample = survey.sample(survey.typical(min(uncovered, key=magnitude).point, is_open))
            assert sample is not None
            self._add(self._trace(sample))
        return None

    def _cut_short(self, uncovered: list[Sample]) -> None:
        """Keep as much of DOMAIN as a bound on one size can."""
        bounds = [
            (axis.name, axis.at_most(min(int(sample.point[axis.name] or 0) for sample in uncovered) - 1))
            for axis in self._survey.size_axes
        ]
        kept = {}
        for bound in bounds:
            self.largest = bound
            if not any(map(self._is_due, uncovered)):
                kept[bound] = sum(map(self._is_due, self._survey.samples))
        if not kept:
            limit = f"{MOST_BODIES} bodies or {MOST_OPERATIONS_IN_ALL} operations"
            missing = describe_point(uncovered[0].point)
            raise Refusal(
                f"its graph changes too often: {limit} are not enough, and leave out {missing}{self._hindrance}"
            )
        self.largest = max(kept, key=kept.__getitem__)

    def _add(self, body: Body) -> None:
        self._survey.lay_out(body.sample, singly=len(self._compiled) <= MOST_LAID_OUT_SINGLY)
        for at, branch in enumerate(self.branches):
            for general, special in ((branch.body, body), (body, branch.body)):
                if not branch.when and not special.retypings and (retyping := general.retyping_into(special)):
                    general.retypings.append(retyping)
                    self._compile(general)
                    self.branches[at] = Branch(general)
                    return
        self.branches.append(Branch(body))
        self._sweep(body)

    def _sweep(self, body: Body) -> None:
        """A test such as `n == 77` tells of a point that no draw would find."""
        involved = [
            body.sizes.free[name].axis for name in body.sizes.free if name in names_in("\n".join(body.assumptions))
        ]
        bounds = [int(digits) for digits in re.findall(r"\b\d+\b", " ".join(body.assumptions))]
        axes = [axis for axis in self._survey.size_axes if axis.name in involved or None in involved]
        self._survey.sweep(body.sample.point, axes, bounds)

    def _trace(self, sample: Sample, probe: Probe | None = None) -> Body:
        """With symbolic sizes if that gives the reference's bits, else with the sample's own."""
        self._survey.around(sample.point)
        probe = probe or self._survey.probe(Case(point=sample.point, seed=1))
        form = sample.form
        alike = [other for other in self._survey.samples if other.form == form]
        strides = probe.strides if probe else {}
        self._answers = self._bench.answers(probe) if probe else self._answers
        for symbolic in (True, False):
            names = Names([*self._printer.passed])
            sizes = fit_sizes(alike, [axis.name for axis in self._survey.size_axes], names)
            step = self._printer.step
            tracer = Tracer(self._reference, sample, sizes, names, self._device, step, strides, symbolic, self._answers)
            try:
                self._compile(body := tracer.trace())
            except FaultError as error:
                if isinstance(error, Refusal) or not symbolic:
                    raise
                self._hindrance = f"; sizes had to be fixed, since {error}"
                continue
            fault = None if self._fits(body, sample) else "it does not accept its own arguments"
            if not (fault := fault or (self._fault(body, probe) if probe else None)):
                return body
            self._hindrance = f"; sizes had to be fixed, since with symbolic ones {fault}"
            del self._compiled[body]
        where = describe_case(probe.case) if probe else describe_point(sample.point)
        raise Refusal(f"it runs differently when it is traced: with {where}, in the traced code {fault}")

    def _mend(self, wrong: list[Probe]) -> None:
        """Put a body in front, under the simplest condition that mends most probes and spoils none."""
        newest = self.branches[0].body
        alike = [one for one in wrong if self._fits(newest, one.sample) and not self._fault(newest, one)]
        probe = min(alike or wrong, key=lambda one: (len(one.facts) - len(one.layout_facts), len(one.facts)))
        failure = f"with {describe_case(probe.case)}, {self._fault(self._chosen(probe), probe)}"
        if not self._has_room(3):
            raise Refusal(f"its bits depend on sizes and layouts in too many ways; {failure}")
        right = [body for body in self._compiled if self._fits(body, probe.sample) and not self._fault(body, probe)]
        branch = self._best_branch(right, probe, wrong) or self._best_branch(
            [self._trace(probe.sample, probe)], probe, wrong
        )
        if branch is None:
            raise Refusal(f"no test of its arguments tells which operators autograd will run; {failure}")
        self.branches.insert(0, branch)

    def _best_branch(self, bodies: list[Body], probe: Probe, wrong: list[Probe]) -> Branch | None:
        conditions = [(), *((fact,) for fact in probe.facts), *itertools.combinations(probe.facts, 2), (*probe.facts,)]
        probes, failing, mended = self._probes(), set(wrong), {}
        for branch in (Branch(body, when) for body in bodies for when in conditions):
            taken = [other for other in probes if self._takes(branch, other)]
            if not any(self._fault(branch.body, other) for other in taken if other not in failing):
                mended[branch] = sum(not self._fault(branch.body, other) for other in taken if other in failing)
        return max(mended, key=mended.__getitem__, default=None)

    def _prune(self) -> None:
        """A later, more general body often does the work of an earlier one."""
        samples = [sample for sample in self._survey.samples if self.covers(sample)]
        due = [sample for sample in samples if self._is_due(sample) or self._is_benchmark(sample)]
        probes = [probe for probe in self._survey.probes if probe.sample in set(due)]
        for branch in list(self.branches):
            before, self.branches = self.branches, [other for other in self.branches if other is not branch]
            if not all(map(self.covers, due)) or any(self._fault(self._chosen(probe), probe) for probe in probes):
                self.branches = before

    def _takes(self, branch: Branch, probe: Probe) -> bool:
        return self._fits(branch.body, probe.sample) and all(fact in probe.facts for fact in branch.when)

    def _chosen(self, probe: Probe) -> Body:
        return next(branch.body for branch in self.branches if self._takes(branch, probe))

    def _compile(self, body: Body) -> None:
        fits = define(self._printer.test(body))["fits"]
        self._compiled[body] = Compiled(fits, self._bench.target(self._printer.file([Branch(body)], [])), {}, {})

    def _fits(self, body: Body, sample: Sample) -> bool:
        compiled = self._compiled[body]
        if sample not in compiled.fitted:
            compiled.fitted[sample] = compiled.fits(*sample.arguments.values())
        return compiled.fitted[sample]

    def _fault(self, body: Body, probe: Probe) -> str | None:
        compiled = self._compiled[body]
        if probe not in compiled.faults:
            compiled.faults[probe] = self._bench.fault(compiled.target, probe)
        return compiled.faults[probe]


def _is_within(reference: Reference, sample: Sample) -> bool:
    return all(sample.point[axis.name] in axis.values for axis in reference.spec.axes)
