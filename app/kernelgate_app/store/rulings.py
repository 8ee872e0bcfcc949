"""Disqualifications. One holds for its files under every version of the reference, and all of them stay on record."""

from sqlalchemy import ColumnElement, ScalarSelect, exists, select
from sqlalchemy.orm import Session

from kernelgate.model.records import Disqualification, RulingRecord
from kernelgate.model.text import printable
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import runs, standings, users
from kernelgate_app.store.models import Document, ReferenceVersion, Ruling, SourceTree, Submission, User, now

MAX_REASON_CHARS = 2000


def disqualify(session: Session, host: User, submission: Submission, reason: str) -> None:
    """Its source and report stay as they are."""
    users.require_role(host, "maintainer", "disqualifying an entry")
    if not 0 < len(reason.strip()) <= MAX_REASON_CHARS:
        raise RefusedError(422, f"a disqualification needs a reason of at most {MAX_REASON_CHARS} characters")
    if submission.verdict != "passed" or submission.private:
        raise RefusedError(409, f"{submission.id} is private or has not passed, so it is on no leaderboard")
    _rule(session, host, submission, str(printable(reason.strip())))


def reinstate(session: Session, host: User, submission: Submission) -> None:
    users.require_role(host, "maintainer", "reinstating an entry")
    if submission.disqualification is not None:
        _rule(session, host, submission, None)


def history(session: Session, submission: Submission) -> list[RulingRecord]:
    """Oldest first."""
    own = [each for each in _on_its_files(session, submission) if each.owner_id == submission.user_id]
    return [RulingRecord.model_validate(each, from_attributes=True) for each in own]


def apply(session: Session, entry: Submission) -> None:
    """For an entry that has just passed. A ruling on another user counts unless this one had the files before it."""
    standings.lock(session, entry.reference_id)  # a ruling that is being made must see this entry, or be seen here
    latest = {each.owner_id: each for each in _on_its_files(session, entry)}
    ruling = latest.get(entry.user_id)
    for other in (each for each in latest.values() if each.reason is not None and entry.user_id not in latest):
        if not session.scalar(select(exists().where(*_same_files(entry), Submission.created_at < other.at))):
            ruling = other
    if ruling is not None:
        entry.disqualification = _document(ruling)


def _contents(submission: Submission) -> ScalarSelect[str | None]:
    return select(SourceTree.contents).filter_by(digest=submission.digest).correlate(None).scalar_subquery()


def _on_its_files(session: Session, submission: Submission) -> list[Ruling]:
    rows = select(Ruling).filter_by(contents=_contents(submission), reference_name=submission.reference.name)
    return list(session.scalars(rows.order_by(Ruling.id)))


def _same_files(submission: Submission) -> list[ColumnElement[bool]]:
    versions = select(ReferenceVersion.id).filter_by(name=submission.reference.name)
    alike = select(SourceTree.digest).filter_by(contents=_contents(submission))
    theirs = Submission.digest.in_(alike), Submission.user_id == submission.user_id
    return [*theirs, Submission.reference_id.in_(versions)]


def _document(ruling: Ruling) -> Document | None:
    return (
        None
        if ruling.reason is None
        else Disqualification.model_validate(ruling, from_attributes=True).model_dump(mode="json")
    )


def _rule(session: Session, host: User, submission: Submission, reason: str | None) -> None:
    name = submission.reference.name
    for version in session.scalars(
        select(ReferenceVersion.id).filter_by(name=name).order_by(ReferenceVersion.id)
    ).all():
        standings.lock(session, version)
    ruling = Ruling(
        reference_name=name,
        contents=session.scalar(select(_contents(submission))),
        owner_id=submission.user_id,
        reason=reason,
        by=host.name,
        at=now(),
    )
    session.add(ruling)
    entries = select(Submission).where(*_same_files(submission), Submission.verdict == "passed", ~Submission.private)
    boards = set()
    for entry in session.scalars(entries).all():
        entry.disqualification = _document(ruling)
        runs.forget_scores(session, entry)
        boards.add((entry.reference_id, entry.hardware))
    for reference_id, hardware in boards:
        if hardware is not None:
            standings.rebuild(session, reference_id, hardware, submission.user_id)
