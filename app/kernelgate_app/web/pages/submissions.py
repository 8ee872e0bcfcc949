"""The list of submissions, one submission's page, and what can be done to it there."""

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from kernelgate.formats import archives
from kernelgate.model.records import SubmissionList
from kernelgate.model.settings import validated
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import listing, privacy, references, rulings, sources, submissions, workers
from kernelgate_app.store.models import Submission
from kernelgate_app.web import reports
from kernelgate_app.web.access import Actor, Member, Posted, Reader, Visit, field
from kernelgate_app.web.responses import download, page, see

_STATUSES = ("queued", "running", "cancelled")

router = APIRouter(prefix="/submissions")


@router.get("")
def submission_list(
    visit: Reader,
    filename: str = "",
    reference: str = "",
    user: str = "",
    hardware: str = "",
    state: str = "",
    cursor: str | None = None,
) -> Response:
    asked = {"filename": filename, "reference": reference, "user": user, "hardware": hardware}
    with visit.service.reading() as session:
        choices = {"reference": [row.name for row in references.latest_versions(session)]}
        choices["hardware"] = workers.live_hardware(session)
    given = {name: _as_known(value.strip(), choices.get(name, [])) or None for name, value in asked.items()}
    by_state = (
        {"disqualified": True}
        if state == "disqualified"
        else {"status" if state in _STATUSES else "verdict": state or None}
    )
    filters = validated(listing.Filters, **given, **by_state)
    found, mistake, status = SubmissionList(submissions=[]), None, 200
    try:
        with visit.service.reading() as session:
            found = listing.page(session, visit.user, filters, cursor)
    except RefusedError as error:
        mistake, status = str(error), error.status
    choices["user"] = sorted({record.user for record in found.submissions})
    shown = {"asked": asked, "choices": choices, "state": state, "cursor": cursor, "mistake": mistake}
    return page(visit, "submissions.html", status, found=found, **shown)


def _as_known(typed: str, known: list[str]) -> str:
    """In the letter case that the service has it in."""
    name, at, version = typed.partition("@")
    return (
        typed if name in known else next((each + at + version for each in known if each.lower() == name.lower()), typed)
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
            replay = {"replay": f"kernelgate replay {row.id}" if report.replay else None}
            view = reports.view(report.model_copy(update=replay), source, reference)
        return page(
            visit,
            "submission.html",
            refusal.status if refusal else 200,
            submission=record,
            view=view,
            is_theirs=is_theirs,
            default=references.resolve(session, row.reference.name) if row.reference.unlisted_as is None else None,
            history=rulings.history(session, row) if is_theirs else [],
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
    earlier = listing.page(session, visit.user, theirs, row.id).submissions
    return next((record.id for record in earlier if not (record.private and record.has_rival)), None)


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
        privacy.require_owner(visit.member, row := submissions.find(session, submission_id, visit.user), "cancelling")
        submissions.withdraw(session, [row.id])  # if it has just ended, its page says how
    return see(f"/submissions/{submission_id}")


@router.post("/{submission_id}/disqualify")
def disqualify(visit: Actor, form: Posted, submission_id: str) -> Response:
    reason = field(form, "reason")
    try:
        with visit.service.database.begin() as session:
            rulings.disqualify(session, visit.member, submissions.find(session, submission_id, visit.user), reason)
    except RefusedError as error:
        if error.status != 422:
            raise
        return _submission_page(visit, submission_id, error, reason)
    return see(f"/submissions/{submission_id}")


@router.post("/{submission_id}/reinstate")
def reinstate(visit: Actor, submission_id: str) -> Response:
    with visit.service.database.begin() as session:
        rulings.reinstate(session, visit.member, submissions.find(session, submission_id, visit.user))
    return see(f"/submissions/{submission_id}")
