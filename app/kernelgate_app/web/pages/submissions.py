"""The list of submissions, one submission's page, and what can be done to it there."""

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from kernelgate.formats import archives
from kernelgate.model.records import SubmissionList
from kernelgate.model.settings import validated
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import hosting, listing, privacy, sources, submissions, workers
from kernelgate_app.store.models import Submission
from kernelgate_app.web import reports
from kernelgate_app.web.access import Actor, Member, Posted, Reader, Visit, field
from kernelgate_app.web.responses import download, page, see

_STATUSES = ("queued", "running", "cancelled")

router = APIRouter(prefix="/submissions")


@router.get("")
def submission_list(
    visit: Reader, reference: str = "", user: str = "", hardware: str = "", state: str = "", cursor: str | None = None
) -> Response:
    asked = {"reference": reference, "user": user, "hardware": hardware}
    given = asked | {"status" if state in _STATUSES else "verdict": state}
    filters = validated(listing.Filters, **{name: value.strip() or None for name, value in given.items()})
    found, mistake, status = SubmissionList(submissions=[]), None, 200
    try:
        with visit.service.reading() as session:
            found = listing.page(session, visit.user, filters, cursor)
    except RefusedError as error:
        mistake, status = str(error), error.status
    return page(
        visit, "submissions.html", status, found=found, asked=asked, state=state, cursor=cursor, mistake=mistake
    )


@router.get("/{submission_id}")
def submission(visit: Reader, submission_id: str) -> Response:
    return _submission_page(visit, submission_id)


def _submission_page(
    visit: Visit, submission_id: str, refusal: RefusedError | None = None, reason: str = ""
) -> Response:
    with visit.service.reading() as session:
        row = submissions.find(session, submission_id, visit.user)
        record, is_theirs = submissions.record(row, visit.user), privacy.may_read_source(visit.user, row)
        view = None
        if (report := record.report) is not None:
            source = submissions.source_of(session, visit.user, row) if is_theirs else None
            has_parted = is_theirs and report.structure is not None and report.structure.divergence is not None
            reference = sources.load(session, row.reference.digest, row.reference.title) if has_parted else None
            view = reports.view(report, source, reference)
        return page(
            visit,
            "submission.html",
            refusal.status if refusal else 200,
            submission=record,
            view=view,
            is_theirs=is_theirs,
            is_listed=row.reference.unlisted_as is None,
            previous=_previous(session, visit, row) if view else None,
            is_unattended=record.status == "queued" and not workers.live_hardware(session),
            mistake=refusal and str(refusal),
            reason=reason,
        )


def _previous(session: Session, visit: Visit, row: Submission) -> str | None:
    """The id of what the same user last sent for any version of the same reference."""
    if row.reference.unlisted_as is not None:
        return None
    theirs = listing.Filters.model_validate({"reference": row.reference.name, "user": row.user.name, "status": "done"})
    return next((record.id for record in listing.page(session, visit.user, theirs, row.id, limit=1).submissions), None)


@router.get("/{submission_id}/source")
def submission_source(visit: Member, submission_id: str) -> Response:
    with visit.service.reading() as session:
        row = submissions.find(session, submission_id, visit.user)
        files = submissions.source_of(session, visit.user, row).files
    if len(files) == 1:
        return download(f"{row.id}.py", *files.values())
    return download(f"{row.id}.zip", archives.pack(files))


@router.post("/{submission_id}/cancel")
def cancel(visit: Actor, submission_id: str) -> Response:
    with visit.service.database.begin() as session:
        submissions.cancel(session, visit.member, submissions.find(session, submission_id, visit.user))
    return see(f"/submissions/{submission_id}")


@router.post("/{submission_id}/disqualify")
def disqualify(visit: Actor, form: Posted, submission_id: str) -> Response:
    reason = field(form, "reason")
    try:
        with visit.service.database.begin() as session:
            hosting.disqualify(session, visit.member, submissions.find(session, submission_id, visit.user), reason)
    except RefusedError as error:
        if error.status != 422:
            raise
        return _submission_page(visit, submission_id, error, reason)
    return see(f"/submissions/{submission_id}")


@router.post("/{submission_id}/reinstate")
def reinstate(visit: Actor, submission_id: str) -> Response:
    with visit.service.database.begin() as session:
        hosting.reinstate(session, visit.member, submissions.find(session, submission_id, visit.user))
    return see(f"/submissions/{submission_id}")
