"""What a report adds for a peer's problem: that format's own verdict."""

import itertools

from kernelgate.judge.candidate import Candidate
from kernelgate.judge.endings import Ended, Skipped
from kernelgate.judge.explain import QUICK_LOAD_S
from kernelgate.judge.results import Result
from kernelgate.judge.trials import LARGE_BUDGET, Trials
from kernelgate.model.codes import FindingKind
from kernelgate.model.report import Case, Peer
from kernelgate.protocol.calls import Style
from kernelgate.protocol.faults import LIMITS, FaultError
from kernelgate.protocol.requests import AskOwnRule
from kernelgate.render.text import describe_point

OWN_CASES = 5
MOST_OWN_WEIGHT = 2**23  # of those cases together
_OTHER_DRAWS = (
    "under one seed it does not get Model's {}: its constructor must draw the same random numbers in the same order"
)


def describe_sizes(peer: Peer | None) -> list[str]:
    if peer is None:
        return []
    changes = ", ".join(f"{name} from {size.original} to {size.used}" for name, size in peer.sizes.items())
    if peer.reduced:
        return [f"sizes were reduced, so this holds for smaller ones than the problem's{changes and ': '}{changes}"]
    return [f"sizes were set: {changes}"] if changes else []


def ask_own_rule(candidate: Candidate, so_far: Result) -> Result:
    """It changes no verdict. Its rule compares values, which says nothing of random ones."""
    peer, finding, unshared = candidate.reference.spec.peer, so_far.finding, candidate.tally.unshared
    if peer is None or candidate.options.quick or candidate.tally.random or (finding and finding.kind in LIMITS):
        return Result()
    _fill_in(peer := peer.model_copy(), candidate.trials, candidate.seed, finding.case if finding else None)
    if finding and finding.kind == FindingKind.WRONG_VALUE and unshared and peer.passed is False:
        return Result(peer=peer, patterns=[_OTHER_DRAWS.format(", ".join(sorted(unshared)[:4]))])
    return Result(peer=peer)


def _fill_in(peer: Peer, trials: Trials, seed: int, failing: Case | None) -> None:
    """On values and weights as the problem makes them. What cannot be tried is left unsaid."""
    submission, listed, style = trials.submission, trials.reference.spec.listed, Style(vary_state=False)
    chosen = [each for each in listed if failing and each.point == failing.point]
    chosen += itertools.islice(itertools.cycle(listed), OWN_CASES - len(chosen))
    weights = itertools.accumulate(each.weight for each in chosen)
    points = [each.point for each, total in zip(chosen, weights, strict=True) if total <= MOST_OWN_WEIGHT]
    for number, point in enumerate(points or [chosen[0].point]):
        case = Case(point=point, seed=seed + number, module_seed=failing and failing.module_seed)
        try:
            if not submission.alive:
                if submission.load_s >= QUICK_LOAD_S or submission.spent_s >= submission.limit_s:
                    return
                submission.start()
            calls = [case.but(seed=seed + OWN_CASES + number), case] if failing and failing.reused else [case]
            for at, each in enumerate(calls):
                call = trials.reference.call(each, style)
                outcome = submission.run(call, 0, LARGE_BUDGET, poison=False, continues=at > 0)
            complaint = trials.reference.ask(AskOwnRule(case=case, style=style, outputs=outcome.outputs))
        except FaultError as error:
            if error.fault.kind not in (FindingKind.RAISED, FindingKind.CRASHED, FindingKind.BAD_OUTPUT):
                return
            complaint = str(error)
        except (Skipped, Ended):
            return
        peer.cases, peer.passed = peer.cases + 1, complaint is None
        if complaint is not None:
            peer.message = f"{complaint[:500]}, at {describe_point(point)}"
            return
