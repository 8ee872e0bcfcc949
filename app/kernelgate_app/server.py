"""The FastAPI application."""

import contextlib
import threading
from collections.abc import AsyncIterator
from importlib import metadata

from fastapi import FastAPI

from kernelgate_app import sweeper
from kernelgate_app.api import routes
from kernelgate_app.api.context import Service
from kernelgate_app.api.limits import BodyLimit
from kernelgate_app.broker import Waker
from kernelgate_app.config import ServiceSettings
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
        sweeping = threading.Thread(target=sweeper.sweep_until, args=parts, name="sweeper", daemon=True)
        sweeping.start()
        yield
        service.stopping.set()
        sweeping.join(5)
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
    app.add_middleware(BodyLimit, max_mb=settings.max_upload_mb)
    app.include_router(routes.router)
    site.install(app)

    @app.get("/healthz")
    async def healthz() -> dict[str, str]:
        """The server is up. It needs no token."""
        return {"status": "ok"}

    return app
