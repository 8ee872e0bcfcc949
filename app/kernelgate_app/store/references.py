"""Named references. A version is never changed: new content makes the next one."""

import difflib
import hashlib
import re

from sqlalchemy import bindparam, func, select, tuple_
from sqlalchemy.orm import Session

from kernelgate.formats.source import MAX_NAME_CHARS, REFERENCE_FILE, Source
from kernelgate.model.records import ReferenceRecord
from kernelgate.model.report import Screening
from kernelgate_app.config import NAME_PATTERN, NAME_RULE
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import sources
from kernelgate_app.store.database import insert_if_new
from kernelgate_app.store.models import ReferenceVersion, User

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
            if latest.screening is not None and not latest.screening["usable"]:
                # The cause may have been the worker's, such as a package that it has since been given.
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
    """`title` is `name` or `name@version`."""
    if not (parts := re.fullmatch(TITLE_PATTERN, title)):
        raise RefusedError(404, f"{title[:80]!r} is not a reference's name or name@version")
    name, version = parts[1], int(parts[2]) if parts[2] else version
    if (latest := _latest(session, name)) is None:
        names = session.scalars(select(ReferenceVersion.name).where(_LISTED).distinct().limit(MOST_LISTED)).all()
        close = difflib.get_close_matches(name, names, 1)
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


def record(reference: ReferenceVersion, *, anonymous: bool = False) -> ReferenceRecord:
    made = ReferenceRecord.model_validate(reference, from_attributes=True)
    if anonymous and made.screening is not None:  # its text can quote the source
        made.screening = Screening(usable=made.screening.usable)
    return made
