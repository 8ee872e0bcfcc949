"""Going back toward a problem's own sizes, for a submission that reduced ones leave undecided."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection

from kernelgate.formats.source import Source
from kernelgate.judge.endings import Ended, Ending
from kernelgate.judge.literals import Literals, numbers_in
from kernelgate.judge.options import Options
from kernelgate.judge.reference import ReferenceHandle
from kernelgate.judge.results import Result
from kernelgate.model.codes import Reason
from kernelgate.protocol.spec import Spec

Run = Callable[[ReferenceHandle, Options], Result]


def judge(reference: ReferenceHandle, submission: Source, options: Options, run: Run) -> Result:
    """A failure at the reduced sizes is overruled only if a copy blames it on them: larger ones allow larger errors."""
    first = run(reference, options)
    if not (doubt := _doubt(first)) or not (fuller := restored(reference, submission)):
        return first
    untimed = options.model_copy(update={"benchmark": False})  # or it would rank beside times at other sizes
    again = run(reference.of(fuller), untimed)
    if again.verdict != "failed" and doubt.code == Reason.OTHER_SIZES:
        first = run(reference, options.model_copy(update={"copy_first": True}))
        if not (doubt := _doubt(first)):
            return first
    asked = reference.source.sizing.set
    own = ", ".join(f"{name}={size}" for name, size in fuller.sizing.set.items() if name not in asked)
    if again.ending is None or again.verdict == "failed":
        warning = f"it was judged at the problem's own {own}, and not timed; at the reduced sizes, {doubt.reason}"
        return again.then(Result(warnings=[warning]))
    there = "it is the same" if again.ending.reason == doubt.reason else again.ending.reason
    reason = f"{doubt.reason}; at the problem's own {own}, {there}"
    return first.then(Result(ending=dataclasses.replace(doubt, reason=reason)))


def _doubt(result: Result) -> Ending | None:
    is_doubt = result.ending is not None and result.ending.code in (Reason.OTHER_SIZES, Reason.NO_LAUNCH)
    return result.ending if is_doubt else None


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
