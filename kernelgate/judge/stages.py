"""The checks that one submission goes through, in their order."""

import functools
from collections.abc import Callable, Sequence

from kernelgate.judge.candidate import Candidate
from kernelgate.judge.evidence import save_inputs
from kernelgate.judge.examination import examine, examine_briefly, require_a_launch
from kernelgate.judge.lean import check_lean
from kernelgate.judge.long_points import check_long_points
from kernelgate.judge.peers import ask_own_rule
from kernelgate.judge.power import prove_power
from kernelgate.judge.randomness import compare_draws
from kernelgate.judge.resized import doubt_sizes
from kernelgate.judge.results import Result, result_of
from kernelgate.judge.sanitizing import sanitize
from kernelgate.judge.structure import compare_graphs
from kernelgate.judge.uses import check_required_uses, check_sequences, open_with_inference
from kernelgate.judge.weights import doubt_weights
from kernelgate.judge.work import attribute_work
from kernelgate.model.report import Verdict

# A stage takes the submission and what is known so far. It runs if the verdict so far is one of those beside it.
Row = Sequence[tuple[Callable[[Candidate, Result], Result], tuple[Verdict, ...]]]

_REVIEWS: Row = (
    (doubt_sizes, ("passed", "failed")),
    (ask_own_rule, ("passed", "failed")),
    (save_inputs, ("failed",)),
)
CHECKS: Row = (
    (open_with_inference, ("passed",)),
    (examine, ("passed",)),
    (prove_power, ("passed",)),
    (check_lean, ("passed",)),
    (check_sequences, ("passed",)),
    (check_required_uses, ("passed",)),
    (compare_draws, ("passed",)),
    (doubt_weights, ("passed", "failed")),
    (compare_graphs, ("passed", "failed", "inconclusive", "error")),
    (sanitize, ("passed",)),
    *_REVIEWS,
    (lambda candidate, so_far: check_long_points(candidate, so_far, _check_briefly), ("passed",)),
    (attribute_work, ("passed",)),
    (require_a_launch, ("passed",)),
    (lambda candidate, so_far: Result(numeric_holds=True), ("passed",)),
)


def check(candidate: Candidate, row: Row = CHECKS) -> Result:
    so_far = result_of(candidate.load)
    for stage, verdicts in () if so_far.ending else row:
        if so_far.verdict in verdicts:
            so_far = so_far.then(result_of(functools.partial(stage, candidate, so_far)))
    return so_far


def _check_briefly(candidate: Candidate) -> Result:
    return check(candidate, ((examine_briefly, ("passed",)), *_REVIEWS))
