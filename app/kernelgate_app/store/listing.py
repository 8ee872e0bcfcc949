"""Pages of submissions, newest first. A cursor names the last row seen, so new rows never shift a page."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field
from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session, undefer

from kernelgate.model.records import Status, SubmissionList
from kernelgate.model.report import Verdict
from kernelgate.model.text import printable
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import privacy, references, submissions, users
from kernelgate_app.store.models import ReferenceVersion, Submission, User

USUAL_ROWS, MOST_ROWS = 50, 1000


def _in_utc(time: datetime) -> datetime:
    if not 1970 <= time.year < 9999:
        raise ValueError("must lie between the years 1970 and 9998")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


Time = Annotated[datetime, AfterValidator(_in_utc)]


class Filters(BaseModel):
    reference: str | None = Field(None, description="`name` for all its versions, or `name@version`")
    user: str | None = None
    filename: str | None = Field(None, max_length=200, description="Any part of it, in either letter case")
    disqualified: bool | None = None
    is_evaluation: bool | None = Field(None, description="Whether it is a trainer's sample")
    status: Status | None = None
    verdict: Verdict | None = None
    hardware: str | None = None
    since: Time | None = Field(None, description="Created at or after this time; UTC unless it says otherwise")
    until: Time | None = Field(None, description="Created before this time")


def page(
    session: Session,
    viewer: User | None,
    filters: Filters,
    cursor: str | None = None,
    limit: int = USUAL_ROWS,
    *,
    reports: bool = False,
) -> SubmissionList:
    wanted = [privacy.visible_to(viewer), *_conditions(session, filters)]
    if cursor is not None:
        last = select(Submission.created_at).where(Submission.id == cursor)
        if not submissions.is_id(cursor) or (time := session.scalar(last)) is None:
            raise RefusedError(422, "the cursor is not one that this service gave")
        wanted += [Submission.created_at <= time, or_(Submission.created_at < time, Submission.id < cursor)]
    order = Submission.created_at.desc(), Submission.id.desc()
    ids = select(Submission.id).where(*wanted).order_by(*order).limit(limit + 1)
    query = select(Submission).where(Submission.id.in_(ids)).order_by(*order)
    rows = session.scalars(query.options(undefer(Submission.report)) if reports else query).all()
    return SubmissionList(
        submissions=submissions.records(rows[:limit], viewer, reports=reports),
        next_cursor=rows[limit - 1].id if len(rows) > limit else None,
    )


def _conditions(session: Session, filters: Filters) -> list[ColumnElement[bool]]:
    submissions.require_hardware_name(filters.hardware)
    plain = filters.model_dump(include={"status", "verdict", "hardware", "is_evaluation"}, exclude_none=True)
    wanted = [getattr(Submission, name) == value for name, value in plain.items()]
    if filters.reference is not None:
        named = references.resolve(session, filters.reference)
        versions = select(ReferenceVersion.id).where(ReferenceVersion.name == named.name)
        ids = [named.id] if "@" in filters.reference else session.scalars(versions).all()
        wanted.append(Submission.reference_id.in_(ids))
    if filters.user is not None:
        wanted.append(Submission.user_id == users.find(session, filters.user).id)
    if filters.filename is not None:
        part = str(printable(filters.filename)).lower()
        wanted.append(Submission.filename.icontains(part, autoescape=True))
    if filters.disqualified is not None:
        wanted.append(Submission.disqualification.is_not(None) == filters.disqualified)
    if filters.since is not None:
        wanted.append(Submission.created_at >= filters.since)
    if filters.until is not None:
        wanted.append(Submission.created_at < filters.until)
    return wanted
