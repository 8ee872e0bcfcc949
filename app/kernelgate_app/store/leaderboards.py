"""The passed submissions of one reference version on one hardware. Times from elsewhere are never compared."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Row, Select, func, select
from sqlalchemy.orm import Session

from kernelgate.model.records import Leaderboard, LeaderboardEntry
from kernelgate_app.store import standings
from kernelgate_app.store.models import Best, Milestone, ReferenceVersion, Submission, User
from kernelgate_app.store.submissions import require_hardware_name, speedup_of

USUAL_ENTRIES, MOST_ENTRIES = 100, 10_000

_ENTRIES = select(
    *(Submission.id, User.name, Submission.filename, Submission.created_at, Submission.finished_at),
    *(Submission.speedup, Submission.speedup_low, Submission.speedup_high),
    *(Submission.bitwise, Submission.structural, Submission.interpreted),
).join_from(Submission, User, User.id == Submission.user_id)


def leaderboard(
    session: Session, reference: ReferenceVersion, hardware: str | None, limit: int = USUAL_ENTRIES, every: bool = False
) -> Leaderboard:
    """Each user's best, or `every` passed entry. With no hardware given, the one with most entries."""
    require_hardware_name(hardware)
    by_use = select(Best.hardware).where(Best.reference_id == reference.id).group_by(Best.hardware)
    all_hardware = list(session.scalars(by_use.order_by(func.count().desc(), Best.hardware)))
    hardware = hardware or next(iter(all_hardware), None)
    entries: list[LeaderboardEntry] = []
    if hardware in all_hardware:
        # One more than asked for shows whether the last is tied.
        for rows in (_every_entry if every else _best_entries)(reference.id, hardware, limit + 1):
            if len(entries) <= limit:
                entries += map(_entry, session.execute(rows))
    _rank(entries)
    return Leaderboard(
        name=reference.name,
        version=reference.version,
        hardware=hardware,
        all_hardware=all_hardware,
        entries=entries[:limit],
    )


def _best_entries(reference_id: int, hardware: str, limit: int) -> list[Select[Any]]:
    bests = select(Best.submission_id).filter_by(reference_id=reference_id, hardware=hardware)
    top = bests.order_by(Best.timed.desc(), Best.score.desc(), Best.user_id).limit(limit)
    order = Submission.speedup.desc().nulls_last(), Submission.interpreted.desc(), Submission.created_at
    return [_ENTRIES.where(Submission.id.in_(top)).order_by(*order)]


def _every_entry(reference_id: int, hardware: str, limit: int) -> list[Select[Any]]:
    """Timed and untimed apart, because the two databases put nulls at opposite ends of the index."""
    rows = _ENTRIES.where(*standings.eligible(reference_id, hardware)).limit(limit)
    return [
        rows.where(Submission.speedup.is_not(None)).order_by(Submission.speedup.desc(), Submission.created_at),
        rows.where(Submission.speedup.is_(None)).order_by(Submission.speedup, Submission.created_at),
    ]


def _rank(entries: list[LeaderboardEntry]) -> None:
    """An entry ties with the leader of its group if their intervals overlap. Overlaps do not chain."""
    leader = None
    for place, entry in enumerate(entries, 1):
        if entry.speedup is None:
            return
        if leader is not None and leader.speedup is not None and entry.speedup.high >= leader.speedup.low:
            entry.rank, entry.tied, leader.tied = leader.rank, True, True
        else:
            entry.rank, leader = place, entry


def record_history(session: Session, reference: ReferenceVersion, hardware: str | None) -> list[LeaderboardEntry]:
    """The entries that were the fastest when they finished, oldest first. They carry no rank."""
    require_hardware_name(hardware)
    rows = _ENTRIES.join(Milestone, Milestone.submission_id == Submission.id)
    rows = rows.where(Milestone.reference_id == reference.id, Milestone.hardware == hardware)
    return [_entry(row) for row in session.execute(rows.order_by(Milestone.speedup.desc()).limit(MOST_ENTRIES))][::-1]


def fastest(session: Session, references: Iterable[ReferenceVersion]) -> dict[int, dict[str, LeaderboardEntry]]:
    """The fastest entry on each hardware, by the id of the reference version. Empty where nothing was timed."""
    board = Milestone.reference_id, Milestone.hardware
    place = func.row_number().over(partition_by=board, order_by=Milestone.speedup.desc()).label("place")
    wanted = Milestone.reference_id.in_([reference.id for reference in references])
    placed = select(*board, Milestone.submission_id, place).where(wanted).subquery()
    rows = _ENTRIES.add_columns(placed.c.reference_id, placed.c.hardware)
    rows = rows.join(placed, placed.c.submission_id == Submission.id).where(placed.c.place == 1)
    found: dict[int, dict[str, LeaderboardEntry]] = defaultdict(dict)
    for row in session.execute(rows.order_by(placed.c.hardware)):
        found[row.reference_id][row.hardware] = _entry(row)
    return found


def _entry(row: Row[*tuple[Any, ...]]) -> LeaderboardEntry:
    return LeaderboardEntry(
        rank=None,
        submission_id=row.id,
        user=row.name,
        filename=row.filename,
        speedup=speedup_of(row),
        bitwise=bool(row.bitwise),
        structural=bool(row.structural),
        interpreted=bool(row.interpreted),
        created_at=row.created_at,
        finished_at=row.finished_at,
    )
