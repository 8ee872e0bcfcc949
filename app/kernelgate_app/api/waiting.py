"""The routes that wait for submissions: one, many, or as a stream of events."""

import time
from collections.abc import AsyncIterator
from typing import Literal

from fastapi import Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from kernelgate.model.records import MOST_IN_BATCH, SubmissionList, SubmissionRecord
from kernelgate_app.api.context import Caller, Reader, Service, TheService
from kernelgate_app.api.parameters import LONGEST_WAIT_S, Wait, gives, make_router
from kernelgate_app.store import submissions
from kernelgate_app.store.jobs import UNFINISHED
from kernelgate_app.store.models import User

_EVENTS = "text/event-stream"
_KEEP_ALIVE_S = 15.0  # proxies close a connection that stays silent

router = make_router("submissions")


class WaitRequest(BaseModel):
    ids: list[str] = Field(min_length=1, max_length=MOST_IN_BATCH)
    wait: float = Field(0, ge=0, allow_inf_nan=False, description=f"Seconds, cut to {LONGEST_WAIT_S:g}")
    until: Literal["all", "any"] = "all"
    reports: bool = True


async def _read(service: Service, viewer: User | None, ids: list[str], reports: bool = True) -> list[SubmissionRecord]:
    def read() -> list[SubmissionRecord]:
        with service.reading() as session:
            rows = submissions.find_all(session, ids, viewer, reports=reports)
            return submissions.records(rows, viewer, reports=reports)

    return await run_in_threadpool(read)


async def _wait(service: Service, viewer: User | None, request: WaitRequest) -> list[SubmissionRecord]:
    if not request.wait:
        return await _read(service, viewer, request.ids, request.reports)
    deadline, ids = time.monotonic() + min(request.wait, LONGEST_WAIT_S), set(request.ids)
    may_be_left = 0 if request.until == "all" else len(ids) - 1
    with service.watcher.watch(filter(submissions.is_id, ids)) as watch:
        records = await _read(service, viewer, request.ids, request.reports)
        if len({record.id for record in records if record.status in UNFINISHED}) <= may_be_left:
            return records
        while len(watch.unfinished()) > may_be_left and await watch.changed(deadline - time.monotonic()):
            pass
    return await _read(service, viewer, request.ids, request.reports)


@router.post("/submissions/wait")
async def wait_for_submissions(service: TheService, user: Caller, request: WaitRequest) -> SubmissionList:
    """The submissions in the order given, once all or any have ended, or the time is up."""
    return SubmissionList(submissions=await _wait(service, user, request))


@router.get("/submissions/{submission_id}")
async def get_submission(service: TheService, user: Reader, submission_id: str, wait: Wait = 0) -> SubmissionRecord:
    """Its status, its progress while it runs, and its report once it is done."""
    return (await _wait(service, user, WaitRequest.model_construct(ids=[submission_id], wait=wait)))[0]


@router.get("/submissions/{submission_id}/events", **gives(_EVENTS))
async def follow_submission(
    service: TheService, user: Reader, submission_id: str, wait: Wait = LONGEST_WAIT_S
) -> Response:
    """Server-sent events, each named for the status and holding the submission. `done` or `cancelled` is the last."""
    await _read(service, user, [submission_id], reports=False)  # a refusal must come before the stream starts
    events = _events(service, user, submission_id, time.monotonic() + min(wait, LONGEST_WAIT_S))
    return StreamingResponse(
        events, media_type=_EVENTS, headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    )


async def _events(service: Service, viewer: User | None, submission_id: str, deadline: float) -> AsyncIterator[str]:
    sent = None
    with service.watcher.watch([submission_id]) as watch:
        while True:
            (record,) = await _read(service, viewer, [submission_id])
            yield ":\n\n" if record == sent else f"event: {record.status}\ndata: {record.model_dump_json()}\n\n"
            sent, left_s = record, deadline - time.monotonic()
            if record.status not in UNFINISHED or left_s <= 0 or service.stopping.is_set():
                return
            await watch.changed(min(left_s, _KEEP_ALIVE_S))
