"""What a report adds for a peer's problem: that format's own verdict."""

import contextlib
import itertools
from collections.abc import Iterator

from kernelgate.judge.endings import Failed, NotJudged, Skipped, Undecided
from kernelgate.judge.explain import QUICK_LOAD_S
from kernelgate.judge.tally import Tally
from kernelgate.judge.trials import LARGE_BUDGET, Trials
from kernelgate.model.report import Case, Peer, Report
from kernelgate.protocol.calls import Variant
from kernelgate.protocol.faults import ProblemError
from kernelgate.protocol.requests import AskOwnRule
from kernelgate.render.text import counted, describe_point

OWN_CASES = 5
MOST_OWN_WEIGHT = 2**23  # of those cases together


def describe_sizes(peer: Peer | None) -> list[str]:
    if peer is None:
        return []
    changes = ", ".join(f"{name} from {size.original} to {size.used}" for name, size in peer.sizes.items())
    if peer.reduced:
        return [f"sizes were reduced, so this holds for smaller ones than the problem's{changes and ': '}{changes}"]
    return [f"sizes were set: {changes}"] if changes else []


@contextlib.contextmanager
def accounted(trials: Trials, tally: Tally, report: Report) -> Iterator[None]:
    """Around the examination. It changes no verdict."""
    if (peer := report.peer) is None:
        yield
        return
    try:
        yield
    except Failed as ending:
        finding = ending.finding
        if finding.kind not in ("timeout", "over_limit"):
            _ask_own_rule(trials, peer, report.seed, finding.case)
        report.notes += [] if peer.passed else _describe_rule(peer)
        finding.patterns += _describe_rule(peer) if peer.passed else []
        if finding.kind == "wrong_value" and tally.unshared and peer.passed is False:
            finding.patterns.append(
                f"under one seed it does not get Model's {', '.join(sorted(tally.unshared)[:4])}: "
                "its constructor must draw the same random numbers in the same order"
            )
        raise
    _ask_own_rule(trials, peer, report.seed, None)
    (report.warnings if peer.passed is False else report.notes).extend(_describe_rule(peer))


def replace_own_verdict(report: Report, failed: Report) -> None:
    """With what the format's rule said at the other sizes at which the submission failed."""
    assert report.peer is not None and failed.peer is not None
    outdated = _describe_rule(report.peer)
    report.notes = [note for note in dict.fromkeys(report.notes + failed.notes) if note not in outdated]
    report.peer = report.peer.model_copy(update=failed.peer.model_dump(include={"passed", "cases", "message"}))


def _describe_rule(peer: Peer) -> list[str]:
    rule = f"{peer.format}'s own rule ({peer.rule})"
    if peer.passed is None:
        return []
    return [f"{rule} passes it in {counted(peer.cases, 'case')}" if peer.passed else f"{rule} fails it: {peer.message}"]


def _ask_own_rule(trials: Trials, peer: Peer, seed: int, failing: Case | None) -> None:
    """On values and weights as the problem makes them. What cannot be tried is left unsaid."""
    submission, listed, variant = trials.submission, trials.reference.spec.listed, Variant(vary_state=False)
    chosen = [each for each in listed if failing and each.point == failing.point]
    chosen += itertools.islice(itertools.cycle(listed), OWN_CASES - len(chosen))
    weights = itertools.accumulate(each.weight for each in chosen)
    points = [each.point for each, total in zip(chosen, weights, strict=True) if total <= MOST_OWN_WEIGHT]
    for number, point in enumerate(points or [chosen[0].point]):
        case = Case(point=point, seed=seed + number, reused=bool(failing and failing.reused))
        try:
            if not submission.alive:
                if submission.load_s >= QUICK_LOAD_S or submission.spent_s >= submission.limit_s:
                    return
                submission.start()
            outcome = submission.run(trials.reference.call(case, variant), 0, LARGE_BUDGET, poison=False)
            complaint = trials.reference.ask(AskOwnRule(case=case, variant=variant, outputs=outcome.outputs))
        except ProblemError as error:
            if error.problem.kind not in ("raised", "crashed", "bad_output"):
                return
            complaint = str(error)
        except (Skipped, Undecided, NotJudged):
            return
        peer.cases, peer.passed = peer.cases + 1, complaint is None
        if complaint is not None:
            peer.message = f"{complaint[:500]}, at {describe_point(point)}"
            return
