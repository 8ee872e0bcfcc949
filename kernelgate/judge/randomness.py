"""A random reference's own checks: that the submission draws as it does. See docs/reference/random.md."""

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


def compare_draws(candidate: Candidate, so_far: Result) -> Result:
    reference, style, tally = candidate.reference, candidate.trials.style, candidate.tally
    if unjudged := sorted(tally.random_floats):
        fact = f"{unjudged[0]} is random, and no mask can be read off the results"
        raise Undecided(Reason.RANDOM, f"{fact}; pass the noise in as an input, or have the dropped input require grad")
    if (cases := typical_cases(candidate, tally.random)) and candidate.rule.equivalence == "structural":
        raise Undecided(Reason.RANDOM, "graphs with random draws cannot be compared; pass masks in as inputs")
    coarsest = 0.0
    for done, case in enumerate(cases):
        candidate.progress(Progress(stage="comparing distributions", done=done, total=len(cases)))
        samples = _samples(
            candidate, case, (candidate.runner.limit_s - candidate.runner.spent_s) / 2 / (len(cases) - done)
        )
        asked = requests.CompareDraws(case=as_expected(case), style=style, samples=samples, seed=candidate.seed)
        why, resolution = reference.ask(asked)
        if why is not None:
            raise Failed(Finding(kind=FindingKind.WRONG_DISTRIBUTION, message=why, case=case))
        coarsest = max(coarsest, resolution)
    text = f"differences in distribution that change no probability by {coarsest:.0%}, or show only at other points"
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
    if samples[call.random[0]].shape[0] < FEWEST_CALLS:
        raise Undecided(Reason.NEEDS_TIME, f"at {where}, it is too slow for the {FEWEST_CALLS} calls that a test needs")
    return {key: samples[key] for key in call.random}
