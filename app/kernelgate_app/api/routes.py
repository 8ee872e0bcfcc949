"""The routes under /api/v1."""

import asyncio
import time
from collections.abc import Callable
from typing import Annotated, TypeVar

from fastapi import APIRouter, Form, Query, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from kernelgate.records import Leaderboard, NewToken, ReferenceList, ReferenceRecord, Role, SubmissionRecord
from kernelgate.settings import Options, validated
from kernelgate_app.api import intake
from kernelgate_app.api.context import Caller, Service, TheService
from kernelgate_app.api.problems import MEDIA_TYPE, Problem
from kernelgate_app.config import NAME_PATTERN
from kernelgate_app.store import leaderboards, references, sources, submissions, users

LONGEST_WAIT_S = 600.0
_FIRST_POLL_S, _LAST_POLL_S = 0.02, 0.25
_ZIP = "application/zip"

_problems = {"description": "A problem document", "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
router = APIRouter(prefix="/api/v1", responses={"4XX": _problems, "5XX": _problems})

Job = TypeVar("Job", ReferenceRecord, SubmissionRecord)
Wait = Annotated[
    float, Query(ge=0, allow_inf_nan=False, description=f"Seconds to wait for the end, cut to {LONGEST_WAIT_S:g}")
]
Version = Annotated[int | None, Query(ge=1, lt=10**9, description="The latest if left out")]


class TokenRequest(BaseModel):
    user: str = Field(pattern=f"^{NAME_PATTERN}$")
    role: Role | None = None


async def _until_ended(service: Service, read: Callable[[], Job], wait_s: float) -> Job:
    """A waiting request holds no thread and no connection between its looks."""
    deadline, pause_s = time.monotonic() + min(wait_s, LONGEST_WAIT_S), _FIRST_POLL_S
    while True:
        record = await run_in_threadpool(read)
        left_s = deadline - time.monotonic()
        if record.status in ("done", "cancelled") or left_s <= 0 or service.stopping.is_set():
            return record
        await asyncio.sleep(min(pause_s, left_s))
        pause_s = min(1.1 * pause_s, _LAST_POLL_S)


@router.post("/references", status_code=201, responses={200: {"model": ReferenceRecord, "description": "Unchanged"}})
def register_reference(
    service: TheService, user: Caller, name: Annotated[str, Form()], file: UploadFile, response: Response
) -> ReferenceRecord:
    """Store the next version of a reference. It takes submissions at once, and a worker screens it."""
    reference, is_new = intake.register(service, user, name, file)
    response.status_code = 201 if is_new else 200
    return references.record(reference)


@router.get("/references")
def list_references(service: TheService, user: Caller) -> ReferenceList:
    """The latest version of each reference."""
    with service.database() as session:
        return ReferenceList(references=[references.record(row) for row in references.latest_versions(session)])


@router.get("/references/{name}")
async def get_reference(service: TheService, user: Caller, name: str, wait: Wait = 0) -> ReferenceRecord:
    """`name` or `name@version`, with the result of its screening."""

    def read() -> ReferenceRecord:
        with service.database() as session:
            return references.record(references.resolve(session, name))

    return await _until_ended(service, read, wait)


@router.get("/references/{name}/source", response_class=Response, responses={200: {"content": {_ZIP: {}}}})
def get_reference_source(service: TheService, user: Caller, name: str) -> Response:
    """The files of `name` or `name@version`, as a zip archive."""
    with service.database() as session:
        return Response(sources.archive(session, references.resolve(session, name).digest), media_type=_ZIP)


@router.get("/references/{name}/leaderboard")
def get_leaderboard(
    service: TheService,
    user: Caller,
    name: str,
    version: Version = None,
    hardware: Annotated[str | None, Query(description="The one with most entries if left out")] = None,
    limit: Annotated[int, Query(ge=1, le=leaderboards.MOST_ENTRIES)] = leaderboards.USUAL_ENTRIES,
) -> Leaderboard:
    """Passed submissions, best first. Untimed ones come last and have no rank."""
    with service.database() as session:
        return leaderboards.leaderboard(session, references.resolve(session, name, version), hardware, limit)


@router.post("/submissions", status_code=202)
def submit(
    service: TheService,
    user: Caller,
    reference: Annotated[str, Form(description="`name` or `name@version`")],
    file: UploadFile,
    entry: Annotated[str | None, Form(description="`package.module:name`")] = None,
    hardware: Annotated[str | None, Form(description="Any worker's if left out")] = None,
    benchmark: Annotated[bool, Form()] = True,
) -> SubmissionRecord:
    """Queue a Python file, or a .zip or .tar.gz archive."""
    options = validated(Options, entry=entry, benchmark=benchmark)
    return intake.submit(service, user, reference, [file], options, hardware)[0]


@router.get("/submissions/{submission_id}")
async def get_submission(service: TheService, user: Caller, submission_id: str, wait: Wait = 0) -> SubmissionRecord:
    """Its status, its progress while it runs, and its report once it is done."""

    def read() -> SubmissionRecord:
        with service.database() as session:
            return submissions.record(submissions.find(session, submission_id, user), user)

    return await _until_ended(service, read, wait)


@router.post("/tokens", status_code=201)
def create_token(service: TheService, user: Caller, request: TokenRequest) -> NewToken:
    """Make a token, and its user if need be. The token is shown only here."""
    with service.database.begin() as session:
        return users.create_token(session, user, request.user, request.role)
