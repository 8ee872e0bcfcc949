"""The list of suites, one suite with its leaderboard, and one run's results."""

from fastapi import APIRouter, Response

from kernelgate.model.records import Outcome
from kernelgate_app.store import leaderboards, runs, scorecards, suites, workers
from kernelgate_app.web.access import Actor, Reader
from kernelgate_app.web.responses import page, see

MOST_SAMPLES, MOST_LISTED_KERNELS = 20, 5000

router = APIRouter()


@router.get("/suites")
def suite_list(visit: Reader) -> Response:
    with visit.service.reading() as session:
        return page(visit, "suites.html", suites=suites.latest_versions(session), runs=scorecards.counts(session))


@router.get("/suites/{name}")
def suite(visit: Reader, name: str, hardware: str | None = None, every: bool = False) -> Response:
    with visit.service.reading() as session:
        row = suites.resolve(session, name)
        board = scorecards.leaderboard(session, row, hardware, every=every)
        return page(
            visit,
            "suite.html",
            suite=suites.record(session, row, visit.user),
            title=row.title,
            versions=suites.versions(session, row.name),
            board=board,
            every=every,
            is_cut=len(board.entries) == leaderboards.USUAL_ENTRIES,
        )


@router.get("/runs/{run_id}")
def run(visit: Reader, run_id: str, outcome: Outcome | None = None) -> Response:
    with visit.service.reading() as session:
        row = runs.find(session, run_id, visit.user)
        record = scorecards.record(session, row, problems=True)
        problems = [problem for problem in record.problems if outcome in (None, problem.outcome)]
        return page(
            visit,
            "run.html",
            run=record,
            problems=problems,
            outcome=outcome,
            most_samples=min(MOST_SAMPLES, MOST_LISTED_KERNELS // max(1, len(problems))),
            may_cancel=runs.may_cancel(visit.user, row),
            is_unattended=record.hardware not in workers.live_hardware(session),
        )


@router.post("/runs/{run_id}/cancel")
def cancel(visit: Actor, run_id: str) -> Response:
    with visit.service.database.begin() as session:
        runs.cancel(session, visit.member, runs.find(session, run_id, visit.user))
    return see(f"/runs/{run_id}")
