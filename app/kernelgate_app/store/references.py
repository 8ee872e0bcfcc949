"""Named references. A version is never changed: new content makes the next one."""

import difflib
import hashlib
import re

from sqlalchemy import bindparam, func, select, tuple_, update
from sqlalchemy.orm import Session

from kernelgate.formats.source import MAX_NAME_CHARS, REFERENCE_FILE, Source
from kernelgate.model.records import ReferenceRecord
from kernelgate.model.report import Screening
from kernelgate_app.config import NAME_PATTERN, NAME_RULE
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import sources, users
from kernelgate_app.store.database import insert_if_new
from kernelgate_app.store.jobs import UNFINISHED
from kernelgate_app.store.models import ReferenceVersion, Submission, User, now

MOST_LISTED = 10_000
TITLE_PATTERN = rf"({NAME_PATTERN})(?:@([0-9]{{1,9}}))?"
_LISTED = ReferenceVersion.unlisted_as.is_(None)
_LATEST = select(ReferenceVersion).filter_by(name=bindparam("name")).order_by(ReferenceVersion.version.desc()).limit(1)


def register(session: Session, user: User, name: str, source: Source) -> tuple[ReferenceVersion, bool]:
    """The version that holds this content, and whether it is new."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise RefusedError(422, f"a reference's name is {NAME_RULE}")
    digest = sources.save(session, source)
    while True:
        latest = _latest(session, name)
        if latest is not None and latest.digest == digest:
            latest.withdrawn_at = None
            if latest.screening is not None and not (latest.screening["usable"] and "domain" in latest.screening):
                # The cause may have been the worker's, such as a package that it has since been given.
                # Screenings from before revision 0006 lack the domain.
                latest.status, latest.screening, latest.losses = "queued", None, 0
            return latest, False
        version = latest.version + 1 if latest else 1
        if insert_if_new(session, ReferenceVersion, name=name, version=version, digest=digest, user_id=user.id):
            return resolve(session, name, version), True


def unlisted(session: Session, user: User, source: Source) -> ReferenceVersion:
    """A reference that has no name to be found by, and no screening of its own. Its submissions are private."""
    digest, title = sources.save(session, source.as_reference()), source.name[-MAX_NAME_CHARS:] or REFERENCE_FILE
    name = "~" + hashlib.sha256(f"{user.id} {digest} {title}".encode()).hexdigest()[:63]  # no registered name has a ~
    row = {"digest": digest, "user_id": user.id, "unlisted_as": title, "status": "done"}
    insert_if_new(session, ReferenceVersion, name=name, version=1, **row)
    return session.scalars(select(ReferenceVersion).filter_by(name=name)).one()


def _latest(session: Session, name: str) -> ReferenceVersion | None:
    return session.scalar(_LATEST, {"name": name})


def resolve(session: Session, title: str, version: int | None = None) -> ReferenceVersion:
    """`title` is `name@version`, or `name` for its newest version that is neither unusable nor withdrawn."""
    found = latest_or_named(session, title, version)
    return found if version is not None or "@" in title else default_of(session, found)


def default_of(session: Session, latest: ReferenceVersion) -> ReferenceVersion:
    """The latest itself, if no version will do."""
    if latest.may_be_default:
        return latest
    versions = select(ReferenceVersion).filter_by(name=latest.name).order_by(ReferenceVersion.version.desc())
    return next((each for each in session.scalars(versions).all() if each.may_be_default), latest)


def require_in_force(reference: ReferenceVersion) -> None:
    if reference.withdrawn_at is not None:
        raise RefusedError(409, f"{reference.title} has been withdrawn, and takes no submissions")


def withdraw(session: Session, host: User, reference: ReferenceVersion, *, undo: bool = False) -> None:
    """Its submissions and leaderboards stay."""
    users.require_role(host, "maintainer", "withdrawing a reference")
    reference.withdrawn_at = None if undo else reference.withdrawn_at or now()
    pass_on_jobs(session, reference)


def pass_on_jobs(session: Session, reference: ReferenceVersion) -> None:
    """Unfinished submissions that named no version go to the one that their name now stands for."""
    if (default := default_of(session, reference)) is not reference:
        waiting = update(Submission).filter_by(reference_id=reference.id, by_name=True)
        moved = waiting.where(Submission.status.in_(UNFINISHED)).values(reference_id=default.id, status="queued")
        session.execute(moved.values(lease_ends=None, progress=None).execution_options(synchronize_session=False))


def latest_or_named(session: Session, title: str, version: int | None = None) -> ReferenceVersion:
    if not (parts := re.fullmatch(TITLE_PATTERN, title)):
        raise RefusedError(404, f"{title[:80]!r} is not a reference's name or name@version")
    name, version = parts[1], int(parts[2]) if parts[2] else version
    if (latest := _latest(session, name)) is None:
        names = session.scalars(select(ReferenceVersion.name).where(_LISTED).distinct().limit(MOST_LISTED)).all()
        close = [each for each in names if each.lower() == name.lower()] or difflib.get_close_matches(name, names, 1)
        hint = f"did you mean {close[0]}?" if close else "`kernelgate register` adds one"
        raise RefusedError(404, f"no reference is named {name}; {hint}")
    if version in (None, latest.version):
        return latest
    found = session.scalar(select(ReferenceVersion).filter_by(name=name, version=version))
    if found is None:
        raise RefusedError(404, f"{name} has no version {version}; its latest is {latest.version}")
    return found


def latest_versions(session: Session) -> list[ReferenceVersion]:
    newest = select(ReferenceVersion.name, func.max(ReferenceVersion.version)).group_by(ReferenceVersion.name)
    rows = select(ReferenceVersion).where(tuple_(ReferenceVersion.name, ReferenceVersion.version).in_(newest))
    return list(session.scalars(rows.where(_LISTED).order_by(ReferenceVersion.name).limit(MOST_LISTED)))


def defaults(session: Session) -> list[ReferenceVersion]:
    """What each name stands for, without the names that are withdrawn."""
    return [row for latest in latest_versions(session) if (row := default_of(session, latest)).withdrawn_at is None]


def record(
    reference: ReferenceVersion, *, anonymous: bool = False, default: ReferenceVersion | None = None
) -> ReferenceRecord:
    made = ReferenceRecord.model_validate(reference, from_attributes=True)
    made.withdrawn = reference.withdrawn_at is not None
    made.default_version = None if default is None or default is reference else default.version
    if anonymous and made.screening is not None:  # its text can quote the source
        made.screening = Screening(usable=made.screening.usable)
    return made
