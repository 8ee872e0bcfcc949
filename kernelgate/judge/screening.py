"""Whether a reference can judge anything. The work is cached, and is what its submissions need anyway."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable

from kernelgate.cases import sizes
from kernelgate.judge.aside import with_help
from kernelgate.judge.comparer import have_one_form
from kernelgate.judge.endings import Failed, NotJudged, OverLimit, Skipped, Undecided
from kernelgate.judge.reference import ReferenceHandle
from kernelgate.judge.values import Comparison
from kernelgate.model.codes import Reason
from kernelgate.model.regimes import CONTIGUOUS, PLAIN
from kernelgate.model.report import Case, Progress, Screening
from kernelgate.protocol import requests
from kernelgate.protocol.calls import Call, Style
from kernelgate.protocol.expectations import Expectation
from kernelgate.protocol.keys import Key
from kernelgate.protocol.replies import Outcome, Plan
from kernelgate.protocol.spec import Axis, Spec
from kernelgate.render.text import describe_case, describe_point, describe_rule

FEWEST_CASES = 20
LOOSE_SHARE = 0.1
_PROBES = 8
_MOST_SHOWN_CHARS = 300


def screen(
    reference: ReferenceHandle, seed: int, progress: Callable[[Progress], None], step: bool = False
) -> list[str]:
    """The warnings. An unusable reference raises `NotJudged`, and one that this worker cannot afford `Undecided`.

    With `step`, the work is that which an explicit step needs, if the reference suits one.
    """

    def screened(style: Style) -> list[str]:
        return _screen(_Styled(reference, style), reference.plan(seed), progress)

    with contextlib.suppress(Failed) if step else contextlib.nullcontext():
        return reference.remembered(("screening", seed, step), lambda: screened(Style(step=step)), list[str])
    return screen(reference, seed, progress)


class _Styled:
    """The reference, as one kind of submission meets it."""

    def __init__(self, handle: ReferenceHandle, style: Style) -> None:
        self.handle, self.style, self.spec, self.comparer = handle, style, handle.spec, handle.comparer

    def call(self, case: Case) -> Call:
        return self.handle.call(case, self.style)

    def expectation(self, case: Case) -> Expectation:
        return self.handle.expectation(case, self.style, self.spec.rule.precision)

    def native(self, case: Case, plan: Plan) -> Outcome:
        return self.handle.native(case, self.style, self.spec.rule.precision, is_large=case.point in plan.in_slabs)

    def rerun(self, case: Case, reseed: int, replace: str | None = None) -> Outcome:
        return self.handle.ask(requests.Rerun(case=case.but(turn=0), style=self.style, reseed=reseed, replace=replace))

    def ahead(self, helper: ReferenceHandle, case: Case) -> None:
        with contextlib.suppress(Skipped):
            helper.call(case, self.style)
            helper.expectation(case, self.style, self.spec.rule.precision)


def described(spec: Spec, warnings: list[str]) -> Screening:
    """For a reference that is usable."""

    def values(axis: Axis) -> str:
        if axis.span is None:
            return ", ".join(map(str, axis.labels))[:_MOST_SHOWN_CHARS]
        return f"{axis.values[0]} to {axis.values[-1]}" + (f", in steps of {axis.span[2]}" if axis.span[2] > 1 else "")

    sizes = {name: str(size.used) for name, size in spec.peer.sizes.items()} if spec.peer else {}
    return Screening(
        usable=True,
        warnings=warnings,
        domain={axis.name: values(axis) for axis in spec.axes} | sizes,
        benchmarks=[describe_point(point) for point in spec.benchmarks],
        settings={"rule": describe_rule(spec.rule)} | spec.settings,
    )


def needed_cases(plan: Plan) -> int:
    """A domain with no small point has few cases, all large."""
    return max(1, min(FEWEST_CASES, len(plan.cases) // 4))


def _screen(reference: _Styled, plan: Plan, progress: Callable[[Progress], None]) -> list[str]:
    cases = plan.cases or plan.large[:FEWEST_CASES]
    if not cases:
        raise Undecided(Reason.NEEDS_MEMORY, f"none of its points fits this worker; {plan.all_gaps[0].text}")
    small = [case for case in cases if case.point not in plan.in_slabs]
    tried = small or cases[:1]  # a large case is not kept, so preparing it would only be done twice
    usable: list[Case] = []
    skipped: Counter[str] = Counter()
    for done, case in enumerate(with_help(reference.handle, tried, reference.ahead)):
        progress(Progress(stage="preparing the reference", done=done, total=len(tried)))
        try:
            reference.call(case)
            reference.native(case, plan)
            if not small or reference.expectation(case).informative:
                usable.append(case)
            else:
                is_empty = not all(values.size for values in reference.call(case).tensors().values())
                skipped["there are no elements" if is_empty else "rounding drowns the results"] += 1
        except OverLimit as reason:
            if not usable:
                raise Undecided(Reason.NEEDS_MEMORY, f"at {describe_point(case.point)}, {reason}") from None
            skipped[str(reason)] += 1
        except Skipped as reason:
            skipped[str(reason)] += 1
    if len(usable) < min(needed_cases(plan), len(tried)):
        reasons = "; ".join(f"in {count}, {reason}" for reason, count in skipped.most_common())
        raise NotJudged(Reason.BAD_REFERENCE, f"only {len(usable)} of {len(tried)} cases are usable ({reasons})")

    plain = [case for case in usable if (case.values, case.layout) == (PLAIN, CONTIGUOUS)] or usable
    probes = sorted(plain, key=lambda case: -sizes.volume(reference.spec, case.point))[:_PROBES]
    for case in probes:
        _require_repeatable(reference, case, plan)
    return [
        *_unmet_choices(reference, tried, usable),
        *_vacuities(reference, probes, plan),
        *_loose_tensors(reference, plain if small else []),
    ]


def _require_repeatable(reference: _Styled, case: Case, plan: Plan) -> None:
    """Under other seeds. Small differences, as from atomics, are allowed unless bits are asked for."""
    is_large, spec = case.point in plan.in_slabs, reference.spec
    random = reference.call(case).random
    for reseed in (1,) if is_large else (1, 2):
        with contextlib.suppress(Skipped):
            native, outcome = reference.native(case, plan), reference.rerun(case, reseed)
            keys = [
                key
                for key in _differing(reference, native, outcome)
                if key not in random and not (spec.has_check and key.role == "output")
            ]
            due = {key: native.tensors[key] for key in keys if key in native.tensors}
            unlike = [key for key in keys if key not in due or not have_one_form(outcome.tensors.get(key), due[key])]
            if keys and not unlike:
                results = Comparison(reference.handle, case, reference.style, spec.rule, outcome.tensors, due)
                unlike = [wrong.key] if (wrong := results.assess(is_large=is_large).wrong) else []
            if unlike:
                raise NotJudged(
                    Reason.BAD_REFERENCE,
                    f"it is random, and so fails against itself: {unlike[0]} differs between two calls with "
                    f"{describe_case(case)}; draw with torch's own generator, or pass masks and noise in as inputs",
                )


def _differing(reference: _Styled, native: Outcome, outcome: Outcome) -> list[Key]:
    constants = [key for key, due in native.constants.items() if outcome.constants.get(key) != due]
    return sorted(reference.comparer.distance(outcome.tensors, native.tensors).other_bits + constants)


def _unmet_choices(reference: _Styled, cases: list[Case], usable: list[Case]) -> list[str]:
    warnings = []
    for axis in reference.spec.axes:
        if not axis.is_size:
            unmet = {str(case.point[axis.name]) for case in cases} - {str(case.point[axis.name]) for case in usable}
            warnings += [f"no case with {axis.name}={key} is usable, so it is not checked" for key in sorted(unmet)]
    return warnings


def _loose_tensors(reference: _Styled, plain: list[Case]) -> list[str]:
    """A tensor whose allowance is always a good part of its values is hardly checked at all."""
    tightest: dict[Key, float] = {}
    for case in plain:
        for key, due in reference.expectation(case).tensors.items():
            if due.looseness is not None:
                tightest[key] = min(due.looseness, tightest.get(key, math.inf))
    return [
        f"{key} is checked only loosely: its allowance is over {LOOSE_SHARE:.0%} of its values in every plain case"
        for key, share in tightest.items()
        if share > LOOSE_SHARE and not (reference.spec.has_check and key.role == "output")
    ]


def _vacuities(reference: _Styled, probes: list[Case], plan: Plan) -> list[str]:
    """Results that no input moves, and inputs that move no result. Either lets a wrong kernel pass."""
    keys: set[Key] = set()
    redrawn: set[str] = set()
    moved: set[Key] = set()
    influential: set[str] = set()
    for case in probes:
        call, native = reference.call(case), reference.native(case, plan)
        keys |= native.outputs.keys()
        for name in call.operands:
            if (
                (name in influential and keys <= moved)
                or name in (*call.scratch, *call.draws)
                or call.operands[name].shares
            ):
                continue
            with contextlib.suppress(Skipped):  # raised when the new draw equals the old
                changed = set(_differing(reference, native, reference.rerun(case, 1, replace=name)))
                redrawn.add(name)
                moved |= changed
                influential |= {name} if changed else set()
    constant = sorted(keys - moved) if redrawn else []
    return [
        *(f"the reference's {key} is constant: it stayed the same when the inputs were drawn anew" for key in constant),
        *(f"the reference ignores its input {name}" for name in sorted(redrawn - influential) if moved),
    ]
