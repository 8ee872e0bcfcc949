"""The life of a run: choosing its checks, queueing them, and gathering their reports."""

import logging
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from kernelgate.judge.options import Options
from kernelgate.model.errors import BadFileError
from kernelgate.model.report import Report
from kernelgate_app.broker import Waker
from kernelgate_app.errors import RefusedError
from kernelgate_app.gate import loading, selection
from kernelgate_app.gate.forge import ForgeError
from kernelgate_app.gate.loading import Job
from kernelgate_app.gate.results import Result, Summary
from kernelgate_app.github import posts
from kernelgate_app.github.leases import Lease
from kernelgate_app.github.remote import Repository
from kernelgate_app.github.settings import GitHubSettings
from kernelgate_app.github.tables import Pull, Run
from kernelgate_app.store import references, submissions, users
from kernelgate_app.store.jobs import UNFINISHED
from kernelgate_app.store.models import Submission, now

MAX_RUN_BYTES = 256 * 2**20

log = logging.getLogger(__name__)


def latest(session: Session, pull_id: int) -> Run | None:
    return session.scalar(select(Run).filter_by(pull_id=pull_id).order_by(Run.id.desc()).limit(1))


def cancel(session: Session, settings: GitHubSettings, run: Run) -> None:
    """One that has ended keeps its result."""
    if run.state == "new":
        run.state = "cancelled"
    elif run.state == "running":
        submissions.withdraw(session, list(run.pending or {}))
        run.state, run.pending = "cancelled", None
        posts.show(session, settings, run, Summary.model_validate(run.outcome))


def advance(lease: Lease, repository: Repository, settings: GitHubSettings, waker: Waker) -> bool:
    """Whether the last run is still waiting for workers."""
    with lease.database() as session:
        run = latest(session, lease.pull.id)
    if run is not None and run.state == "new":
        return _start(lease, repository, settings, waker, run)
    return run is not None and run.state == "running" and _gather(lease, settings, run)


def _start(lease: Lease, repository: Repository, settings: GitHubSettings, waker: Waker, run: Run) -> bool:
    try:
        outcome, jobs = _plan(repository, run)
    except (ForgeError, BadFileError) as error:
        if isinstance(error, ForgeError) and error.is_passing:
            raise
        outcome, jobs = Summary(selection=selection.Selection(), head=run.head_sha, fault=str(error)), {}
    with lease.transaction() as session:
        run = session.get_one(Run, run.id)
        for index, job in jobs.items():
            _submit(session, lease.pull, outcome.results[index], job)
        queued = {result.submission_id: at for at, result in enumerate(outcome.results) if result.submission_id}
        for index in queued.values():
            outcome.results[index].link = posts.report_url(settings, run, index)
        run.pending = queued or None
        run.state = "running" if queued else "waiting" if outcome.selection.tasks and not run.may_run else "done"
        posts.show(session, settings, run, outcome)
    for job in jobs.values():
        waker.wake(job.check.hardware)
    log.info("%s#%s at %s is %s", lease.pull.repository, lease.pull.number, run.head_sha[:12], run.state)
    return run.state == "running"


def _plan(repository: Repository, run: Run) -> tuple[Summary, dict[int, Job]]:
    change = repository.change(run.base_branch, run.head_sha)
    outcome, jobs, size = Summary.of(change, selection.select(change), run.head_sha), {}, 0
    for index, task in enumerate(outcome.selection.tasks):
        result, job = loading.prepare(task, change) if run.may_run else (Result(task=task), None)
        outcome.results.append(result)
        if job is not None:
            jobs[index] = job
            if (size := size + job.size) > MAX_RUN_BYTES:
                raise BadFileError(f"the affected checks hold over {MAX_RUN_BYTES // 2**20} MiB of files together")
    return outcome, jobs


def _submit(session: Session, pull: Pull, result: Result, job: Job) -> None:
    # No token can be made for such a name. With a user each, repositories get fair turns.
    user = users.ensure(session, f"github:{pull.repository_id}", "submitter")
    try:
        if isinstance(job.reference, str):
            references.require_in_force(reference := references.resolve(session, job.reference))
        else:
            reference = references.unlisted(session, user, job.reference)
    except RefusedError:  # its words may suggest another name, which is not for a repository's readers
        reason = f"no reference {job.check.reference} is registered on the server"
        result.report = loading.not_judged(job.check, reason, "reference")
        return
    options, hardware = Options(**job.options), job.check.hardware
    result.submission_id = submissions.add(session, user, reference, job.submission, options, hardware, private=True).id


def _gather(lease: Lease, settings: GitHubSettings, run: Run) -> bool:
    pending = dict(run.pending or {})
    is_late = now() > run.created_at + timedelta(minutes=settings.deadline_minutes)
    ended = select(Submission.id, Submission.report).where(
        Submission.id.in_(pending), ~Submission.status.in_(UNFINISHED)
    )
    with lease.database() as session:
        if not is_late and session.execute(ended.limit(1)).first() is None:
            return True
    with lease.transaction() as session:
        if is_late:
            submissions.withdraw(session, list(pending))
        run = session.get_one(Run, run.id)
        outcome = Summary.model_validate(run.outcome)
        for submission_id, report in session.execute(ended).all():
            result = outcome.results[pending.pop(submission_id)]
            if report is not None:
                result.report = Report.model_validate(report)
            else:
                result.report = loading.not_judged(result.task.check, _why_unjudged(result, settings, is_late))
        run.pending, run.state = pending or None, "running" if pending else "done"
        posts.show(session, settings, run, outcome, is_progress=bool(pending))
    return bool(pending)


def _why_unjudged(result: Result, settings: GitHubSettings, is_late: bool) -> str:
    if not is_late:
        return "it was cancelled on the server"
    hardware = f" on {result.task.check.hardware}" if result.task.check.hardware else ""
    return f"no worker{hardware} finished it within {settings.deadline_minutes:g} minutes"
