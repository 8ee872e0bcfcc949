"""The workers that are alive. Each renews its own row, and one that falls silent drops out."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from kernelgate.model.records import WorkerRecord
from kernelgate_app.store.database import clock, insert
from kernelgate_app.store.models import WorkerPresence

_FORGOTTEN_AFTER_S = 3600


def announce(session: Session, worker_id: str, worker: WorkerRecord, for_s: float) -> None:
    changing = {"job": worker.job, "trouble": worker.trouble, "alive_until": clock(session) + for_s}
    row = insert(session, WorkerPresence).values(worker.model_dump() | changing | {"id": worker_id})
    session.execute(row.on_conflict_do_update(index_elements=[WorkerPresence.id], set_=changing))


def leave(session: Session, worker_id: str) -> None:
    session.execute(delete(WorkerPresence).where(WorkerPresence.id == worker_id))


def forget_silent(session: Session) -> None:
    session.execute(delete(WorkerPresence).where(WorkerPresence.alive_until < clock(session) - _FORGOTTEN_AFTER_S))


def live(session: Session) -> list[WorkerRecord]:
    rows = select(WorkerPresence).where(WorkerPresence.alive_until > clock(session))
    found = session.scalars(rows.order_by(WorkerPresence.hardware, WorkerPresence.name))
    return [WorkerRecord.model_validate(row, from_attributes=True) for row in found]


def live_hardware(session: Session) -> list[str]:
    names = (
        select(WorkerPresence.hardware)
        .where(WorkerPresence.alive_until > clock(session))
        .filter_by(trouble=None)
        .distinct()
    )
    return sorted(session.scalars(names))
