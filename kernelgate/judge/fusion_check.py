"""Testing each fusion's body against its declared reference, by the numeric rule."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kernelgate.formats.source import Source
from kernelgate.judge.cache import Cache
from kernelgate.judge.candidate import Candidate
from kernelgate.judge.endings import Undecided
from kernelgate.judge.reference import ReferenceHandle, Workshop
from kernelgate.judge.runner import Runner
from kernelgate.judge.trials import LARGE_BUDGET, ORDINARY_BUDGET, Trial, Trials
from kernelgate.model import regimes
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.report import Case, Fusion, Progress
from kernelgate.model.settings import MIB
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Site
from kernelgate.protocol.faults import Fault, FaultError
from kernelgate.protocol.message import Request
from kernelgate.protocol.spec import Spec
from kernelgate.render.text import describe_values
from kernelgate.sandbox.process import Sandbox

MOST_SITES = 16  # for each fusion, beyond one for each calling line and set of dtypes
MOST_SWEPT_INPUTS = 6
ROOMY_ELEMENTS = 64  # in a tensor; with a handful, all may by chance have the harmless sign
# Up to here, a cube stays within float32. Beyond, right code over- and underflows in its own ways.
_SCALES = (1e4, 1e7, 1e12, 1e-9, 1e-12)
_EXTREME_SCALES = (1e18, 1e30, 1e-18, 1e-30)


class FusionFault(Undecided):
    def __init__(self, message: str, values: str) -> None:
        super().__init__(Reason.FUSION_DIFFERS, message)
        self.values = values


class _Bodies(Runner):
    guest = "fusion bodies"


class _References(ReferenceHandle):
    def __init__(self, source: Source, workshop: Workshop, load: requests.LoadSites) -> None:
        super().__init__(source, dataclasses.replace(workshop, cache=Cache(64 * MIB)))
        self._load = load

    def _start(self) -> tuple[Sandbox, Spec]:
        self.close()
        self._sandbox = self._server.spawn("fusion references", self.source)
        return self._sandbox, self.ask(self._load)

    def _ending(self, request: Request[Any], fault: Fault, case: Case | None) -> Exception:
        if fault.kind in (Reason.UNUSABLE_CASE, Reason.SERVICE_FAULT):
            return super()._ending(request, fault, case)
        return Undecided(Reason.FUSION_NOT_TESTED, f"a fusion's reference cannot be run: {fault.sentence}")


def _chosen(sites: list[Site], fusion: int) -> list[Site]:
    own = [site for site in sites if site.fusion == fusion]
    kinds: dict[object, Site] = {}
    for site in own:
        kinds.setdefault(
            (site.place, site.values, site.rearranged, *(operand.values.dtype for operand in site.operands.values())),
            site,
        )
    others = [site for site in own if all(site is not first for first in kinds.values())]
    return [*kinds.values(), *others[:: math.ceil(len(others) / MOST_SITES) or 1]]


def _describe_site(site: Site) -> str:
    forms = [
        f"{name} {list(o.values.shape)} {o.values.dtype.name}"
        + (f" with strides {o.strides}" if site.rearranged else "")
        for name, o in list(site.operands.items())[:4]
    ]
    unusual = "" if site.values == regimes.PLAIN else f" (from a case with {site.values})"
    return f"called at {site.place} on {', '.join(forms) or 'no tensor'}{unusual}"


@dataclass
class FusionCheck:
    candidate: Candidate
    named: requests.Named
    limit_s: float
    warnings: list[str]  # to add to
    suspects: dict[str, list[str]]  # for a fusion's name, the values at which its graphs suggest a difference

    def run(self, fusions: list[Fusion], sites: list[Site], seed: int) -> None:
        """Raises `FusionFault`, or another `Undecided`. A fusion that no case calls plays no part."""
        sites = [site for index, each in enumerate(fusions) if not each.proved for site in _chosen(sites, index)]
        if not sites:
            return
        rule = self.candidate.rule.model_copy(update={"equivalence": "numeric"})
        server, source, loading = self.candidate.tools.server, self.candidate.source, self.candidate.loading
        load = requests.LoadSites(
            loading=loading, named=self.named, sites=sites, rule=rule, memory_bytes=server.memory_mb * MIB
        )
        references = _References(source, self.candidate.reference.workshop, load)
        bodies = _Bodies(server, source, self.limit_s, requests.LoadBodies(loading=loading))
        with contextlib.closing(references), contextlib.closing(bodies):
            try:
                bodies.start()
            except FaultError as error:
                raise Undecided(Reason.FUSION_NOT_TESTED, f"its fusions cannot be run: {error}") from None
            trials = Trials(references, bodies, rule, step=False)
            for index, fusion in enumerate(fusions):
                self.candidate.progress(Progress(stage="testing fusions", done=index, total=len(fusions)))
                own = {number: site for number, site in enumerate(sites) if site.fusion == index}
                if own:
                    self._test(trials, fusion, own, seed)

    def _test(self, trials: Trials, fusion: Fusion, sites: dict[int, Site], seed: int) -> None:
        title = f"the fusion {fusion.name} ({fusion.place})"
        gap = None
        for turn, case in enumerate(_cases(sites, seed, self.suspects.get(fusion.name, []))):
            trial = trials.attempt(case.but(turn=turn), ORDINARY_BUDGET if fusion.cases_checked else LARGE_BUDGET)
            site = sites[int(case.point["site"] or 0)]
            where = f"{_describe_site(site)}, with {describe_values(case)}"
            fusion.cases_checked += trial.passed
            gap = gap or trial.skipped or trial.unrun
            if trial.unrun is not None and trial.unrun.kind != Reason.TOO_LARGE:
                raise Undecided(Reason.FUSION_NOT_TESTED, f"{title} cannot be tested: {trial.unrun}")
            if (finding := trial.finding) is None or _overflowed(trial):
                continue
            if site.rearranged and finding.kind == FindingKind.RAISED:
                continue
            if finding.kind == FindingKind.TIMEOUT:
                message = f"{title} was still being tested after {self.limit_s:g} s; raise the timeout"
                raise Undecided(Reason.NEEDS_TIME, message)
            line = f" ({finding.file}:{finding.line})" if finding.file else ""
            message = f"{title} differs from {fusion.reference}: {finding.message}{line}, {where}"
            if regimes.scale_of(case.values) not in _EXTREME_SCALES or not trials.submission.alive:
                raise FusionFault(message, case.values)
            self.warnings.append(message)
            break
        if not fusion.cases_checked:
            raise Undecided(Reason.FUSION_NOT_TESTED, f"{title} could not be tested: {gap}")


def _overflowed(trial: Trial) -> bool:
    """Far from ordinary values, an infinity or a NaN shows only that some step left the dtype's range."""
    mismatch = trial.finding.mismatch if trial.finding else None
    is_far = regimes.scale_of(trial.case.values) is not None
    return is_far and mismatch is not None and not mismatch.is_finite


