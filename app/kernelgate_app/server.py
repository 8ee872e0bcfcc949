"""The FastAPI application."""

import contextlib
import functools
import threading
from collections.abc import AsyncIterator
from importlib import metadata

from fastapi import FastAPI

from kernelgate_app import sweeper
from kernelgate_app.api import (
    access,
    evaluations,
    intake,
    kernelgym,
    metrics,
    operations,
    references,
    submissions,
    suites,
    uploads,
    waiting,
)
from kernelgate_app.api.context import Service
from kernelgate_app.api.gathering import Gatherer
from kernelgate_app.api.limits import BodyLimit
from kernelgate_app.broker import Waker
from kernelgate_app.config import ServiceSettings
from kernelgate_app.github import mounting
from kernelgate_app.store import users
from kernelgate_app.store.database import open_database
from kernelgate_app.web import site


def create_app(settings: ServiceSettings, admin_token: str) -> FastAPI:
    """Migrates the database."""
    service = Service(settings, open_database(settings), Waker(settings))
    with service.database.begin() as session:
        users.set_first_token(session, admin_token)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        parts = service.stopping, service.database, service.waker, settings
        threads = [
            threading.Thread(target=sweeper.sweep_until, args=parts, name="sweeper", daemon=True),
            threading.Thread(target=service.watcher.run, name="watcher", daemon=True),
        ]
        for thread in threads:
            thread.start()
        with github_app:
            yield
        service.stopping.set()
        threads[0].join(5)
        service.waker.close()

    app = FastAPI(
        title="kernelgate",
        summary="Checks that a kernel equals its PyTorch reference, and how much faster it is.",
        version=metadata.version("kernelgate"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    app.state.service = service
    app.state.place_order = Gatherer(functools.partial(intake.place_together, service))
    app.add_middleware(BodyLimit, max_mb=settings.max_upload_mb)
    app.state.metrics = metrics.make_registry(service)
    app.add_middleware(metrics.RequestMetrics, registry=app.state.metrics)
    # `submissions` comes before `waiting`, whose /submissions/{id} would match /submissions/export.
    for part in (uploads, submissions, waiting, evaluations, references, suites, access, operations, kernelgym):
        app.include_router(part.router)
    app.include_router(references.uploads)
    app.include_router(suites.uploads)
    app.include_router(operations.probes)
    app.include_router(kernelgym.probes)
    github_app = mounting.mount(app, service)
    site.install(app)
    return app
