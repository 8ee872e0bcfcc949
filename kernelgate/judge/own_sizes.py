"""Going back toward a problem's own sizes, for a submission that reduced ones leave undecided."""

import contextlib

from kernelgate.formats.source import Source
from kernelgate.judge.endings import Ended, Ending
from kernelgate.judge.literals import Literals, numbers_in
from kernelgate.judge.reference import ReferenceHandle
from kernelgate.judge.results import Result
from kernelgate.model.codes import Reason

_LEFT_BY_SIZES = (Reason.OTHER_SIZES, Reason.NO_LAUNCH)


def restorable(reference: ReferenceHandle, submission: Source) -> dict[str, str]:
    """The sizes to give their own values again: all, those that the code names, or those that it tests for.

    It is the first of these that keeps the problem light enough, while the other sizes shrink further.
    """
    spec, asked = reference.spec, reference.source.sizing.set
    if spec.peer is None or not spec.most_weight:
        return {}
    reduced = {name: size.original for name, size in spec.peer.sizes.items() if name not in asked}
    literals = Literals(submission, spec.peer.sizes)
    choices = [reduced] + [
        {name: size for name, size in reduced.items() if numbers.intersection(numbers_in(size))}
        for numbers in (literals.all, literals.compared)
    ]
    for sizes in filter(None, choices):
        with contextlib.closing(reference.at_sizes(sizes, reduce=True)) as other, contextlib.suppress(Ended):
            if other.spec.listed[-1].weight <= spec.most_weight:
                return sizes
    return {}


def is_undecided_by_sizes(result: Result) -> bool:
    return result.ending is not None and result.ending.code in _LEFT_BY_SIZES


def settled(first: Result, again: Result, sizes: dict[str, str]) -> Result:
    assert first.ending is not None
    kept = ", ".join(f"{name}={size}" for name, size in sizes.items())
    if again.verdict in ("passed", "failed"):
        why = f"at the reduced sizes, {first.ending.reason}"
        return again.then(Result(warnings=[f"it was judged at the problem's own {kept}, and not timed; {why}"]))
    assert again.ending is not None
    reason = f"{first.ending.reason}; at the problem's own {kept}, {again.ending.reason}"
    return first.then(Result(ending=Ending("inconclusive", code=first.ending.code, reason=reason)))
