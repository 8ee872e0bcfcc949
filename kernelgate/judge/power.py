"""Showing that the checks could have failed: a result at half its value must be wrong in some case that passed.

Whatever refuses half of a value also refuses zeros and the negated value, which are further from it.
"""

import numpy as np

from kernelgate.judge.candidate import Candidate
from kernelgate.judge.endings import Skipped, Undecided
from kernelgate.judge.results import Result
from kernelgate.model.codes import Reason
from kernelgate.model.report import Case
from kernelgate.protocol import requests
from kernelgate.protocol.expectations import RUNS
from kernelgate.protocol.keys import Key

MOST_CASES = 6  # for each tensor, of those that look the most telling


def prove_power(candidate: Candidate, so_far: Result) -> Result:
    tally, tried = candidate.tally, list[Case]()
    for key in sorted(tally.not_zero - tally.near_at_large_sizes):
        best = [case for _, case in sorted(tally.power[key], key=lambda pair: -pair[0])[:MOST_CASES]]
        for case in [*tried, *best]:  # a case that served one tensor has its expectation ready for the next
            if _can_fail(candidate, key, case):
                tried += [] if case in tried else [case]
                break
        else:
            how = "the reference's `check` accepts zeros for it" if _is_checked(candidate, key) else _TOO_LOOSE
            raise Undecided(Reason.VACUOUS, f"no case shows that {key} is right: {how}")
    return Result()


_TOO_LOOSE = "its allowance is so large that half of its value would pass; look at TOLERANCE, PRECISION and the inputs"


def _is_checked(candidate: Candidate, key: Key) -> bool:
    return candidate.reference.spec.has_check and key.role == "output"


def _can_fail(candidate: Candidate, key: Key, case: Case) -> bool:
    reference, style, rule = candidate.reference, candidate.trials.style, candidate.rule
    try:
        expectation = reference.expectation(case, style, rule.precision, RUNS)
        if key not in expectation.tensors or expectation.tensors[key].is_zero:
            return False
        if not _is_checked(candidate, key):
            return rule.equivalence == "bitwise" or expectation.tensors[key].power > 1
        # An answer that is not unique may well be right when it is negated or halved, as an eigenvector is.
        outputs = {other: values for other, values in expectation.natives.items() if other.role == "output"}
        outputs[key] = np.zeros(outputs[key].shape, outputs[key].dtype)
        return reference.ask(requests.Check(case=case.but(turn=0), style=style, outputs=outputs)) is not None
    except Skipped:
        return False
    except Undecided as stop:  # a check that raises on zeros does not pass them
        if stop.ending.code == Reason.CHECK_RAISED:
            return True
        raise
