"""Runs' scores, and the leaderboard of one suite version on one hardware."""

from collections import defaultdict
from typing import Any

from sqlalchemy import Row, case, func, null, select, update
from sqlalchemy.orm import Session

from kernelgate.model.records import KernelResult, ProblemResult, RunRecord, Score, SuiteLeaderboard
from kernelgate.suites import scores
from kernelgate_app.store import suites
from kernelgate_app.store.leaderboards import USUAL_ENTRIES
from kernelgate_app.store.models import Run, RunKernel, Submission, Suite
from kernelgate_app.store.submissions import require_hardware_name, speedup_of

_KERNELS = select(
    *(RunKernel.number, RunKernel.place, RunKernel.filename, RunKernel.digest, RunKernel.submission_id),
    *(Submission.status, Submission.verdict, Submission.disqualification.is_not(None).label("is_disqualified")),
    *(Submission.speedup, Submission.speedup_low, Submission.speedup_high, Submission.own_kernel),
).outerjoin_from(RunKernel, Submission)
_FINDING = case((Submission.verdict == "failed", Submission.report[("findings", 0, "kind")].as_string()))


def record(session: Session, run: Run, *, problems: bool) -> RunRecord:
    """`run` must have been read before this call: its revision fences the score that is kept."""
    rows = _results(session, run, findings=problems) if problems or run.score is None else []
    score = scores.score_of(rows) if rows else Score.model_validate(run.score)
    unfinished = [kernel for row in rows for kernel in row.kernels if kernel.outcome == "pending"]
    if run.score is None and not unfinished:
        unchanged = update(Run).filter_by(id=run.id, revision=run.revision)
        session.execute(unchanged.values(score=score.model_dump()).execution_options(synchronize_session=False))
    return RunRecord(
        **{name: getattr(run, name) for name in ("id", "label", "hardware", "private", "created_at", "kernels")},
        suite=run.suite.title,
        adjusted=run.suite.adjusted,
        user=run.user.name,
        unfinished=len(unfinished),
        unsent=sum(kernel.submission_id is None for kernel in unfinished),
        cancelled=run.cancelled_at is not None or score.outcomes.get("cancelled", 0) > 0,
        score=score,
        problems=rows if problems else [],
    )


def _results(session: Session, run: Run, *, findings: bool) -> list[ProblemResult]:
    rows = _KERNELS.add_columns((_FINDING if findings else null()).label("finding")).where(RunKernel.run_id == run.id)
    kernels = defaultdict(list)
    for row in session.execute(rows.order_by(RunKernel.number)):
        kernels[row.place].append(_kernel(row, run))
    return [
        scores.problem_result(problem.name, kernels[problem.place], problem.reference.title)
        for problem in suites.problems_of(session, run.suite)
    ]


def _kernel(row: Row[*tuple[Any, ...]], run: Run) -> KernelResult:
    result = KernelResult(number=row.number, filename=row.filename, outcome="pending", submission_id=row.submission_id)
    if row.digest is None:
        result.outcome, result.finding = "failed", "bad_file"
    elif row.is_disqualified:
        result.outcome = "disqualified"
    elif row.status == "cancelled" or (run.cancelled_at is not None and row.status != "done"):
        result.outcome = "cancelled"
    elif row.status == "done":
        result.outcome, result.speedup, result.finding = row.verdict, speedup_of(row), row.finding
        result.own_kernel = row.own_kernel
    return result


def leaderboard(
    session: Session, suite: Suite, hardware: str | None, limit: int = USUAL_ENTRIES, every: bool = False
) -> SuiteLeaderboard:
    """Each user's best run and newest unfinished one, or `every` run. Only those that ran to their end are ranked."""
    require_hardware_name(hardware)
    public = Run.suite_id == suite.id, ~Run.private
    by_use = select(Run.hardware).where(*public).group_by(Run.hardware).order_by(func.count().desc(), Run.hardware)
    all_hardware = list(session.scalars(by_use))
    hardware = hardware or next(iter(all_hardware), None)
    rows = session.scalars(select(Run).where(*public, Run.hardware == hardware).order_by(Run.created_at)).all()
    runs = [record(session, run, problems=False) for run in rows]
    finished = sorted(
        (run for run in runs if not (run.unfinished or run.cancelled)),
        key=lambda run: scores.merit(run.score),
        reverse=True,
    )
    unfinished = [run for run in reversed(runs) if run.unfinished or run.cancelled]
    if not every:
        finished, unfinished = _first_of_each_user(finished), _first_of_each_user(unfinished)
    ranks: dict[tuple[float, ...], int] = {}
    for place, run in enumerate(finished, 1):
        run.rank = ranks.setdefault(scores.merit(run.score), place)
    entries = [*finished, *unfinished][:limit]
    return SuiteLeaderboard(
        name=suite.name, version=suite.version, hardware=hardware, all_hardware=all_hardware, entries=entries
    )


def _first_of_each_user(runs: list[RunRecord]) -> list[RunRecord]:
    first: dict[str, RunRecord] = {}
    for run in runs:
        first.setdefault(run.user, run)
    return list(first.values())


def counts(session: Session) -> dict[int, int]:
    """The public runs of each suite version, by its id."""
    rows = select(Run.suite_id, func.count()).where(~Run.private).group_by(Run.suite_id)
    return dict(session.execute(rows).all())
