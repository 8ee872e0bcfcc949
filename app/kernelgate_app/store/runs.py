"""Runs: a list of kernels for a suite, each tied to the submission that judges it."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, StringConstraints
from sqlalchemy import ColumnElement, insert, select, update
from sqlalchemy.orm import Session

from kernelgate.formats.source import Source
from kernelgate.judge.options import Options
from kernelgate.model.records import MOST_KERNELS, SubmissionRecord
from kernelgate.model.settings import validated
from kernelgate.suites.folders import shown
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import submissions, suites, users
from kernelgate_app.store.database import insert_if_new
from kernelgate_app.store.jobs import UNFINISHED
from kernelgate_app.store.models import Run, RunKernel, Submission, Suite, SuiteProblem, User, now

_IDS_AT_ONCE = 5000


class ListedKernel(BaseModel):
    problem: suites.Name
    filename: suites.Name
    digest: str | None = Field(pattern="^[0-9a-f]{64}$", description="Of its files; null if it is no source code")


class RunRequest(BaseModel):
    label: Annotated[str, StringConstraints(min_length=1, max_length=100), AfterValidator(shown)]
    hardware: str
    kernels: list[ListedKernel] = Field(min_length=1, max_length=MOST_KERNELS)
    entry: str | None = Field(None, description="`package.module:name`")
    benchmark: bool = True
    timeout: float | None = Field(None, description="Seconds of each kernel's own running time")
    private: bool = Field(False, description="Seen only by its owner and admins, and on no leaderboard")
    retry: bool = Field(False, description="Also judge again the kernels that were inconclusive")


def start(session: Session, user: User, suite: Suite, request: RunRequest) -> tuple[Run, bool]:
    """The run that this request describes, and whether it is new. Kernels with no submission await their files."""
    submissions.require_hardware_name(request.hardware)
    _options(request)
    problems = suites.problems_of(session, suite)
    places = {problem.name: problem.place for problem in problems}
    if unknown := [kernel.problem for kernel in request.kernels if kernel.problem not in places]:
        raise RefusedError(422, f"{suite.title} has no problem named {unknown[0]}")
    fingerprint = suites.fingerprint([user.id, suite.id, request.model_dump(exclude={"retry"})])
    row = request.model_dump(exclude={"retry", "kernels"}) | {"kernels": len(request.kernels), "user_id": user.id}
    is_new = insert_if_new(session, Run, id=submissions.new_id(), fingerprint=fingerprint, suite_id=suite.id, **row)
    run = session.scalars(select(Run).filter_by(fingerprint=fingerprint)).one()
    earlier = _earlier(session, run, request.retry)
    rows = [
        {"run_id": run.id, "number": number, "place": (place := places[kernel.problem]), "filename": kernel.filename}
        | {"digest": kernel.digest, "submission_id": earlier.get((problems[place].reference_id, kernel.digest or ""))}
        for number, kernel in enumerate(request.kernels)
    ]
    if is_new:
        session.connection().execute(insert(RunKernel), rows)
    else:
        tied = session.scalars(select(RunKernel.submission_id).filter_by(run_id=run.id).order_by(RunKernel.number))
        if changed := [row for row, old in zip(rows, tied, strict=True) if row["submission_id"] != old]:
            session.execute(update(RunKernel), changed)
        if changed or run.cancelled_at is not None:
            run.cancelled_at = None
            _forget(session, Run.id == run.id)
    return run, is_new


def _options(run: Run | RunRequest) -> Options:
    return validated(Options, entry=run.entry, benchmark=run.benchmark, timeout=run.timeout)


def _earlier(session: Session, run: Run, retry: bool) -> dict[tuple[int, str], str]:
    """The owner's submissions that stand for the run's kernels, by reference version and digest.

    The first verdict counts, so that sending the same file again can neither redraw a time nor undo a ruling.
    """
    alike = {name: getattr(run, name) for name in ("user_id", "hardware", "entry", "benchmark", "timeout", "private")}
    ours = select(SuiteProblem.reference_id).filter_by(suite_id=run.suite_id)
    rows = select(Submission.reference_id, Submission.digest, Submission.id, Submission.verdict)
    rows = rows.filter_by(**alike, equivalence=None, required_uses=None, rival_digest=None)
    rows = rows.where(Submission.reference_id.in_(ours), Submission.status != "cancelled")
    # The lock makes a ruling wait until it can see this run, whose score it must forget.
    rows = rows.order_by(Submission.created_at.desc()).with_for_update(read=True)
    found = session.execute(rows).all()
    unsure = [] if retry else [row for row in found if row.verdict == "inconclusive"][::-1]
    sure = [row for row in found if row.verdict not in ("inconclusive", "error")]
    return {(row.reference_id, row.digest): row.id for row in [*unsure, *sure]}


def find(session: Session, run_id: str, viewer: User | None) -> Run:
    """A private run exists only for its owner and for admins."""
    run = session.get(Run, run_id) if submissions.is_id(run_id) else None
    if run is None or (run.private and not may_cancel(viewer, run)):
        raise RefusedError(404, f"there is no run {run_id[:40]!r}")
    return run


def may_cancel(viewer: User | None, run: Run) -> bool:
    overseer = viewer is not None and users.has_role(viewer, "admin" if run.private else "maintainer")
    return overseer or (viewer is not None and viewer.id == run.user_id)


def supply(session: Session, user: User, run: Run, number: int, source: Source) -> tuple[SubmissionRecord, bool]:
    """The submission of one of the run's kernels, and whether it is new. It applies no limits."""
    if user.id != run.user_id:
        raise RefusedError(403, "only a run's owner sends its kernels")
    if run.cancelled_at is not None:
        raise RefusedError(409, "the run has been cancelled; score the folder again to resume it")
    if not 0 <= number < run.kernels:
        raise RefusedError(404, f"the run's kernels are numbered 0 to {run.kernels - 1}")
    mine = update(RunKernel).filter_by(run_id=run.id, number=number)
    session.execute(mine.values(place=RunKernel.place))  # a lock: the same file may be on its way twice
    kernel = session.get_one(RunKernel, (run.id, number))
    if source.digest != kernel.digest:
        raise RefusedError(409, f"{kernel.filename} has changed since the run began; score the folder again")
    if kernel.submission_id is not None:
        return submissions.record(submissions.find(session, kernel.submission_id, user), user), False
    reference = session.get_one(SuiteProblem, (run.suite_id, kernel.place)).reference
    named = Source(kernel.filename, source.files)
    row = submissions.add(session, user, reference, named, _options(run), run.hardware, private=run.private)
    kernel.submission_id = row.id
    return submissions.record(row, user), True


