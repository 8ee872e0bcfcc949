"""The passed submissions of one reference version on one hardware. Times from elsewhere are never compared."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from kernelgate.records import Leaderboard, LeaderboardEntry
from kernelgate.report import Speedup
from kernelgate_app.store.models import ReferenceVersion, Submission
from kernelgate_app.store.submissions import require_hardware_name

USUAL_ENTRIES, MOST_ENTRIES = 100, 10_000


def leaderboard(
    session: Session, reference: ReferenceVersion, hardware: str | None, limit: int = USUAL_ENTRIES
) -> Leaderboard:
    """With no hardware given, the one with most entries."""
    require_hardware_name(hardware)
    passed = Submission.reference_id == reference.id, Submission.verdict == "passed"
    by_use = select(Submission.hardware).where(*passed).group_by(Submission.hardware)
    all_hardware = [name for name in session.scalars(by_use.order_by(func.count().desc(), Submission.hardware)) if name]
    hardware = hardware or next(iter(all_hardware), None)
    rows = select(Submission).where(*passed, Submission.hardware == hardware)
    rows = rows.order_by(Submission.speedup.desc().nulls_last(), Submission.created_at).limit(limit)
    return Leaderboard(
        name=reference.name,
        version=reference.version,
        hardware=hardware,
        all_hardware=all_hardware,
        entries=[_entry(place, row) for place, row in enumerate(session.scalars(rows), 1)],
    )


def _entry(place: int, row: Submission) -> LeaderboardEntry:
    times = {"value": row.speedup, "low": row.speedup_low, "high": row.speedup_high}
    return LeaderboardEntry(
        rank=None if row.speedup is None else place,
        submission_id=row.id,
        user=row.user.name,
        filename=row.filename,
        speedup=None if row.speedup is None else Speedup.model_validate(times),
        bitwise=bool(row.bitwise),
        created_at=row.created_at,
    )
