"""A reference: its leaderboard, plots and source, its starter file and its badge."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel
from sqlalchemy import select
from sqlalchemy.orm import Session

from kernelgate.formats.peers.outlines import outline_of
from kernelgate.formats.source import REFERENCE_FILE
from kernelgate.model.records import LeaderboardEntry, Selection
from kernelgate.model.report import Report, Timing
from kernelgate.model.settings import validated
from kernelgate.render.text import counted, pace
from kernelgate_app.api.parameters import Version
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import leaderboards, references, rejudging, sources, submissions, suites
from kernelgate_app.store.models import ReferenceVersion, now
from kernelgate_app.web import phrases, rendering
from kernelgate_app.web.access import Actor, Member, Posted, Reader, field
from kernelgate_app.web.charts import plots
from kernelgate_app.web.charts.plots import Mark, Plot
from kernelgate_app.web.charts.scales import Scale
from kernelgate_app.web.listings import listings
from kernelgate_app.web.responses import HEADERS, download, page, see

MOST_VERSIONS, MOST_RECORDS, ENTRIES_ON_ROOFLINE = 20, 200, 4
_BADGE_CHAR_PX, _BADGE_PADDING_PX = 6.4, 14

router = APIRouter(prefix="/references/{name}")


@router.get("")
def reference(
    visit: Reader,
    name: str,
    version: Version = None,
    hardware: str | None = None,
    every: bool = False,
    benchmark: Annotated[int, Query(ge=0)] = 0,
    unchanged: bool = False,
    queued: int | None = None,
) -> Response:
    notice = "That file equals this version, so no new one was made." if unchanged else None
    notice = notice if queued is None else f"{counted(queued, 'submission').capitalize()} queued to be judged again."
    with visit.service.reading() as session:
        row = references.resolve(session, name, version)
        board = leaderboards.leaderboard(session, row, hardware, every=every)
        history = leaderboards.record_history(session, row, board.hardware)[-MOST_RECORDS:]
        records = [_mark(entry, entry.speedup.value) for entry in history if entry.speedup]
        timings, roofline = _roofline(session, board.entries, benchmark)
        versions = select(ReferenceVersion).filter_by(name=row.name).order_by(ReferenceVersion.version.desc())
        source = sources.load(session, row.digest, row.title) if visit.user else None
        scale = Scale.from_zero([1.1, *(entry.speedup.high for entry in board.entries if entry.speedup)])
        return page(
            visit,
            "reference.html",
            reference=references.record(row, anonymous=visit.user is None),
            title=row.title,
            notice=notice,
            default=references.resolve(session, row.name),
            previous=rejudging.previous(session, row),
            versions=session.scalars(versions.limit(MOST_VERSIONS)).all(),
            board=board,
            every=every,
            is_cut=len(board.entries) == leaderboards.USUAL_ENTRIES,
            scale=scale,
            ticks=scale.ticks(lambda value: f"{value:g}{phrases.TIMES}"),
            record=plots.record_plot(records, now()),
            roofline=roofline,
            timings=timings,
            benchmark=benchmark,
            source=source and listings(source, "L", [REFERENCE_FILE]),
            outline=source and outline_of(source),
            suite=suites.holding(session, row),
        )


def _mark(entry: LeaderboardEntry, value: float, *, with_user: bool = False) -> Mark:
    link = f"/submissions/{entry.submission_id}"
    name = f"{entry.user}: {entry.filename}" if with_user else entry.filename
    return Mark(value, name, link, entry.finished_at or entry.created_at)


def _roofline(session: Session, entries: list[LeaderboardEntry], benchmark: int) -> tuple[list[Timing], Plot | None]:
    """The leader's timings, and the best entries at one of its benchmarks, under the roof that its run measured.

    The others are placed by their speed-ups, as on the leaderboard: times from separate runs drift with the machine.
    """
    best = [entry for entry in entries[:ENTRIES_ON_ROOFLINE] if entry.speedup]
    rows = submissions.find_all(session, [entry.submission_id for entry in best], None, reports=True)
    runs = [Report.model_validate(row.report).timings for row in rows]
    if not runs or benchmark >= len(runs[0]) or (roof := runs[0][benchmark].roofline) is None:
        return [], None
    leader = runs[0][benchmark]
    reference_ms = leader.submission_median_ms * leader.speedup.value
    namesakes = Counter(entry.filename for entry in best)
    calls = [
        _mark(entry, reference_ms / timing.speedup.value, with_user=namesakes[entry.filename] > 1)
        for entry, timings in zip(best, runs, strict=True)
        for timing in timings
        if timing.point == leader.point
    ]
    return runs[0], plots.roofline_plot(roof, [*calls, Mark(reference_ms, "the reference")])


class _Rejudge(BaseModel):
    which: Selection = "all"


@router.post("/rejudge")
def rejudge(visit: Actor, form: Posted, name: str) -> Response:
    which = validated(_Rejudge, which=field(form, "which") or None).which
    with visit.service.database.begin() as session:  # the sweeper wakes the workers
        done = rejudging.rejudge(session, visit.member, references.resolve(session, name), None, which)
    return see(f"/references/{done.reference}?queued={done.queued}")


@router.post("/withdraw")
@router.post("/restore")
def withdraw(visit: Actor, name: str) -> Response:
    with visit.service.database.begin() as session:
        row = references.latest_or_named(session, name)
        references.withdraw(session, visit.member, row, undo=visit.request.url.path.endswith("/restore"))
    return see(f"/references/{row.title}")


@router.get("/starter.py")
def starter(visit: Member, name: str) -> Response:
    with visit.service.reading() as session:
        row = references.resolve(session, name)
        source = sources.load(session, row.digest, row.title)
    if (code := outline_of(source).starter) is None:
        raise RefusedError(404, f"no starter file can be made from the text of {row.title}")
    return download("kernel.py", code.encode())


@router.get("/source")
def reference_source(visit: Member, name: str) -> Response:
    with visit.service.reading() as session:
        row = references.resolve(session, name)
        files = sources.load(session, row.digest, row.title).files
        if len(files) == 1:
            return download(REFERENCE_FILE, files[REFERENCE_FILE])
        return download(f"{row.title}.zip", sources.archive(session, row.digest))


@router.get("/badge.svg")
def badge(visit: Reader, name: str, hardware: str | None = None) -> Response:
    with visit.service.reading() as session:
        row = references.resolve(session, name)
        board = leaderboards.leaderboard(session, row, hardware, limit=1)
    speedup = board.entries[0].speedup if board.entries else None
    value = phrases.times(speedup.value) if speedup else "passed, untimed" if board.entries else "no record"
    texts = row.title, f"{value} on {board.hardware}" if speedup else value
    widths = [round(_BADGE_CHAR_PX * len(text) + _BADGE_PADDING_PX) for text in texts]
    is_faster = speedup is not None and pace(speedup) == "faster"
    svg = rendering.render("badge.svg", texts=texts, widths=widths, padding=_BADGE_PADDING_PX, is_faster=is_faster)
    caching = {"Cache-Control": "public, max-age=60"} if visit.service.settings.public else {}
    return Response(svg, media_type="image/svg+xml", headers=HEADERS | caching)