def cancel(session: Session, user: User, run: Run) -> None:
    """A kernel that another run also waits for goes on."""
    if not may_cancel(user, run):
        raise RefusedError(403, "cancelling is for the run's owner and for maintainers")
    is_unsent = RunKernel.submission_id.is_(None) & RunKernel.digest.is_not(None)
    kernels = select(RunKernel.submission_id).filter_by(run_id=run.id).outerjoin(Submission)
    if not (waiting := session.scalars(kernels.where(is_unsent | Submission.status.in_(UNFINISHED))).all()):
        return
    run.cancelled_at = now()
    _forget(session, Run.id == run.id)
    others = select(RunKernel.submission_id).join(Run).join(Submission, Submission.id == RunKernel.submission_id)
    others = others.where(Run.user_id == run.user_id, Run.cancelled_at.is_(None), Submission.status.in_(UNFINISHED))
    ids = [id for id in set(waiting) - set(session.scalars(others)) if id is not None]
    for first in range(0, len(ids), _IDS_AT_ONCE):
        submissions.withdraw(session, ids[first : first + _IDS_AT_ONCE])


def forget_scores(session: Session, submission: Submission) -> None:
    """Of the runs that count this submission, after a ruling on it."""
    session.flush()
    _forget(session, Run.id.in_(select(RunKernel.run_id).filter_by(submission_id=submission.id)))


def _forget(session: Session, which: ColumnElement[bool]) -> None:
    forgetting = update(Run).where(which).values(score=None, revision=Run.revision + 1)
    session.execute(forgetting.execution_options(synchronize_session=False))
