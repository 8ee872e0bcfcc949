"""The home page: references, recent verdicts, the queue and the workers."""

from fastapi import APIRouter, Response

from kernelgate.formats.source import REFERENCE_FILE, Source
from kernelgate_app.store import jobs, leaderboards, listing, privacy, references, suites, workers
from kernelgate_app.store.listing import Filters
from kernelgate_app.web.access import Reader
from kernelgate_app.web.listings import listings
from kernelgate_app.web.responses import page

MOST_REFERENCES, RECENT_VERDICTS, MOST_WAITING = 50, 12, 6
EXAMPLE = b"""\
import torch

def reference(x):
    return x.softmax(-1)

def make_inputs(rows, cols):
    return (torch.randn(rows, cols),)

DOMAIN = {"rows": range(1, 9), "cols": range(1, 1200)}
BENCHMARKS = [{"rows": 1024, "cols": 1024}]
"""

router = APIRouter()


@router.get("/")
def overview(visit: Reader, q: str = "") -> Response:
    with visit.service.reading() as session:
        registered = references.defaults(session)
        matching = [row for row in registered if q.strip().lower() in row.name.lower()]
        all_suites = suites.latest_versions(session)
        if not q.strip():  # a suite's hundreds of problems would bury the other references
            theirs = suites.own_references(session)
            matching = [row for row in matching if row.name not in theirs]
        shown = matching[:MOST_REFERENCES]
        running, queued, recent = (
            listing.page(
                session, visit.user, Filters.model_validate({"status": status, "is_evaluation": False}), limit=limit
            ).submissions
            for status, limit in (("running", MOST_WAITING), ("queued", MOST_WAITING), ("done", RECENT_VERDICTS))
        )
        return page(
            visit,
            "overview.html",
            q=q,
            example=listings(Source("example", {REFERENCE_FILE: EXAMPLE}), "L"),
            registered=len(registered),
            matching=len(matching),
            references=shown,
            suites=all_suites[:MOST_REFERENCES],
            fastest=leaderboards.fastest(session, shown),
            recent=recent,
            waiting=[*running, *queued][:MOST_WAITING],
            queues=jobs.queues(session, privacy.visible_to(visit.user)),
            workers=workers.live(session),
        )
