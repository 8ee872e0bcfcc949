"""Whether a reference can judge anything. The work is cached, and is what its submissions need anyway."""

import contextlib
from collections import Counter
from collections.abc import Callable

import numpy as np

from kernelgate.cases import sizes
from kernelgate.cases.regimes import CONTIGUOUS, PLAIN
from kernelgate.judging.endings import NotJudged, Skipped
from kernelgate.judging.reference import ReferenceHandle
from kernelgate.numeric.compare import compare, differing_bits, is_exact
from kernelgate.protocol.calls import Variant
from kernelgate.protocol.expectations import Expectation
from kernelgate.protocol.labels import is_output
from kernelgate.protocol.replies import Outcome, Plan
from kernelgate.report import Case, Progress
from kernelgate.text import describe_case

FEWEST_CASES = 20
LOOSE_SHARE = 0.1
_PROBES = 8


def screen(reference: ReferenceHandle, seed: int, progress: Callable[[Progress], None]) -> list[str]:
    """The warnings. An unusable reference raises `NotJudged`."""
    return reference.remembered(("screening", seed), lambda: _screen(reference, reference.plan(seed), progress))


def needed_cases(plan: Plan) -> int:
    """A domain with no small point has few cases, all large."""
    return max(1, min(FEWEST_CASES, len(plan.cases) // 4))


def _screen(reference: ReferenceHandle, plan: Plan, progress: Callable[[Progress], None]) -> list[str]:
    cases = plan.cases or plan.large[:FEWEST_CASES]
    if not cases:
        needs = [*plan.not_checked, *plan.unaffordable_benchmarks][0]
        raise NotJudged("reference", f"none of its points fits in memory; {needs}")
    usable: list[Case] = []
    skipped: Counter[str] = Counter()
    for done, case in enumerate(cases):
        progress(Progress(stage="preparing the reference", done=done, total=len(cases)))
        try:
            reference.call(case, Variant())
            if _expectation(reference, case).informative:
                usable.append(case)
            else:
                skipped["rounding drowns the results"] += 1
        except Skipped as reason:
            skipped[str(reason)] += 1
    if len(usable) < needed_cases(plan):
        reasons = "; ".join(f"in {count}, {reason}" for reason, count in skipped.most_common())
        raise NotJudged("reference", f"only {len(usable)} of {len(cases)} cases are usable ({reasons})")

    plain = [case for case in usable if (case.values, case.layout) == (PLAIN, CONTIGUOUS)] or usable
    probes = sorted(plain, key=lambda case: -sizes.volume(reference.spec, case.point))[:_PROBES]
    for case in probes:
        _require_repeatable(reference, case)
    return [
        *_unmet_choices(reference, cases, usable),
        *_vacuities(reference, probes),
        *_loose_tensors(reference, plain),
    ]


def _expectation(reference: ReferenceHandle, case: Case, *, thorough: bool = False) -> Expectation:
    return reference.expectation(case, Variant(), reference.spec.rule.precision, thorough=thorough)


def _differing(expectation: Expectation, outcome: Outcome) -> set[str]:
    def same(actual: np.ndarray | None, native: np.ndarray) -> bool:
        alike = actual is not None and (actual.shape, actual.dtype) == (native.shape, native.dtype)
        return alike and actual is not None and not differing_bits(actual, native).any()

    tensors = {label for label, due in expectation.tensors.items() if not same(outcome.tensors.get(label), due.native)}
    return tensors | {label for label, due in expectation.constants.items() if outcome.constants.get(label) != due}


def _require_repeatable(reference: ReferenceHandle, case: Case) -> None:
    """Under other seeds. Small differences, as from atomics, are allowed unless bits are asked for."""
    for reseed in (1, 2):
        with contextlib.suppress(Skipped):
            outcome = reference.rerun(case, reseed)
            for label in sorted(_differing(_expectation(reference, case), outcome)):
                if reference.spec.has_check and is_output(label):
                    continue
                due, actual = (
                    _expectation(reference, case, thorough=True).tensors.get(label),
                    outcome.tensors.get(label),
                )
                comparable = due is not None and actual is not None and actual.shape == due.native.shape
                is_numeric = reference.spec.rule.equivalence != "bitwise"
                if (
                    due is None
                    or actual is None
                    or not (comparable and is_numeric)
                    or compare(label, actual, due).worst > 1
                ):
                    raise NotJudged(
                        "reference",
                        f"it is random, and so fails against itself: {label} differs between two calls with "
                        f"{describe_case(case)}; pass masks and noise in as inputs",
                    )


def _unmet_choices(reference: ReferenceHandle, cases: list[Case], usable: list[Case]) -> list[str]:
    warnings = []
    for axis in reference.spec.axes:
        if not axis.is_size:
            unmet = {str(case.point[axis.name]) for case in cases} - {str(case.point[axis.name]) for case in usable}
            warnings += [f"no case with {axis.name}={label} is usable, so it is not checked" for label in sorted(unmet)]
    return warnings


def _loose_tensors(reference: ReferenceHandle, plain: list[Case]) -> list[str]:
    """A tensor whose allowance is always a good part of its values is hardly checked at all."""
    tightest: dict[str, float] = {}
    for case in plain:
        for label, due in _expectation(reference, case).tensors.items():
            finite = np.isfinite(due.truth)
            if due.native.itemsize > 1 and not is_exact(due.native) and (size := np.abs(due.truth[finite]).sum()):
                tightest[label] = min(float(due.allowance[finite].sum() / size), tightest.get(label, np.inf))
    return [
        f"{label} is checked only loosely: its allowance is over {LOOSE_SHARE:.0%} of its values in every plain case"
        for label, share in tightest.items()
        if share > LOOSE_SHARE and not (reference.spec.has_check and is_output(label))
    ]


def _vacuities(reference: ReferenceHandle, probes: list[Case]) -> list[str]:
    """Results that no input moves, and inputs that move no result. Either lets a wrong kernel pass."""
    labels: set[str] = set()
    redrawn: set[str] = set()
    moved: set[str] = set()
    influential: set[str] = set()
    for case in probes:
        call, expectation = reference.call(case, Variant()), _expectation(reference, case)
        labels |= {label for label in expectation.tensors if is_output(label)}
        for name in call.operands:
            if (name in influential and labels <= moved) or name in call.scratch:
                continue
            with contextlib.suppress(Skipped):  # raised when the new draw equals the old
                changed = _differing(expectation, reference.rerun(case, 1, replace=name))
                redrawn.add(name)
                moved |= changed
                influential |= {name} if changed else set()
    constant = sorted(labels - moved) if redrawn else []
    return [
        *(
            f"the reference's {label} is constant: it stayed the same when the inputs were drawn anew"
            for label in constant
        ),
        *(f"the reference ignores its input {name}" for name in sorted(redrawn - influential) if moved),
    ]
