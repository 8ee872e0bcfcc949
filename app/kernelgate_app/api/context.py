"""What routes depend on: the service's parts, and who is asking."""

import threading
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from kernelgate_app.broker import Waker
from kernelgate_app.config import ServiceSettings
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import users
from kernelgate_app.store.database import Database
from kernelgate_app.store.models import User

COOKIE = "kernelgate_session"


@dataclass(frozen=True)
class Service:
    settings: ServiceSettings
    database: Database
    waker: Waker
    stopping: threading.Event = field(default_factory=threading.Event)

    def user_of(self, token: str | None) -> User:
        if not token:
            raise RefusedError(401, "a token is needed: set KERNELGATE_TOKEN, or send Authorization: Bearer TOKEN")
        with self.database() as session:
            if (user := users.authenticate(session, token)) is None:
                raise RefusedError(401, "the token is not valid")
        return user


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _caller(service: TheService, bearer: _Bearer) -> User:
    """The API never reads the cookie, so another site cannot make a browser write through it."""
    return service.user_of(bearer.credentials if bearer else None)


def _reader(service: TheService, bearer: _Bearer) -> User | None:
    return None if bearer is None and service.settings.public else _caller(service, bearer)


def _visitor(request: Request, service: TheService, bearer: _Bearer) -> User:
    return service.user_of(bearer.credentials if bearer else request.cookies.get(COOKIE))


Caller = Annotated[User, Depends(_caller)]
Reader = Annotated[User | None, Depends(_reader)]  # None: anyone, on a public service
Visitor = Annotated[User, Depends(_visitor)]