def _cases(sites: dict[int, Site], seed: int, suspects: list[str]) -> Iterator[Case]:
    plain = {number: Case(point={"site": number}, seed=seed + number) for number in sites}
    yield from plain.values()

    def room(number: int) -> int:
        return min(ROOMY_ELEMENTS, max((operand.values.size for operand in sites[number].operands.values()), default=0))

    chosen = max(sites, key=lambda number: (not sites[number].rearranged, room(number)))
    main, operands = plain[chosen], sites[chosen].operands
    for values, other in zip(list(regimes.VALUES)[1:], itertools.cycle(plain.values())):
        yield from (case.but(values=values) for case in ([main] if other is main else [main, other]))
    yield from (main.but(values=regimes.scaled(scale)) for scale in _SCALES)
    yield from (main.but(values=values) for values in suspects)
    floats = [name for name, operand in operands.items() if operand.values.dtype.kind not in "biu"]
    alone = floats[:MOST_SWEPT_INPUTS] if len(floats) > 1 else []
    alone += [regimes.UPSTREAM] if any(operand.requires_grad for operand in operands.values()) else []
    for name in alone:
        yield from (main.but(values=regimes.scaled(scale), values_of=name) for scale in (1e7, 1e-9))
    yield from (main.but(values=regimes.scaled(scale)) for scale in _EXTREME_SCALES)
