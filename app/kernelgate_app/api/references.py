"""The routes of references and their leaderboards."""

import asyncio
import time
from typing import Annotated

from fastapi import Form, Query, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from kernelgate.model.records import Leaderboard, ReferenceList, ReferenceRecord, Rejudging, Selection
from kernelgate_app.api import intake
from kernelgate_app.api.admission import ReferenceUpload
from kernelgate_app.api.context import Caller, Reader, TheService
from kernelgate_app.api.parameters import LONGEST_WAIT_S, ZIP, Version, Wait, gives, make_router
from kernelgate_app.store import jobs, leaderboards, references, rejudging, sources

_FIRST_POLL_S, _LAST_POLL_S = 0.02, 0.25

uploads, router = make_router("references", ReferenceUpload), make_router("references")
Hardware = Annotated[str | None, Query(description="The one with most entries if left out")]


class RejudgeRequest(BaseModel):
    from_version: int | None = Field(None, ge=1, lt=10**9, description="The version before if left out")
    which: Selection = "all"


@uploads.post("/references", status_code=201, responses={200: {"model": ReferenceRecord, "description": "Unchanged"}})
def register_reference(
    service: TheService, user: Caller, name: Annotated[str, Form()], file: UploadFile, response: Response
) -> ReferenceRecord:
    """Store the next version of a reference. It takes submissions at once, and a worker screens it."""
    reference, is_new = intake.register(service, user, name, file)
    response.status_code = 201 if is_new else 200
    return references.record(reference)


@router.get("/references")
def list_references(service: TheService, user: Reader) -> ReferenceList:
    """The latest version of each reference."""
    with service.reading() as session:
        rows = {row: references.default_of(session, row) for row in references.latest_versions(session)}
        found = [references.record(row, anonymous=user is None, default=default) for row, default in rows.items()]
    return ReferenceList(references=found)


@router.get("/references/{name}")
async def get_reference(service: TheService, user: Reader, name: str, wait: Wait = 0) -> ReferenceRecord:
    """`name@version`, or the latest version of `name`, with the result of its screening."""

    def read() -> ReferenceRecord:
        with service.reading() as session:
            row, default = references.latest_or_named(session, name), references.resolve(session, name)
            return references.record(row, anonymous=user is None, default=default)

    deadline, pause_s = time.monotonic() + min(wait, LONGEST_WAIT_S), _FIRST_POLL_S
    while True:
        record = await run_in_threadpool(read)
        left_s = deadline - time.monotonic()
        if record.status not in jobs.UNFINISHED or left_s <= 0 or service.stopping.is_set():
            return record
        await asyncio.sleep(min(pause_s, left_s))
        pause_s = min(1.1 * pause_s, _LAST_POLL_S)


@router.get("/references/{name}/source", **gives(ZIP))
def get_reference_source(service: TheService, user: Caller, name: str) -> Response:
    """The files of `name` or `name@version`, as a zip archive."""
    with service.reading() as session:
        return Response(sources.archive(session, references.resolve(session, name).digest), media_type=ZIP)


@router.get("/references/{name}/leaderboard")
def get_leaderboard(
    service: TheService,
    user: Reader,
    name: str,
    version: Version = None,
    hardware: Hardware = None,
    limit: Annotated[int, Query(ge=1, le=leaderboards.MOST_ENTRIES)] = leaderboards.USUAL_ENTRIES,
    every: Annotated[bool, Query(description="Every passed submission, not only each user's best")] = False,
) -> Leaderboard:
    """Each user's best passed submission, fastest first. Untimed ones come last and have no rank."""
    with service.reading() as session:
        return leaderboards.leaderboard(session, references.resolve(session, name, version), hardware, limit, every)


@router.put("/references/{name}/withdrawal")
def withdraw(service: TheService, user: Caller, name: str) -> ReferenceRecord:
    """`name@version`, or the latest version of `name`, takes no more submissions."""
    return _withdraw(service, user, name, undo=False)


@router.delete("/references/{name}/withdrawal")
def restore(service: TheService, user: Caller, name: str) -> ReferenceRecord:
    """A withdrawn version takes submissions again."""
    return _withdraw(service, user, name, undo=True)


def _withdraw(service: TheService, user: Caller, name: str, *, undo: bool) -> ReferenceRecord:
    with service.database.begin() as session:
        references.withdraw(session, user, row := references.latest_or_named(session, name), undo=undo)
        return references.record(row)


@router.post("/references/{name}/rejudge", status_code=202)
def rejudge(service: TheService, user: Caller, name: str, request: RejudgeRequest | None = None) -> Rejudging:
    """Judge another version's submissions again, against `name` or `name@version`."""
    request = request or RejudgeRequest()
    with service.database.begin() as session:
        done = rejudging.rejudge(session, user, references.resolve(session, name), request.from_version, request.which)
        waiting = jobs.waiting_hardware(session)
    for hardware in waiting:
        service.waker.wake(hardware)
    return done
