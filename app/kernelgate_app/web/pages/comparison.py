"""Two submissions side by side. Only a run that timed both in the same rounds says which is faster."""

import io
from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Response
from sqlalchemy import and_, or_, select
from sqlalchemy.orm import Session
from starlette.datastructures import UploadFile

from kernelgate.formats import archives
from kernelgate.judge.options import Options
from kernelgate.model.records import SubmissionRecord
from kernelgate.model.report import Timing
from kernelgate.render import text
from kernelgate_app.api import intake
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import privacy, submissions, workers
from kernelgate_app.store.models import Submission, User
from kernelgate_app.web import diffs
from kernelgate_app.web.access import Actor, Posted, Reader, field
from kernelgate_app.web.charts.timings import distribution
from kernelgate_app.web.responses import page, see

MOST_DUELS = 20

router = APIRouter(prefix="/compare")


@router.get("")
def compare(visit: Reader, ids: Annotated[list[str], Query(alias="id", default_factory=list)]) -> Response:
    """The older is on the left, as in any diff."""
    if len(ids) != 2:
        raise RefusedError(422, f"tick exactly two submissions to compare, not {len(ids)}")
    with visit.service.reading() as session:
        rows = sorted(submissions.find_all(session, ids, visit.user, reports=True), key=lambda row: row.created_at)
        old, new = pair = submissions.records(rows, visit.user)
        may_read = all(privacy.may_read_source(visit.user, row) for row in rows)
        both = [submissions.source_of(session, visit.user, row) for row in rows if may_read]
        duels = _duels(session, visit.user, *rows)
        tried = submissions.records(duels, visit.user)
    duel = next((record for record in tried if _has_a_winner(record)), None)
    return page(
        visit,
        "compare.html",
        pair=pair,
        duel=duel,
        is_newers=duel is not None and _ran_against(duels[tried.index(duel)], rows[0]),
        attempt=next(iter(tried), None),
        distributions=[distribution(timing) for timing in duel.report.timings] if duel and duel.report else [],
        differences=_differences(old, new),
        benchmarks=_benchmarks(pair),
        may_duel=may_read and _obstacle(*rows) is None,
        diffs=diffs.compare(*both) if both else None,
    )


def _duels(session: Session, viewer: User | None, one: Submission, other: Submission) -> Sequence[Submission]:
    """The runs that had both sets of files, newest first."""
    sides = [
        and_(Submission.digest == own.digest, Submission.rival_digest == rival.digest)
        & Submission.entry.is_not_distinct_from(own.entry)
        & Submission.rival_entry.is_not_distinct_from(rival.entry)
        for own, rival in ((one, other), (other, one))
    ]
    rows = select(Submission).where(or_(*sides), Submission.reference_id.in_([one.reference_id, other.reference_id]))
    return session.scalars(
        rows.where(privacy.visible_to(viewer)).order_by(Submission.created_at.desc()).limit(MOST_DUELS)
    ).all()


def _has_a_winner(record: SubmissionRecord) -> bool:
    return bool(record.report and record.report.rival and record.report.rival.speedup)


def _ran_against(row: Submission, other: Submission) -> bool:
    return (row.rival_digest, row.rival_entry) == (other.digest, other.entry)


def _differences(old: SubmissionRecord, new: SubmissionRecord) -> list[str]:
    """Why the two runs' times say even less about each other than any two runs' do."""
    found = ["against different references or versions"] if old.reference != new.reference else []
    one, other = (record.report and record.report.environment for record in (old, new))
    if one and other:
        aspects = {
            "on different hardware": (one.hardware, one.device) != (other.hardware, other.device),
            "with different numbers of threads": one.threads != other.threads,
            "with different software versions": one.versions != other.versions,
        }
        found += [phrase for phrase, differs in aspects.items() if differs]
    return found


def _benchmarks(pair: list[SubmissionRecord]) -> dict[str, list[Timing | None]]:
    found: dict[str, list[Timing | None]] = {}
    for side, record in enumerate(pair):
        for timing in record.report.timings if record.report else []:
            found.setdefault(text.describe_point(timing.point), [None, None])[side] = timing
    return found


def _obstacle(one: Submission, other: Submission) -> str | None:
    if one.reference_id != other.reference_id or one.reference.unlisted_as is not None:
        return "a head-to-head needs two submissions to one version of a registered reference"
    if one.speedup is None or other.speedup is None:
        return "a head-to-head needs two submissions that passed and were timed"
    return None


@router.post("")
def head_to_head(visit: Actor, form: Posted) -> Response:
    """Private, or a maintainer who ran it would enter another's kernel under their own name."""
    with visit.service.reading() as session:
        row, rival = submissions.find_all(session, [field(form, "id"), field(form, "against")], visit.user)
        source = submissions.source_of(session, visit.user, row)
        hardware = row.hardware if row.hardware in workers.live_hardware(session) else None
    if obstacle := _obstacle(row, rival):
        raise RefusedError(409, obstacle)
    upload = UploadFile(io.BytesIO(archives.pack(source.files)), filename=row.filename)
    options = Options(entry=row.entry)
    how = {"against": rival.id, "once": field(form, "once")}
    intake.submit(visit.service, visit.member, row.reference.title, [upload], options, hardware, private=True, **how)
    return see(f"/compare?id={rival.id}&id={row.id}")
