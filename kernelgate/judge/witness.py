"""Searching for inputs on which a difference between graphs shows in the numbers."""

import itertools
import time
from collections.abc import Iterator

from kernelgate.judge.trials import Trial, Trials
from kernelgate.model import regimes
from kernelgate.model.codes import FindingKind
from kernelgate.model.report import Case

MOST_TRIALS = 240
MOST_SECONDS = 60.0
MOST_INPUTS = 6
CLEAR_RATIO = 10.0  # far from the values that `make_inputs` makes, only a gross error counts
_USUAL_SCALES = (1e4, 1e7, 1e-9)


def near(constants: list[float]) -> list[str]:
    """Regimes that bring values, their squares or their inverses up to each constant, and past it."""
    scales = [scale for c in constants for scale in (10 * c, c, c**0.5, 1000 * c, 1 / c)]
    exact = [regimes.pinned(constant) for constant in constants]
    return list(dict.fromkeys([*exact, *(regimes.scaled(s) for s in (*scales, *_USUAL_SCALES) if 1e-30 <= s <= 1e30)]))


def _candidates(cases: list[Case], alone: list[str], values: list[str]) -> Iterator[Case]:
    yield from (cases[0].but(seed=cases[0].seed + 4 * step) for step in range(4))
    yield from (case.but(values=regime) for regime in values for case in cases)
    yield from (cases[0].but(values=regime) for regime in list(regimes.VALUES)[1:])
    yield from (cases[0].but(values=regime, values_of=name) for regime in values for name in alone)


def find_witness(trials: Trials, case: Case, roomy: Case, values: list[str]) -> Trial | None:
    """The difference is known at `case`, which may have too few elements for one to land on a rare value."""
    call = trials.reference.call(case, trials.style)
    alone = [regimes.UPSTREAM] if call.upstream and not trials.style.step else []
    alone += call.varied[:MOST_INPUTS] if len(call.varied) > 1 else []
    cases = [case, case.but(point=case.point | trials.reference.spec.sizes(roomy.point))]
    deadline = time.monotonic() + MOST_SECONDS
    for candidate in itertools.islice(_candidates(cases, alone, values), MOST_TRIALS):
        if time.monotonic() > deadline or not trials.submission.alive:
            break
        trial = trials.attempt(candidate)
        if (finding := trial.finding) is None or finding.kind == FindingKind.TIMEOUT:
            continue
        is_gross = finding.mismatch is not None and finding.mismatch.is_finite and trial.ratio > CLEAR_RATIO
        if candidate.values in regimes.VALUES or is_gross or finding.kind == FindingKind.INPUT_CHANGED:
            return trial
    return None
