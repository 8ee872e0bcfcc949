"""A module whose state is not simply the reference's: what its verdict can then show."""

import contextlib

from kernelgate.judge.candidate import Candidate
from kernelgate.judge.endings import Undecided
from kernelgate.judge.results import Result
from kernelgate.judge.screening import needed_cases
from kernelgate.judge.trials import LARGE_BUDGET, Trial, Trials
from kernelgate.model.codes import FindingKind, Reason
from kernelgate.protocol.faults import FaultError

_ADVICE = "give its parameters and buffers the reference's names and shapes"


def doubt_weights(candidate: Candidate, so_far: Result) -> Result:
    """A peer's weights follow from the seed alone, so there they need not be moved."""
    tally, is_moved, finding = candidate.tally, candidate.trials.style.vary_state, so_far.finding
    if candidate.reference.spec.peer is not None:
        stayed = "all of the module's state kept its initial values, since it has other tensors than the reference's"
        return Result(warnings=[] if is_moved else [f"{stayed}; a forgotten weight of ones would not show"])
    if finding is None and (unmatched := {*tally.unmatched, *candidate.trials.unmatched}):
        lack = f"the module has nothing that matches {', '.join(sorted(unmatched)[:8])}"
        advice = _ADVICE + ", and make each shard a DTensor" * bool(candidate.ranks)
        raise Undecided(Reason.UNMATCHED_WEIGHTS, f"{lack}, so its use of those cannot be checked; {advice}")
    is_doubtful = tally.is_guessed and tally.informative < needed_cases(candidate.plan)  # a wrong match fails at once
    if finding is not None and finding.kind == FindingKind.WRONG_VALUE and finding.case and is_doubtful:
        as_built = Trials(
            candidate.reference, candidate.runner.with_source(candidate.source), candidate.rule, step=False
        )
        as_built.style = candidate.trials.style.model_copy(update={"vary_state": False})
        trial = Trial(finding.case)
        with contextlib.closing(as_built.submission), contextlib.suppress(FaultError):
            as_built.submission.start()
            trial = as_built.attempt(finding.case, LARGE_BUDGET)
        state = trial.outcome.state if trial.outcome else None
        if trial.finding is None or (
            state and trial.wrong and (state.starts_apart or trial.wrong.key.path in state.guessed)
        ):
            doubt = f"{finding.message}, but its weights may have been matched wrongly with the reference's"
            raise Undecided(Reason.UNMATCHED_WEIGHTS, f"{doubt}; {_ADVICE}")
    return Result()
