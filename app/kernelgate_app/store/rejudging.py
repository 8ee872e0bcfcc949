"""Judging submissions again: against a new version, or because the service failed them."""

from datetime import timedelta

from sqlalchemy import exists, func, insert, select
from sqlalchemy.orm import Session, aliased

from kernelgate.model.records import Rejudging, Selection
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import references, standings, submissions, users
from kernelgate_app.store.models import Best, ReferenceVersion, Submission, User, now

MOST_REJUDGED = 10_000
_KEPT = (
    *("user_id", "digest", "filename", "entry", "benchmark", "compiled_baseline", "equivalence", "timeout", "hardware"),
    *("required_uses", "try_uses"),
)


def previous(session: Session, target: ReferenceVersion) -> ReferenceVersion | None:
    """The newest earlier version that screening did not find unusable."""
    earlier = select(ReferenceVersion).filter_by(name=target.name).where(ReferenceVersion.version < target.version)
    newest_first = session.scalars(earlier.order_by(ReferenceVersion.version.desc())).all()
    return next((each for each in newest_first if not each.screening or each.screening["usable"]), None)


def rejudge(
    session: Session, host: User, target: ReferenceVersion, from_version: int | None, which: Selection
) -> Rejudging:
    """Queue copies of another version's judged submissions. They stay their owners', and take the host's turns.

    Those that already have a copy are left out, so the call can be repeated.
    """
    users.require_role(host, "maintainer", "judging submissions again")
    references.require_in_force(target)
    origin = target if which == "errors" else previous(session, target) or target
    origin = references.resolve(session, target.name, from_version) if from_version else origin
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
    if which == "errors" or origin.id == target.id:
        wanted += [Submission.verdict == "error", Submission.report["at_fault"].as_string() == "service"]
    else:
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
    if not copies and origin.id == target.id and which != "errors":
        raise RefusedError(409, f"register a new version first: {target.title} takes only the service's errors again")
    if copies:
        session.execute(insert(Submission).execution_options(render_nulls=True), copies)
    return Rejudging(reference=target.title, queued=len(copies), remaining=remaining)
