"""The queue, which lives in the rows: claiming under a lease, renewing it, and fenced writes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, cast

from sqlalchemy import ColumnElement, and_, func, or_, select, update
from sqlalchemy.orm import Session

from kernelgate.records import QueueRecord
from kernelgate.report import Progress
from kernelgate_app.store.database import announce_change, clock, insert
from kernelgate_app.store.models import Document, ReferenceVersion, Submission, Turn, now

JobTable = type[ReferenceVersion] | type[Submission]
# Screenings come first: they do the work that the submissions after them need.
TABLES: tuple[JobTable, ...] = (ReferenceVersion, Submission)
_IDS_AT_ONCE = 5000
UNFINISHED = ("queued", "running")


@dataclass(frozen=True)
class Claim:
    table: JobTable
    id: int | str
    attempt: int

    @property
    def for_log(self) -> dict[str, object]:
        return {"submission": self.id if self.table is Submission else None, "attempt": self.attempt}


class State(NamedTuple):
    status: str
    progress: Document | None


def claim(session: Session, hardware: str, lease_s: float) -> Claim | None:
    """Senders take turns, and each one's jobs run oldest first. So a batch delays another's job by one of its own."""
    if screening := _take_oldest(session, ReferenceVersion, lease_s, *_open_to(ReferenceVersion, hardware)):
        return screening
    takeable = _open_to(Submission, hardware)
    oldest = func.min(Submission.created_at).label("oldest")
    waiting = select(Submission.sender_id, oldest).where(*takeable).group_by(Submission.sender_id).subquery()
    senders = select(waiting).outerjoin(Turn, and_(Turn.hardware == hardware, Turn.user_id == waiting.c.sender_id))
    for sender, since in session.execute(senders.order_by(Turn.number.nulls_first(), waiting.c.oldest)).all():
        theirs = Submission.sender_id == sender, Submission.created_at >= since
        if taken := _take_oldest(session, Submission, lease_s, *takeable, *theirs):
            _use_turn(session, hardware, sender)
            announce_change(session)
            return taken
    return None


def _open_to(table: JobTable, hardware: str) -> tuple[ColumnElement[bool], ...]:
    return table.status == "queued", or_(table.hardware_wanted.is_(None), table.hardware_wanted == hardware)


def _take_oldest(session: Session, table: JobTable, lease_s: float, *among: ColumnElement[bool]) -> Claim | None:
    oldest = select(table.id).where(*among).order_by(table.created_at).limit(1).with_for_update(skip_locked=True)
    # SQLite locks no rows, so another worker may be quicker between the two statements.
    while (job_id := session.scalar(oldest)) is not None:
        attempt = session.scalar(
            update(table)
            .where(table.id == job_id, table.status == "queued")
            .values(status="running", attempt=table.attempt + 1, lease_ends=clock(session) + lease_s)
            .returning(table.attempt)
            .execution_options(synchronize_session=False)
        )
        if attempt is not None:
            return Claim(table, cast(int | str, job_id), attempt)
    return None


def _use_turn(session: Session, hardware: str, sender: int) -> None:
    last = select(func.coalesce(func.max(Turn.number), 0) + 1).where(Turn.hardware == hardware).scalar_subquery()
    turn = insert(session, Turn).values(hardware=hardware, user_id=sender, number=last)
    key = [Turn.hardware, Turn.user_id]
    session.execute(turn.on_conflict_do_update(index_elements=key, set_={"number": turn.excluded.number}))


def _write(session: Session, claim: Claim, **values: object) -> bool:
    """False when the job has since gone to another worker, or ended."""
    table = claim.table
    mine = update(table).where(table.id == claim.id, table.attempt == claim.attempt, table.status == "running")
    statement = mine.values(**values).returning(table.id)
    announce_change(session)
    return session.execute(statement.execution_options(synchronize_session=False)).first() is not None


def renew(session: Session, claim: Claim, lease_s: float, progress: Progress | None) -> bool:
    return _write(session, claim, lease_ends=clock(session) + lease_s, progress=progress and progress.model_dump())


def finish(session: Session, claim: Claim, **result: object) -> bool:
    return _write(session, claim, status="done", lease_ends=None, progress=None, finished_at=now(), **result)


def requeue(session: Session, claim: Claim) -> bool:
    return _write(session, claim, status="queued", lease_ends=None, progress=None)


def count_losses(session: Session) -> list[tuple[Claim, int]]:
    """The jobs whose lease has run out, with how often that has now happened. Their rows stay locked."""
    lost = []
    for table in TABLES:
        expired = table.status == "running", table.lease_ends < clock(session)
        if session.scalar(select(table.id).where(*expired).limit(1)) is None:
            continue  # a write would take SQLite's one lock for nothing
        counted = update(table).where(*expired).values(losses=table.losses + 1)
        rows = session.execute(
            counted.returning(table.id, table.attempt, table.losses).execution_options(synchronize_session=False)
        )
        lost += [(Claim(table, row.id, row.attempt), row.losses) for row in rows]
    return lost


def waiting_hardware(session: Session) -> set[str | None]:
    """None stands for jobs that any worker may take."""
    queries = [select(table.hardware_wanted).where(table.status == "queued").distinct() for table in TABLES]
    return {hardware for query in queries for hardware in session.scalars(query)}


def states(session: Session, submission_ids: Iterable[str]) -> dict[str, State]:
    ids, found = list(submission_ids), {}
    for start in range(0, len(ids), _IDS_AT_ONCE):
        rows = select(Submission.id, Submission.status, Submission.progress)
        for id, status, progress in session.execute(rows.where(Submission.id.in_(ids[start : start + _IDS_AT_ONCE]))):
            found[id] = State(status, progress)
    return found


def queues(session: Session) -> list[QueueRecord]:
    """The unfinished submissions, by the hardware that they name."""
    is_queued = Submission.status == "queued"
    rows = select(
        Submission.hardware_wanted.label("hardware"),
        func.count().filter(is_queued).label("queued"),
        func.count().filter(~is_queued).label("running"),
        func.min(Submission.created_at).filter(is_queued).label("oldest_queued_at"),
    )
    rows = rows.where(Submission.status.in_(UNFINISHED)).group_by(Submission.hardware_wanted)
    found = session.execute(rows.order_by(Submission.hardware_wanted.nulls_first()))
    return [QueueRecord.model_validate(row, from_attributes=True) for row in found]
