"""What the host of a competition does: judging submissions again, and disqualifying entries."""

from datetime import timedelta

from sqlalchemy import exists, func, insert, select
from sqlalchemy.orm import Session, aliased

from kernelgate.model.records import Disqualification, Rejudging, Selection
from kernelgate.model.report import printable
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import references, runs, standings, submissions, users
from kernelgate_app.store.models import Best, ReferenceVersion, Submission, User, now

MOST_REJUDGED = 10_000
MAX_REASON_CHARS = 2000
_KEPT = (
    *("user_id", "digest", "filename", "entry", "benchmark", "compiled_baseline", "equivalence", "timeout", "hardware"),
    *("required_uses", "try_uses"),
)


def rejudge(
    session: Session, host: User, target: ReferenceVersion, from_version: int | None, which: Selection
) -> Rejudging:
    """Queue copies of another version's judged submissions. They stay their owners', and take the host's turns.

    Those that already have a copy are left out, so the call can be repeated.
    """
    users.require_role(host, "maintainer", "judging submissions again")
    from_version = from_version or target.version - 1
    if from_version in (0, target.version):
        raise RefusedError(409, f"register a new version first: {target.title} cannot take its own submissions again")
    origin = references.resolve(session, target.name, from_version)
    standings.lock(session, origin.id)  # two calls at once would both copy
    copy = aliased(Submission)
    has_copy = exists().where(
        copy.rejudge_of == Submission.id, copy.reference_id == target.id, copy.status != "cancelled"
    )
    wanted = [
        Submission.reference_id == origin.id,
        Submission.disqualification.is_(None),
        ~Submission.private,
        ~has_copy,
    ]
    wanted.append(Submission.status == "done" if which == "all" else Submission.verdict == "passed")
    if which == "best":
        wanted.append(Submission.id.in_(select(Best.submission_id).where(Best.reference_id == origin.id)))
    rows = select(Submission.id.label("rejudge_of"), *(getattr(Submission, name) for name in _KEPT)).where(*wanted)
    shared, started = {"reference_id": target.id, "sender_id": host.id}, now()
    copies = [
        {**row, **shared, "id": submissions.new_id(), "hardware_wanted": row["hardware"]}
        | {"created_at": started + timedelta(microseconds=place)}
        for place, row in enumerate(
            session.execute(rows.order_by(Submission.created_at).limit(MOST_REJUDGED)).mappings()
        )
    ]
    remaining = session.scalars(select(func.count()).where(*wanted)).one() - len(copies)
    if copies:
        session.execute(insert(Submission).execution_options(render_nulls=True), copies)
    return Rejudging(reference=target.title, queued=len(copies), remaining=remaining)


def disqualify(session: Session, host: User, submission: Submission, reason: str) -> None:
    """Its source and report stay as they are."""
    users.require_role(host, "maintainer", "disqualifying an entry")
    if not 0 < len(reason.strip()) <= MAX_REASON_CHARS:
        raise RefusedError(422, f"a disqualification needs a reason of at most {MAX_REASON_CHARS} characters")
    if submission.verdict != "passed" or submission.private:
        raise RefusedError(409, f"{submission.id} is private or has not passed, so it is on no leaderboard")
    ruling = Disqualification(reason=str(printable(reason.strip())), by=host.name, at=now())
    _rule(session, submission, ruling)


def reinstate(session: Session, host: User, submission: Submission) -> None:
    users.require_role(host, "maintainer", "reinstating an entry")
    if submission.disqualification is not None:
        _rule(session, submission, None)


def _rule(session: Session, submission: Submission, ruling: Disqualification | None) -> None:
    submission.disqualification = ruling.model_dump(mode="json") if ruling else None
    if submission.hardware is not None:
        standings.rebuild(session, submission.reference_id, submission.hardware, submission.user_id)
    runs.forget_scores(session, submission)
