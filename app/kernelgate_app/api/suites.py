"""The routes of suites, their runs and their leaderboards."""

import logging
from typing import Annotated, Any

from fastapi import Query, Response, UploadFile

from kernelgate.model.records import RunRecord, SubmissionRecord, SuiteLeaderboard, SuiteList, SuiteRecord
from kernelgate_app.api import intake
from kernelgate_app.api.admission import SubmissionUpload
from kernelgate_app.api.context import Caller, Reader, TheService
from kernelgate_app.api.parameters import make_router
from kernelgate_app.api.references import Hardware
from kernelgate_app.store import leaderboards, quotas, runs, scorecards, suites

uploads, router = make_router("suites", SubmissionUpload), make_router("suites")
log = logging.getLogger(__name__)


def _or_200(model: type, meaning: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"model": model, "description": meaning}}


@router.post("/suites", status_code=201, responses=_or_200(SuiteRecord, "Unchanged"))
def register_suite(service: TheService, user: Caller, request: suites.SuiteRequest, response: Response) -> SuiteRecord:
    """Store the next version of a suite: a list of registered references."""
    with service.database.begin() as session:
        suite, is_new = suites.register(session, user, request)
        quotas.charge(session, user, service.settings, uploads=1, jobs=0)
        response.status_code = 201 if is_new else 200
        return suites.record(session, suite, user)


@router.get("/suites")
def list_suites(service: TheService, user: Reader) -> SuiteList:
    """The latest version of each suite, without its problems."""
    with service.reading() as session:
        return SuiteList(suites=[suites.summary(suite) for suite in suites.latest_versions(session)])


@router.get("/suites/{name}")
def get_suite(service: TheService, user: Reader, name: str) -> SuiteRecord:
    """`name` or `name@version`, with its problems and their screenings."""
    with service.reading() as session:
        return suites.record(session, suites.resolve(session, name), user)


@router.get("/suites/{name}/leaderboard")
def get_suite_leaderboard(
    service: TheService,
    user: Reader,
    name: str,
    hardware: Hardware = None,
    limit: Annotated[int, Query(ge=1, le=leaderboards.MOST_ENTRIES)] = leaderboards.USUAL_ENTRIES,
    every: Annotated[bool, Query(description="Every run, not only each user's best")] = False,
) -> SuiteLeaderboard:
    """Each user's best run, by fast_1. Unfinished ones come last and have no rank."""
    with service.reading() as session:
        return scorecards.leaderboard(session, suites.resolve(session, name), hardware, limit, every)


@router.post("/suites/{name}/runs", status_code=201, responses=_or_200(RunRecord, "Resumed"))
def start_run(service: TheService, user: Caller, name: str, request: runs.RunRequest, response: Response) -> RunRecord:
    """Start or resume a run. A kernel that is `pending` and has no submission awaits its file."""
    with service.database.begin() as session:
        run, is_new = runs.start(session, user, suites.resolve(session, name), request)
        quotas.charge(session, user, service.settings, uploads=1, jobs=0)
    response.status_code = 201 if is_new else 200
    return get_run(service, user, run.id)


@router.get("/runs/{run_id}")
def get_run(service: TheService, user: Reader, run_id: str, problems: bool = True) -> RunRecord:
    """Its score so far, and each problem's kernels."""
    with service.reading() as session:
        return scorecards.record(session, runs.find(session, run_id, user), problems=problems)


@uploads.put("/runs/{run_id}/kernels/{number}")
def send_kernel(service: TheService, user: Caller, run_id: str, number: int, file: UploadFile) -> SubmissionRecord:
    """Queue one of the run's kernels, unless it has a submission. The file must have the digest that was listed."""
    (source,) = intake.sources_of([file])
    with service.database.begin() as session:
        record, is_new = runs.supply(session, user, runs.find(session, run_id, user), number, source)
        if is_new:
            quotas.charge(session, user, service.settings, uploads=1, jobs=1)
    if is_new:
        service.waker.wake(record.hardware)
        log.info("accepted", extra={"submission": record.id, "reference": record.reference, "user": record.user})
    return record


@router.post("/runs/{run_id}/cancel")
def cancel_run(service: TheService, user: Caller, run_id: str) -> RunRecord:
    """End its submissions that are queued or running. For its owner and maintainers."""
    with service.database.begin() as session:
        runs.cancel(session, user, runs.find(session, run_id, user))
    return get_run(service, user, run_id)
