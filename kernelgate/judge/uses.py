"""Calling a submission as training loops do. docs/uses.md describes the uses."""

import contextlib
import functools
from pathlib import Path
from typing import get_args

from kernelgate.cases import sizes
from kernelgate.formats.catalog import ENTRY_FILES
from kernelgate.formats.peers.gathering import REFERENCE_FILE
from kernelgate.judge.candidate import Candidate
from kernelgate.judge.endings import Ended, Failed, OverLimit, Skipped, Undecided
from kernelgate.judge.explain import QUICK_LOAD_S, Explainer
from kernelgate.judge.results import Result, result_of
from kernelgate.judge.runner import Runner
from kernelgate.judge.trials import LARGE_BUDGET, Trial, Trials
from kernelgate.model.codes import FindingKind, Reason, Unchecked
from kernelgate.model.regimes import CONTIGUOUS, PLAIN
from kernelgate.model.report import ORDINARY, Case, Finding, Gap, OptionalUse, Progress, TriedUse
from kernelgate.protocol import requests
from kernelgate.protocol.faults import LIMITS, FaultError
from kernelgate.protocol.replies import UsePlan
from kernelgate.render.text import describe_case

MOST_ALIKE, TYPICAL_SHARE, OPENING_SHARE = 5, 0.6, 0.25
BRIEF_S = 10.0  # for a use that is not required


def open_with_inference(candidate: Candidate, so_far: Result) -> Result:
    """Before any other call, since it is what a kernel makes first that it keeps. A failure is told last if it can
    wait: one in an ordinary case is easier to act on."""
    if _is_a_sharded_module(candidate):
        return Result(
            gaps=[Gap.of(Unchecked.USES, "other calls of a sharded module than one forward and backward pass")]
        )
    plan = _plan(
        candidate, [case for case in candidate.plan.cases if case.point not in candidate.plan.in_slabs], OPENING_SHARE
    )
    if plan.opening and (trial := _attempt(candidate, Case.within(plan.opening, -1))).finding is not None:
        if candidate.runner.load_s >= QUICK_LOAD_S or trial.finding.kind in LIMITS:
            raise Failed(_explained(candidate, trial))
        candidate.tally.failed_opening = trial
        restart(candidate)
    elif plan.opening:
        for each in trial.each_call:
            candidate.tally.add_use(each)
    return Result()


def _is_a_sharded_module(candidate: Candidate) -> bool:
    """DDP and FSDP allow few other uses."""
    return bool(candidate.ranks) and candidate.reference.spec.is_module and not candidate.trials.style.step


def check_sequences(candidate: Candidate, so_far: Result) -> Result:
    if _is_a_sharded_module(candidate):
        return Result()
    if (trial := candidate.tally.failed_opening) is not None:
        raise Failed(_explained(candidate, trial))
    plan, gaps = _plan(candidate, candidate.tally.passed), list[Gap]()
    for done, calls in enumerate(filter(None, plan.sequences)):
        candidate.progress(Progress(stage="calling it as a training loop does", done=done, total=len(plan.sequences)))
        trials = [_attempt(candidate, Case.within(calls, -1))]
        if trials[0].skipped and isinstance(trials[0].skipped, _FailsTheReference):
            gaps += [Gap.of(Unchecked.USES, "sequences of calls: the reference's results depend on its earlier calls")]
            trials = [_attempt(candidate, case) for case in calls if case.use != ORDINARY]
        for trial in trials:
            if trial.finding is not None:
                raise Failed(_explained(candidate, trial))
            for each in trial.each_call:
                candidate.tally.add_use(each)
                if why := each.skipped or (each.unrun and each.unrun.kind != FindingKind.RAISED and each.unrun):
                    gaps.append(Gap.of(Unchecked.USES, f"the use {each.case.use}: {why}"))
    if not plan.opening and not any(case.use == "touched" for calls in plan.sequences for case in calls):
        all_large = all(case.point in candidate.plan.in_slabs for case in candidate.tally.passed)
        gaps += [Gap.of(Unchecked.USES, "most uses, since they need a small point")] if all_large else []
    _compile_other_paths(candidate)
    return Result(gaps=list(dict.fromkeys(gaps)))


def _compile_other_paths(candidate: Candidate) -> None:
    """Kernels that only some use launches, such as those for inference."""
    tally, style = candidate.tally, candidate.trials.style
    cases = [case for variant, case in tally.variants_in_uses.items() if variant not in tally.variants][:MOST_ALIKE]
    if cases and tally.in_triton:
        candidate.compile_check.run((case, candidate.reference.call(case, style)) for case in cases)


def check_required_uses(candidate: Candidate, so_far: Result) -> Result:
    result = Result()
    for name in (name for name in get_args(OptionalUse) if name in candidate.rule.require):
        tried, trial = _try(candidate, name)
        result.uses.append(tried.model_copy(update={"required": True}))
        if trial is not None:
            return result.then(Result(ending=Failed(_explained(candidate, trial)).ending))
        if tried.standing == "not_tried":
            why = f"the use {name} is required, and could not be tried: {tried.message}"
            return result.then(Result(ending=Undecided(Reason.UNUSABLE_CASE, why).ending))
    return result


def try_other_uses(candidate: Candidate) -> Result:
    """Last of all, since a call that a kernel never promised to take may leave its process in any state."""
    runner, result = candidate.runner, Result()
    for name in (name for name in get_args(OptionalUse) if name not in candidate.rule.require):
        runner.limit_s = min(runner.budget_s, runner.spent_s + BRIEF_S)
        tried = result_of(lambda name=name: Result(uses=[_try(candidate, name)[0]]))  # type: ignore[misc]
        why = tried.ending and tried.ending.reason
        result.uses.extend(tried.uses or [TriedUse(name=name, standing="not_tried", message=why)])
    return result


