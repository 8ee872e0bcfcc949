"""Submissions: adding one, and reading it back."""

import re
import secrets

from sqlalchemy import select
from sqlalchemy.orm import Session

from kernelgate.formats.source import Source
from kernelgate.records import SubmissionRecord
from kernelgate.settings import Options
from kernelgate_app.config import NAME_PATTERN, NAME_RULE
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import sources, users
from kernelgate_app.store.models import ReferenceVersion, Submission, User


def require_hardware_name(hardware: str | None) -> None:
    if hardware is not None and not re.fullmatch(NAME_PATTERN, hardware):
        raise RefusedError(422, f"a hardware's name is {NAME_RULE}")


def add(
    session: Session, user: User, reference: ReferenceVersion, source: Source, options: Options, hardware: str | None
) -> Submission:
    require_hardware_name(hardware)
    submission = Submission(
        id=secrets.token_hex(8),
        reference_id=reference.id,
        user_id=user.id,
        digest=sources.save(session, source),
        filename=source.name,
        entry=options.entry,
        benchmark=options.benchmark,
        hardware_wanted=hardware,
    )
    session.add(submission)
    session.flush()
    return submission


def find(session: Session, submission_id: str) -> Submission:
    found = session.get(Submission, submission_id) if re.fullmatch("[0-9a-f]{1,32}", submission_id) else None
    if found is None:
        raise RefusedError(404, f"there is no submission {submission_id[:40]!r}")
    return found


def recent(session: Session, limit: int) -> list[Submission]:
    return list(session.scalars(select(Submission).order_by(Submission.created_at.desc()).limit(limit)))


def record(submission: Submission, viewer: User) -> SubmissionRecord:
    report = submission.report if submission.status == "done" else None
    if report is not None and viewer.id != submission.user_id and not users.has_role(viewer, "maintainer"):
        report = report | {"log": ""}  # tracebacks quote source, which is its owner's
    return SubmissionRecord.model_validate(
        {
            "id": submission.id,
            "status": submission.status,
            "reference": submission.reference.title,
            "user": submission.user.name,
            "filename": submission.filename,
            "hardware": submission.hardware or submission.hardware_wanted,
            "created_at": submission.created_at,
            "progress": submission.progress,
            "report": report,
        }
    )
