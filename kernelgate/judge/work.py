"""Finding what did the work, and holding a submission to `own_kernel`. docs/reference/rewards.md has the rule."""

import contextlib

from kernelgate.cases import sizes
from kernelgate.judge.candidate import Candidate
from kernelgate.judge.endings import Failed, Skipped, Undecided
from kernelgate.judge.results import Result
from kernelgate.judge.trials import LARGE_BUDGET
from kernelgate.judge.uses import restart
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.model.regimes import AS_RANDOM, PLAIN
from kernelgate.model.report import OWN_KERNEL, Case, Finding, Progress
from kernelgate.model.work import Work
from kernelgate.protocol import requests
from kernelgate.protocol.faults import FaultError
from kernelgate.protocol.replies import Followed

MOST_REGIMES = 3  # on positive values, a ReLU only copies
LEAST_S, FOR_EACH_CALL_S = 30.0, 10.0


def attribute_work(candidate: Candidate, so_far: Result) -> Result:
    candidate.progress(Progress(stage="finding what does the work"))
    cases = [] if candidate.ranks else _cases(candidate)
    candidate.work = work = _find(candidate, cases)
    result, peer = Result(work=work), candidate.reference.spec.peer
    if OWN_KERNEL not in candidate.rule.require or (work and work.own_kernel):
        return result
    if work is None or work.own_kernel is None:
        why = work.why_not if work else "its call could not be followed"
        return result.then(Result(ending=Undecided(Reason.UNSEEN_WORK, f"own_kernel is required, and {why}").ending))
    if peer and peer.sizes and candidate.tally.owes_a_launch and not candidate.tally.variants:
        return result  # its kernels may be for the problem's own sizes, which `require_a_launch` says
    finding = Finding(kind=FindingKind.NO_OWN_KERNEL, message=work.why_not, case=cases[0])
    return result.then(Result(ending=Failed(finding).ending))


def _cases(candidate: Candidate) -> list[Case]:
    """At the largest point that ran whole. Where nothing hangs on it, a small one will do."""
    spec, tally = candidate.reference.spec, candidate.tally
    passed = [case for case in tally.passed if not (case.compiled and tally.sampled)]
    if OWN_KERNEL not in candidate.rule.require:
        later = [case.point for case in (*candidate.plan.large, *candidate.plan.benchmarks)]
        passed = [case for case in passed if case.point not in later] or passed[:1]
    if not passed:
        return []
    largest = max(passed, key=lambda case: sizes.volume(spec, case.point))
    regimes = [values for values in AS_RANDOM if values == PLAIN or any(case.values == values for case in passed)]
    # Under new seeds, so that a buffer which it keeps does not hold the results already.
    base = Case(point=largest.point, seed=0, compiled=largest.compiled)
    return [base.but(values=values, seed=2 * at + 1) for at, values in enumerate(regimes[:MOST_REGIMES])]


def _find(candidate: Candidate, cases: list[Case]) -> Work | None:
    first = None
    for case in cases:
        with contextlib.suppress(Skipped):
            if (seen := _follow(candidate, case, disturbs=False)) is None:
                if finding := candidate.trials.attempt(case, LARGE_BUDGET).finding:
                    raise Failed(finding)
                break
            work = seen.work
            if work.own_kernel and seen.is_disturbable and _follow(candidate, case.but(seed=case.seed + 1), True):
                why = f"its results stay right when what {work.own[0].name} computed is replaced by noise"
                work = work.model_copy(update={"own_kernel": False, "why_not": why})
            if work.own_kernel is not False or not work.own:
                return work
            first = first or work
    return first


def _follow(candidate: Candidate, case: Case, disturbs: bool) -> Followed | None:
    """None unless its results are right."""
    trials, runner = candidate.trials, candidate.runner
    call = candidate.reference.call(case, trials.style)
    candidate.reference.native(case, trials.style, candidate.rule.precision, is_large=call.is_large)
    request = requests.Follow(call=call, turn=0, budget=LARGE_BUDGET, poison=True, disturbs=disturbs)
    try:
        with runner.compiled(case.compiled or trials.all_compiled):
            outcome = runner.ask(request, LEAST_S + FOR_EACH_CALL_S * runner.longest_call_s)
    except FaultError:
        if not runner.alive:
            restart(candidate)
        return None
    trial = trials.assess(case, outcome, candidate.rule.precision, call.without_values())
    return outcome.followed if trial.passed else None
