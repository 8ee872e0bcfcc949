"""The queue, which lives in the rows: claiming under a lease, renewing it, and fenced writes."""

from dataclasses import dataclass

from sqlalchemy import or_, select, update
from sqlalchemy.orm import Session

from kernelgate.report import Progress
from kernelgate_app.store.database import clock
from kernelgate_app.store.models import ReferenceVersion, Submission, now

JobTable = type[ReferenceVersion] | type[Submission]
# Screenings come first: they do the work that the submissions after them need.
TABLES: tuple[JobTable, ...] = (ReferenceVersion, Submission)


@dataclass(frozen=True)
class Claim:
    table: JobTable
    id: int | str
    attempt: int


def claim(session: Session, hardware: str, lease_s: float) -> Claim | None:
    """The oldest job that this hardware may take."""
    for table in TABLES:
        suits = or_(table.hardware_wanted.is_(None), table.hardware_wanted == hardware)
        oldest = select(table.id).where(table.status == "queued", suits).order_by(table.created_at).limit(1)
        oldest = oldest.with_for_update(skip_locked=True).correlate(None)
        taken = session.execute(
            update(table)
            .where(table.id == oldest.scalar_subquery(), table.status == "queued")
            .values(status="running", attempt=table.attempt + 1, lease_ends=clock(session) + lease_s)
            .returning(table.id, table.attempt)
            .execution_options(synchronize_session=False)
        ).first()
        if taken is not None:
            return Claim(table, taken.id, taken.attempt)
    return None


def _write(session: Session, claim: Claim, **values: object) -> bool:
    """False when the job has since gone to another worker, or ended."""
    table = claim.table
    mine = update(table).where(table.id == claim.id, table.attempt == claim.attempt, table.status == "running")
    statement = mine.values(**values).returning(table.id)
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