def _try(candidate: Candidate, name: OptionalUse) -> tuple[TriedUse, Trial | None]:
    """And the trial that differs, if one does."""
    candidate.progress(Progress(stage="trying optional uses"))
    standing = functools.partial(TriedUse, name=name)
    found, cases = standing(standing="does_not_apply"), _plan(candidate, candidate.tally.passed).optional.get(name, [])
    if cases and cases[0].point in candidate.plan.in_slabs and name not in candidate.rule.require:
        return standing(standing="not_tried", message="the reference has no small point"), None
    for case in cases:
        if not candidate.runner.alive:
            if candidate.runner.load_s >= QUICK_LOAD_S:
                return standing(standing="not_tried", message="an earlier use ended its process"), None
            restart(candidate)
        trial = _attempt(candidate, case)
        if trial.is_declined:
            return standing(standing="declines", message=str(trial.unrun)), None
        if trial.finding is not None:
            return standing(standing="differs", message=f"{trial.finding.message}, with {describe_case(case)}"), trial
        if trial.passed:
            found = standing(standing="holds")
        elif found.standing == "does_not_apply":
            is_refused = trial.skipped is not None and not isinstance(trial.skipped, OverLimit)
            found = standing(
                standing="does_not_apply" if is_refused else "not_tried", message=str(trial.skipped or trial.unrun)
            )
    return found, None


def typical_cases(candidate: Candidate, cases: list[Case], share: float = TYPICAL_SHARE) -> list[Case]:
    """A plain one, `share` of the way from the smallest to the largest, and some with other dtypes and choices."""
    spec, plan = candidate.reference.spec, candidate.plan
    seeds = {case.seed for case in plan.cases}  # the reference's work on these is cached
    planned = [case for case in cases if case.seed in seeds] or cases
    planned = [case for case in planned if case.point not in plan.in_slabs] or planned[:1]
    plain = [case for case in planned if case.values == PLAIN and (case.layout, case.upstream) == (CONTIGUOUS,) * 2]
    plain = plain or [Case(point=case.point, seed=case.seed) for case in planned]
    # Sizes of 1 and 2 hide what strides and neighbours do.
    roomy = [case for case in plain if min(spec.sizes(case.point).values(), default=3) > 2] or plain[-1:]
    if not roomy:
        return []
    base = sorted(roomy, key=lambda case: sizes.volume(spec, case.point))[int(share * (len(roomy) - 1))]
    choices = [axis.name for axis in spec.axes if not axis.is_size]
    by_choice = {repr([case.point[name] for name in choices]): case for case in (*plain, *roomy, base)}
    return [base, *[case for case in by_choice.values() if case != base][:MOST_ALIKE]]


def _plan(candidate: Candidate, cases: list[Case], share: float = TYPICAL_SHARE) -> UsePlan:
    if not (cases := typical_cases(candidate, cases, share)):
        return UsePlan()
    base, *alike = cases
    try:
        return candidate.reference.cached(requests.PlanUses(case=base, style=candidate.trials.style, alike=alike))
    except Skipped:
        return UsePlan()


class _FailsTheReference(Skipped):
    pass


def _attempt(candidate: Candidate, case: Case) -> Trial:
    """A use counts against a submission only if the reference, run as one in a new process, gets it right."""
    trial = candidate.trials.attempt(case, LARGE_BUDGET)
    if trial.finding is None:
        return trial
    reference, limit_s = candidate.reference, candidate.tools.settings.reference_timeout
    runner = Runner(candidate.tools.server, reference.source, limit_s, requests.LoadBaseline(compiled=False))
    with contextlib.closing(runner), contextlib.suppress(FaultError, Ended):
        runner.start()
        if Trials(reference, runner, candidate.rule, step=False).attempt(trial.case, LARGE_BUDGET).finding is None:
            return trial
    if not candidate.runner.alive or candidate.runner.load_s < QUICK_LOAD_S:  # it may have kept what failed it
        restart(candidate)
    return Trial(case, skipped=_FailsTheReference("the reference does not get it right either"))


def restart(candidate: Candidate) -> None:
    try:
        candidate.runner.start()
    except FaultError as error:
        raise Failed(candidate.trials.finding(error.fault, None)) from None


def _explained(candidate: Candidate, trial: Trial) -> Finding:
    candidate.progress(Progress(stage="shrinking the failure"))
    finding = Explainer(candidate.trials, trial, candidate.plan.cases).explain()
    case, reference, style = finding.case, candidate.reference, candidate.trials.style
    if case is None or case == case.alone().but(use=ORDINARY) or reference.spec.peer or style.step:
        return finding
    theirs, ours = candidate.options.reference_path or reference.source.name, candidate.source
    module, _, entry = (candidate.options.entry or "").partition(":")
    folders = [theirs] * (len(reference.source.files) > 1 and not theirs.endswith(".py"))
    path = f"{theirs}/{REFERENCE_FILE}" if folders else theirs
    if ours.name.endswith(".py"):
        loaded = f"runpy.run_path({ours.name!r})"
    else:
        named = [Path(file).stem for name in ENTRY_FILES for file in ours.files if Path(file).name == name]
        loaded = f"vars(importlib.import_module({module or [*named, Path(ours.name).name][0]!r}))"
        folders += [ours.name, str(Path(ours.name).parent)]
    submission = f"{loaded}[{entry or 'kernel'!r}]"
    asked = requests.WriteScript(
        case=case,
        style=style,
        reference=path,
        submission=submission,
        folders=folders,
        sees_a_gpu=candidate.tools.on_gpu or bool(candidate.stand_in),
    )
    with contextlib.suppress(Skipped, Ended):
        return finding.model_copy(update={"script": reference.ask(asked)})
    return finding
