"""A random reference's own checks: that the submission draws as it does. See docs/reference/random.md."""

import math

from kernelgate.judge.candidate import Candidate
from kernelgate.judge.endings import Failed, Undecided
from kernelgate.judge.reference import as_expected
from kernelgate.judge.results import Result
from kernelgate.judge.trials import LARGE_BUDGET
from kernelgate.judge.uses import typical_cases
from kernelgate.model.codes import FindingKind, Reason, Unchecked
from kernelgate.model.report import Case, Finding, Gap, Progress
from kernelgate.protocol import requests
from kernelgate.protocol.faults import FaultError
from kernelgate.render.text import describe_point

CALLS_WITH_MASKS, CALLS_OF_A_SAMPLER, FEWEST_CALLS = 256, 4000, 100
MOST_ELEMENTS = 2**24  # of all calls' results
MOST_SECONDS = 20.0  # at one point
_LOG_ODDS = 25  # against a false alarm in one of the test's comparisons


def compare_draws(candidate: Candidate, so_far: Result) -> Result:
    reference, style, tally = candidate.reference, candidate.trials.style, candidate.tally
    if unjudged := sorted(tally.random_floats):
        raise Undecided(
            Reason.RANDOM,
            f"{unjudged[0]} is random, no mask can be read off the results, and the reference's own draws do not give "
            "its values; draw with torch as the reference does and in its order, or pass the noise in as an input",
        )
    cases, fewest = typical_cases(candidate, tally.random), CALLS_OF_A_SAMPLER
    for done, case in enumerate(cases):
        candidate.progress(Progress(stage="comparing distributions", done=done, total=len(cases)))
        samples = _samples(
            candidate, case, (candidate.runner.limit_s - candidate.runner.spent_s) / 2 / (len(cases) - done)
        )
        why, count = reference.ask(
            requests.CompareDraws(
                case=as_expected(case), style=style, samples=samples, seed=candidate.seed, seconds=2 * MOST_SECONDS
            )
        )
        if why is not None:
            raise Failed(Finding(kind=FindingKind.WRONG_DISTRIBUTION, message=why, case=case))
        if (fewest := min(fewest, count)) < FEWEST_CALLS:
            slow = f"at {describe_point(case.point)}, there was time for only {count} calls of each side"
            raise Undecided(Reason.NEEDS_TIME, f"{slow}, and comparing distributions needs {FEWEST_CALLS}")
    least = f"{math.sqrt(_LOG_ODDS / fewest):.0%}"
    text = f"differences in distribution that {fewest} calls do not show, such as less than {least} in a probability"
    return Result(gaps=[Gap.of(Unchecked.DISTRIBUTION, text)] if cases else [])


def _samples(candidate: Candidate, case: Case, seconds: float) -> requests.Tensors:
    reference, trials, where = candidate.reference, candidate.trials, describe_point(case.point)
    call = reference.call(case, trials.style)
    native = reference.native(case, trials.style, candidate.rule.precision, is_large=call.is_large).tensors
    elements = max(1, sum(native[key].size for key in call.random))
    count = min(CALLS_WITH_MASKS if call.has_masks else CALLS_OF_A_SAMPLER, MOST_ELEMENTS // elements)
    if count < FEWEST_CALLS:
        raise Undecided(
            Reason.RANDOM, f"at {where}, the results are too large to compare distributions; add small sizes"
        )
    try:
        asked = requests.Sample(call=call, count=count, seconds=min(seconds, MOST_SECONDS), budget=count * LARGE_BUDGET)
        samples = candidate.runner.ask(asked).tensors
    except FaultError as error:
        raise Failed(trials.finding(error.fault, case)) from None
    counts = {values.shape[:1] for values in samples.values()}
    if len(counts) != 1 or any(
        key not in samples or samples[key].shape[1:] != native[key].shape for key in call.random
    ):
        raise Failed(Finding(kind=FindingKind.WRONG_SHAPE, message="its results change shape between calls", case=case))
    return {key: samples[key] for key in call.random}
