"""Keeping each user's best entries, and the entries that set a record, in step with the submissions."""

from sqlalchemy import ColumnElement, case, delete, func, or_, select, update
from sqlalchemy.orm import Session

from kernelgate_app.store.database import insert
from kernelgate_app.store.models import Best, Milestone, ReferenceVersion, Submission

_TIMED = Submission.speedup.is_not(None)
_SCORE = func.coalesce(Submission.speedup, case((Submission.interpreted.is_(True), 1.0), else_=0.0))


def eligible(reference_id: int, hardware: str | None) -> tuple[ColumnElement[bool], ...]:
    on_board = Submission.reference_id == reference_id, Submission.hardware == hardware
    return *on_board, Submission.verdict == "passed", Submission.disqualification.is_(None), ~Submission.private


def lock(session: Session, reference_id: int) -> None:
    """One writer at a time for a reference's leaderboards, until the commit."""
    row = update(ReferenceVersion).where(ReferenceVersion.id == reference_id)
    session.execute(row.values(losses=ReferenceVersion.losses).execution_options(synchronize_session=False))


def enter(session: Session, entry: Submission) -> None:
    """For a public submission that has just passed. Of equal entries, the earlier stays."""
    if entry.disqualification is not None:
        return
    lock(session, entry.reference_id)
    board = {"reference_id": entry.reference_id, "hardware": entry.hardware}
    score = float(bool(entry.interpreted)) if entry.speedup is None else entry.speedup
    key = board | {"user_id": entry.user_id, "timed": entry.speedup is not None}
    holder = {"submission_id": entry.id, "score": score}
    best = insert(session, Best).values(**key, **holder)
    session.execute(best.on_conflict_do_update(index_elements=list(key), set_=holder, where=Best.score < score))
    if entry.speedup is not None:
        to_beat = session.scalar(select(func.max(Milestone.speedup)).filter_by(**board))
        if to_beat is None or entry.speedup > to_beat:
            session.execute(insert(session, Milestone).values(**board, speedup=entry.speedup, submission_id=entry.id))


def rebuild(session: Session, reference_id: int, hardware: str, user_id: int | None = None) -> None:
    """Work one leaderboard out again from its submissions. `user_id` is the only user whose entries changed."""
    session.flush()
    lock(session, reference_id)
    board = {"reference_id": reference_id, "hardware": hardware}
    whose = {} if user_id is None else {"user_id": user_id}
    entries = select(Submission.reference_id, Submission.hardware).where(*eligible(reference_id, hardware))

    session.execute(delete(Best).filter_by(**board, **whose))
    place = func.row_number().over(
        partition_by=(Submission.user_id, _TIMED), order_by=(_SCORE.desc(), Submission.finished_at)
    )
    columns = Submission.user_id, _TIMED.label("timed"), Submission.id, _SCORE.label("score"), place.label("place")
    placed = entries.filter_by(**whose).add_columns(*columns).subquery()
    firsts = select(*list(placed.c)[:-1]).where(placed.c.place == 1)
    session.execute(insert(session, Best).from_select([*board, "user_id", "timed", "submission_id", "score"], firsts))

    session.execute(delete(Milestone).filter_by(**board))
    to_beat = func.max(Submission.speedup).over(order_by=(Submission.finished_at, Submission.id), rows=(None, -1))
    timed = entries.where(_TIMED).add_columns(Submission.speedup, Submission.id, to_beat.label("to_beat")).subquery()
    records = select(*list(timed.c)[:-1]).where(or_(timed.c.to_beat.is_(None), timed.c.speedup > timed.c.to_beat))
    session.execute(insert(session, Milestone).from_select([*board, "speedup", "submission_id"], records))
