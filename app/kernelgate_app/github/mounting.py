"""Adding the App to the server."""

import contextlib
from contextlib import AbstractContextManager

from fastapi import FastAPI

from kernelgate_app.api.context import Service
from kernelgate_app.github import routes, settings
from kernelgate_app.github.bot import Bot


def mount(app: FastAPI, service: Service) -> AbstractContextManager[None]:
    """The loop runs inside the context that this returns. Without settings there is none, and the routes say so."""
    given = settings.from_environment()
    app.state.github = bot = Bot(given, service.database, service.waker) if given else None
    app.include_router(routes.router)
    return bot.running() if bot else contextlib.nullcontext()
