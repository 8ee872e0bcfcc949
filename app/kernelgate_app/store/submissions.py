"""Submissions: adding one, cancelling it, and reading it back."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Row, insert, select, update
from sqlalchemy.orm import Session, object_session, undefer

from kernelgate.formats.source import MAX_NAME_CHARS, Source
from kernelgate.judge.options import Options
from kernelgate.model.records import SubmissionRecord
from kernelgate.model.report import Report, Speedup
from kernelgate_app.config import NAME_PATTERN, NAME_RULE
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import privacy, references, sources, workers
from kernelgate_app.store.database import announce_change
from kernelgate_app.store.jobs import UNFINISHED
from kernelgate_app.store.models import ReferenceVersion, Submission, User, now

_AS_IN_OPTIONS = "entry", "benchmark", "compiled_baseline", "equivalence", "rival_entry", "try_uses", "quick"
_INSERT = insert(Submission)


def require_hardware_name(hardware: str | None) -> None:
    if hardware is not None and not re.fullmatch(NAME_PATTERN, hardware):
        raise RefusedError(422, f"a hardware's name is {NAME_RULE}")


def is_id(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{1,32}", text) is not None


def new_id() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True)
class Addition:
    id: str
    user: User
    reference: ReferenceVersion
    source: Source
    options: Options
    hardware: str | None
    private: bool
    by_name: bool = False
    is_evaluation: bool = False

    def row(self, created_at: datetime) -> dict[str, Any]:
        options, rival = self.options, self.options.rival
        return {
            "id": self.id,
            "status": "queued",
            "created_at": created_at,
            "reference_id": self.reference.id,
            "user_id": self.user.id,
            "sender_id": self.user.id,
            "digest": self.source.digest,
            "filename": self.source.name[-MAX_NAME_CHARS:],
            "private": self.private or self.reference.unlisted_as is not None,
            "by_name": self.by_name,
            "is_evaluation": self.is_evaluation,
            "hardware_wanted": self.hardware,
            "hardware": self.hardware,
            **{name: getattr(options, name) for name in _AS_IN_OPTIONS},
            "required_uses": " ".join(sorted(set(options.require))) or None,
            "timeout": options.timeout if "timeout" in options.model_fields_set else None,
            "rival_digest": rival and rival.digest,
            "rival_name": rival and rival.name[-MAX_NAME_CHARS:],
        }


def add(
    session: Session,
    user: User,
    reference: ReferenceVersion,
    source: Source,
    options: Options,
    hardware: str | None,
    *,
    private: bool = False,
) -> Submission:
    """It applies no limits. Wake a worker after the commit."""
    (made,) = add_all(session, [Addition(new_id(), user, reference, source, options, hardware, private)])
    return session.get_one(Submission, made.id)


def add_all(session: Session, additions: list[Addition]) -> list[SubmissionRecord]:
    for addition in additions:
        require_hardware_name(addition.hardware)
        references.require_in_force(addition.reference)
    sources.save_all(session, [tree for one in additions for tree in (one.source, one.options.rival) if tree])
    started = now()
    rows = [one.row(started + timedelta(microseconds=place)) for place, one in enumerate(additions)]  # keeps the order
    session.connection().execute(_INSERT, rows)
    made = [
        SubmissionRecord(
            **row,
            reference=one.reference.title,
            user=one.user.name,
            progress=None,
            report=None,
            has_rival=bool(one.options.rival),
        )
        for one, row in zip(additions, rows, strict=True)
    ]
    return _with_notices(session, made)


def options_of(session: Session, submission: Submission, longest_s: float) -> Options:
    """What `add` was given. A submission's own timeout can only shorten the worker's."""
    asked = {name: getattr(submission, name) for name in _AS_IN_OPTIONS}
    asked["require"], digest = (submission.required_uses or "").split(), submission.rival_digest
    rival = sources.load(session, digest, submission.rival_name or "rival") if digest else None
    timeout = min(submission.timeout or longest_s, longest_s)
    return Options(**asked, timeout=timeout, rival=rival)


def find(session: Session, submission_id: str, viewer: User | None = None) -> Submission:
    return find_all(session, [submission_id], viewer)[0]


def find_all(session: Session, ids: Sequence[str], viewer: User | None, *, reports: bool = False) -> list[Submission]:
    """In the order given. With `reports`, those are read at once too."""
    well_formed = [id for id in ids if is_id(id)]
    rows = select(Submission).where(Submission.id.in_(well_formed), privacy.visible_to(viewer))
    found = {row.id: row for row in session.scalars(rows.options(undefer(Submission.report)) if reports else rows)}
    if missing := [id for id in ids if id not in found]:
        raise RefusedError(404, f"there is no submission {missing[0][:40]!r}")
    return [found[id] for id in ids]


def recent(session: Session, limit: int, viewer: User | None = None) -> list[Submission]:
    newest = select(Submission).where(privacy.visible_to(viewer)).order_by(Submission.created_at.desc())
    return list(session.scalars(newest.limit(limit)))


def source_of(session: Session, viewer: User | None, submission: Submission) -> Source:
    privacy.require_owner(viewer, submission, "reading the source")
    return sources.load(session, submission.digest, submission.filename)


def cancel(session: Session, user: User, submission: Submission) -> None:
    """A worker that has the job can store no report after this, and drops it within seconds."""
    privacy.require_owner(user, submission, "cancelling")
    withdraw(session, [submission.id])
    session.refresh(submission)
    if submission.status != "cancelled":
        raise RefusedError(409, f"{submission.id} is already done")


def withdraw(session: Session, ids: Sequence[str]) -> None:
    """Cancel those that are unfinished, whoever owns them."""
    unfinished = update(Submission).where(Submission.id.in_(ids), Submission.status.in_(UNFINISHED))
    cancelled = unfinished.values(status="cancelled", lease_ends=None, progress=None, finished_at=now())
    session.execute(cancelled.execution_options(synchronize_session=False))
    announce_change(session)


def speedup_of(row: Submission | Row[*tuple[Any, ...]]) -> Speedup | None:
    times = {"value": row.speedup, "low": row.speedup_low, "high": row.speedup_high}
    return None if row.speedup is None else Speedup.model_validate(times)


def record(submission: Submission, viewer: User | None) -> SubmissionRecord:
    return records([submission], viewer)[0]


def records(rows: Sequence[Submission], viewer: User | None, *, reports: bool = True) -> list[SubmissionRecord]:
    """As `viewer` may see them; None is a visitor to a public service. Their session must still be open."""
    made = [_record(row, viewer, reports) for row in rows]
    session = object_session(rows[0]) if rows else None
    return _with_notices(session, made) if session else made


def _with_notices(session: Session, made: list[SubmissionRecord]) -> list[SubmissionRecord]:
    waiting = [record for record in made if record.status == "queued" and record.hardware is not None]
    if waiting:
        alive = workers.live_hardware(session)
        others = f"workers are alive on {', '.join(alive)}" if alive else "no other worker is alive either"
        for record in (record for record in waiting if record.hardware not in alive):
            record.notice = f"no worker on {record.hardware} is alive, so it waits for one; {others}"
            record.live_hardware = alive
    return made


def _record(row: Submission, viewer: User | None, with_report: bool) -> SubmissionRecord:
    report = Report.model_validate(row.report) if with_report and row.status == "done" else None
    redacted = report is not None and not privacy.may_read_source(viewer, row)
    report = report and privacy.without_a_private_rival(report, row, viewer)
    copied = "id", "status", "filename", "hardware", "created_at", "finished_at", "verdict", "progress"
    return SubmissionRecord(
        **{name: getattr(row, name) for name in (*copied, "private", "rejudge_of")},
        disqualification=privacy.ruling_for(viewer, row),
        entry=row.entry if privacy.may_read_source(viewer, row) else None,
        has_rival=row.rival_digest is not None,
        reference=row.reference.title,
        user=row.user.name,
        speedup=speedup_of(row),
        report=privacy.redact(report) if report and redacted else report,
        redacted=redacted,
    )
