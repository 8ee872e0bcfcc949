"""The queue, which lives in the rows: claiming under a lease, renewing it, and fenced writes."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, Executable, and_, bindparam, func, or_, select, union, update
from sqlalchemy.orm import Session

from kernelgate.model.records import QueueRecord
from kernelgate.model.report import Progress
from kernelgate_app.store.database import announce_change, clock, insert_on, is_sqlite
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
    connection, asking = session.connection(), {"mine": hardware}
    if screening := _take(session, ReferenceVersion, _OLDEST_SCREENING, asking, lease_s):
        return screening
    for sender, since in connection.execute(_SENDERS_IN_TURN, asking).all():
        if taken := _take(session, Submission, _OLDEST_OF_SENDER, asking | {"sender": sender, "since": since}, lease_s):
            connection.execute(_using_turn(is_sqlite(session)), asking | {"sender": sender})
            announce_change(session)
            return taken
    return None


def _take(session: Session, table: JobTable, oldest: Executable, asking: Document, lease_s: float) -> Claim | None:
    connection = session.connection()
    # SQLite locks no rows, so another worker may be quicker between the two statements.
    while (job := connection.scalar(oldest, asking)) is not None:
        if attempt := connection.scalar(_starting(table, clock(session)), {"job": job, "lease_s": lease_s}):
            return Claim(table, job, attempt)
    return None


# A claim lies between each upload and its verdict, so its statements are built once.
def _open_to_worker(table: JobTable) -> ColumnElement[bool]:
    suits = or_(table.hardware_wanted.is_(None), table.hardware_wanted == bindparam("mine"))
    return and_(table.status == "queued", suits)


def _oldest(table: JobTable, *among: ColumnElement[bool]) -> Executable:
    jobs = select(table.id).where(_open_to_worker(table), *among)
    return jobs.order_by(table.created_at).limit(1).with_for_update(skip_locked=True)


def _senders_in_turn() -> Executable:
    oldest = func.min(Submission.created_at).label("oldest")
    waiting = select(Submission.sender_id, oldest).where(_open_to_worker(Submission))
    senders = waiting.group_by(Submission.sender_id).subquery()
    last_turn = and_(Turn.hardware == bindparam("mine"), Turn.user_id == senders.c.sender_id)
    return select(senders).outerjoin(Turn, last_turn).order_by(Turn.number.nulls_first(), senders.c.oldest)


_OLDEST_SCREENING, _SENDERS_IN_TURN = _oldest(ReferenceVersion), _senders_in_turn()
_OLDEST_OF_SENDER = _oldest(
    Submission, Submission.sender_id == bindparam("sender"), Submission.created_at >= bindparam("since")
)
_WAITING_HARDWARE = union(*(select(table.hardware_wanted).where(table.status == "queued") for table in TABLES))
_STATES = select(Submission.id, Submission.status, Submission.progress).where(
    Submission.id.in_(bindparam("ids", expanding=True))
)


@functools.cache
def _starting(table: JobTable, time: ColumnElement[float]) -> Executable:
    job = update(table).where(table.id == bindparam("job"), table.status == "queued")
    started = job.values(status="running", attempt=table.attempt + 1, lease_ends=time + bindparam("lease_s"))
    return started.returning(table.attempt)


@functools.cache
def _using_turn(on_sqlite: bool) -> Executable:
    mine = bindparam("mine", type_=Turn.hardware.type)
    number = select(func.coalesce(func.max(Turn.number), 0) + 1).where(Turn.hardware == mine).scalar_subquery()
    turn = insert_on(on_sqlite, Turn).values(hardware=mine, user_id=bindparam("sender"), number=number)
    return turn.on_conflict_do_update(
        index_elements=[Turn.hardware, Turn.user_id], set_={"number": turn.excluded.number}
    )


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


def requeue(session: Session, claim: Claim, **more: object) -> bool:
    return _write(session, claim, status="queued", lease_ends=None, progress=None, **more)


def holds(session: Session, claim: Claim) -> bool:
    table = claim.table
    return session.scalar(select(table.id).filter_by(id=claim.id, attempt=claim.attempt, status="running")) is not None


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
    return set(session.connection().scalars(_WAITING_HARDWARE))


def states(session: Session, submission_ids: Iterable[str]) -> dict[str, State]:
    ids, found = list(submission_ids), {}
    for start in range(0, len(ids), _IDS_AT_ONCE):
        for id, status, progress in session.connection().execute(_STATES, {"ids": ids[start : start + _IDS_AT_ONCE]}):
            found[id] = State(status, progress)
    return found


def queues(session: Session, *among: ColumnElement[bool]) -> list[QueueRecord]:
    """The unfinished submissions, by the hardware that they name."""
    is_queued = Submission.status == "queued"
    rows = select(
        Submission.hardware_wanted.label("hardware"),
        func.count().filter(is_queued).label("queued"),
        func.count().filter(~is_queued).label("running"),
        func.min(Submission.created_at).filter(is_queued).label("oldest_queued_at"),
    )
    rows = rows.where(Submission.status.in_(UNFINISHED), *among).group_by(Submission.hardware_wanted)
    found = session.execute(rows.order_by(Submission.hardware_wanted.nulls_first()))
    return [QueueRecord.model_validate(row, from_attributes=True) for row in found]
