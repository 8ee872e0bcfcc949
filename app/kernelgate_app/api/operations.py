"""The routes for operators: liveness, readiness, metrics and workers."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from kernelgate.model.records import Fleet
from kernelgate.model.settings import MIB
from kernelgate_app.api.context import Caller, TheService
from kernelgate_app.api.parameters import gives, make_router
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import jobs, privacy, workers
from kernelgate_app.store.database import require_room

router = make_router("operations")
probes = APIRouter(tags=["operations"], responses=router.responses)


@probes.get("/healthz")
async def healthz() -> dict[str, str]:
    """The server is up. It needs no token."""
    return {"status": "ok"}


@probes.get("/readyz")
def readyz(service: TheService) -> dict[str, str]:
    """503 unless an upload would be stored, which needs the database but not the broker. It needs no token."""
    if service.stopping.is_set():
        raise RefusedError(503, "the server is stopping")
    with service.database.begin() as session:
        require_room(session, service.settings.max_upload_mb * MIB)
    return {"status": "ok", "broker": "up" if service.waker.broker_answers() else "down"}


@probes.get("/metrics", **gives("text/plain"))
def metrics(request: Request, user: Caller) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_LATEST)


@router.get("/workers")
def list_workers(service: TheService, user: Caller) -> Fleet:
    """The live workers with their hardware, and the submissions that wait."""
    with service.reading() as session:
        return Fleet(workers=workers.live(session), queues=jobs.queues(session, privacy.visible_to(user)))
