"""The routes that list, export, cancel and disqualify submissions."""

import logging
from collections.abc import Callable, Iterator
from typing import Annotated, Literal

from fastapi import Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from kernelgate.formats import archives
from kernelgate.model.records import RulingList, SubmissionList, SubmissionRecord
from kernelgate_app.api import export
from kernelgate_app.api.context import Caller, Reader, Service, TheService
from kernelgate_app.api.parameters import ZIP, gives, make_router
from kernelgate_app.store import listing, privacy, rulings, sources, submissions
from kernelgate_app.store.models import Submission, User

_EXPORTED_AT_ONCE = 200

router = make_router("submissions")
log = logging.getLogger(__name__)


class ListQuery(listing.Filters):
    cursor: str | None = Field(None, description="The `next_cursor` of the page before")
    limit: int = Field(listing.USUAL_ROWS, ge=1, le=listing.MOST_ROWS)
    reports: bool = False


class ExportQuery(listing.Filters):
    format: Literal["jsonl", "csv"] = "jsonl"


class Ruling(BaseModel):
    reason: str


@router.get("/submissions")
def list_submissions(service: TheService, user: Reader, query: Annotated[ListQuery, Query()]) -> SubmissionList:
    """A page of submissions, newest first."""
    with service.reading() as session:
        return listing.page(session, user, query, query.cursor, query.limit, reports=query.reports)


@router.get("/submissions/export", **gives(*export.MEDIA_TYPES.values()))
def export_submissions(service: TheService, user: Caller, query: Annotated[ExportQuery, Query()]) -> Response:
    """All that match, newest first, with their reports."""
    write = export.as_csv if query.format == "csv" else export.as_json_lines

    def read(cursor: str | None) -> SubmissionList:
        with service.reading() as session:  # one for each page, so that a slow reader holds no connection
            return listing.page(session, user, query, cursor, _EXPORTED_AT_ONCE, reports=True)

    def chunks(page: SubmissionList) -> Iterator[str]:
        yield (export.CSV_HEADER if query.format == "csv" else "") + write(page.submissions)
        while page.next_cursor is not None:
            page = read(page.next_cursor)
            yield write(page.submissions)

    headers = {"Content-Disposition": f'attachment; filename="submissions.{query.format}"'}
    return StreamingResponse(chunks(read(None)), media_type=export.MEDIA_TYPES[query.format], headers=headers)


@router.get("/submissions/{submission_id}/source", **gives(ZIP))
def get_submission_source(service: TheService, user: Caller, submission_id: str) -> Response:
    """Its files, as a zip archive. For its owner and maintainers."""
    with service.reading() as session:
        source = submissions.source_of(session, user, submissions.find(session, submission_id, user))
    return Response(archives.pack(source.files), media_type=ZIP)


@router.get("/submissions/{submission_id}/reference", **gives(ZIP))
def get_submission_reference(service: TheService, user: Caller, submission_id: str) -> Response:
    """The files of the reference that judged it, registered or not, as a zip archive."""
    with service.reading() as session:
        return Response(
            sources.archive(session, submissions.find(session, submission_id, user).reference.digest), media_type=ZIP
        )


@router.get("/submissions/{submission_id}/rulings")
def list_rulings(service: TheService, user: Caller, submission_id: str) -> RulingList:
    """Each disqualification and reinstatement of its files, oldest first. For its owner and maintainers."""
    with service.reading() as session:
        privacy.require_owner(user, row := submissions.find(session, submission_id, user), "reading the rulings")
        return RulingList(rulings=rulings.history(session, row))


def _change(
    service: Service, user: User, submission_id: str, change: Callable[[Session, User, Submission], None], event: str
) -> SubmissionRecord:
    with service.database.begin() as session:
        row = submissions.find(session, submission_id, user)
        change(session, user, row)
        record = submissions.record(row, user)
    log.info(event, extra={"submission": record.id, "user": user.name})
    return record


@router.post("/submissions/{submission_id}/cancel")
def cancel_submission(service: TheService, user: Caller, submission_id: str) -> SubmissionRecord:
    """End a submission that is queued or running. For its owner and maintainers."""
    return _change(service, user, submission_id, submissions.cancel, "cancelled")


@router.put("/submissions/{submission_id}/disqualification")
def disqualify(service: TheService, user: Caller, submission_id: str, ruling: Ruling) -> SubmissionRecord:
    """Take its files off the reference's leaderboards, also when they are sent again. Its source and report stay."""

    def change(session: Session, host: User, row: Submission) -> None:
        rulings.disqualify(session, host, row, ruling.reason)

    return _change(service, user, submission_id, change, "disqualified")


@router.delete("/submissions/{submission_id}/disqualification")
def reinstate(service: TheService, user: Caller, submission_id: str) -> SubmissionRecord:
    """Put a disqualified entry back."""
    return _change(service, user, submission_id, rulings.reinstate, "reinstated")
