"""Going back toward a problem's own sizes, for a submission that reduced ones leave undecided."""

import contextlib
from collections.abc import Collection

from kernelgate.formats.source import Source
from kernelgate.judge.endings import Ended, Ending
from kernelgate.judge.literals import Literals, numbers_in
from kernelgate.judge.reference import ReferenceHandle
from kernelgate.judge.results import Result
from kernelgate.model.codes import Reason
from kernelgate.protocol.spec import Spec

_LEFT_BY_SIZES = (Reason.OTHER_SIZES, Reason.NO_LAUNCH)


def restored(reference: ReferenceHandle, submission: Source) -> Source | None:
    """The problem with its own values for all sizes, for those that the code names, or for those that it tests for.

    It is the first of these that is light enough, while the other sizes shrink further.
    """
    spec, asked = reference.spec, reference.source.sizing.set
    if spec.peer is None or not spec.most_weight:
        return None
    literals = Literals(submission, spec.peer.sizes)
    for numbers in (None, literals.all, literals.compared):
        kept, found = dict[str, str](), spec
        with contextlib.suppress(Ended):
            while more := _changed(found, numbers, asked):  # keeping some sizes makes further ones shrink
                kept |= more
                with contextlib.closing(reference.at_sizes(kept, reduce=numbers is not None)) as other:
                    found = other.spec
            if kept and found.listed[-1].weight <= spec.most_weight:
                return other.source
    return None


def _changed(spec: Spec, numbers: set[int] | None, asked: Collection[str]) -> dict[str, str]:
    sizes = {name: size.original for name, size in spec.peer.sizes.items() if name not in asked} if spec.peer else {}
    return {name: size for name, size in sizes.items() if numbers is None or numbers.intersection(numbers_in(size))}


def is_undecided_by_sizes(result: Result) -> bool:
    return result.ending is not None and result.ending.code in _LEFT_BY_SIZES


def settled(first: Result, again: Result, reduced: Source, fuller: Source) -> Result:
    assert first.ending is not None
    kept = ", ".join(f"{name}={size}" for name, size in fuller.sizing.set.items() if name not in reduced.sizing.set)
    if again.verdict in ("passed", "failed"):
        why = f"at the reduced sizes, {first.ending.reason}"
        return again.then(Result(warnings=[f"it was judged at the problem's own {kept}, and not timed; {why}"]))
    assert again.ending is not None
    there = "it is the same" if again.ending.reason == first.ending.reason else again.ending.reason
    reason = f"{first.ending.reason}; at the problem's own {kept}, {there}"
    return first.then(Result(ending=Ending("inconclusive", code=first.ending.code, reason=reason)))
