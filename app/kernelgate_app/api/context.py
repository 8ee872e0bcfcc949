"""What routes depend on: the service's parts, and who is asking."""

import threading
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy.orm import sessionmaker

from kernelgate_app.api.gathering import Gatherer
from kernelgate_app.broker import Waker
from kernelgate_app.config import ServiceSettings
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import privacy, users
from kernelgate_app.store.database import Database
from kernelgate_app.store.models import User
from kernelgate_app.watcher import Watcher


class Service:
    def __init__(self, settings: ServiceSettings, database: Database, waker: Waker) -> None:
        self.settings, self.database, self.waker = settings, database, waker
        # With no transaction to begin and end, reading saves two trips to the database.
        self.reading: Database = sessionmaker(database.kw["bind"].execution_options(isolation_level="AUTOCOMMIT"))
        for maker in (self.database, self.reading):
            maker.configure(info={privacy.PUBLIC_RULINGS: settings.public_rulings})
        self.stopping = threading.Event()
        self.watcher = Watcher(self.reading, self.stopping)
        self._holder_of: Gatherer[str, User | None] = Gatherer(self._holders)

    def user_of(self, token: str | None) -> User:
        return _signed_in(token, self._holders([token])[0] if token else None)

    async def caller_of(self, bearer: HTTPAuthorizationCredentials | None) -> User:
        token = bearer.credentials if bearer else None
        return _signed_in(token, await self._holder_of(token) if token else None)

    def _holders(self, tokens: list[str]) -> list[User | None]:
        with self.reading() as session:
            return users.authenticate_all(session, tokens)


def _signed_in(token: str | None, holder: User | None) -> User:
    if not token:
        raise RefusedError(401, "a token is needed: set KERNELGATE_TOKEN, or send Authorization: Bearer TOKEN")
    if holder is None:
        raise RefusedError(401, "the token is not valid")
    return holder


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
bearer_scheme = HTTPBearer(auto_error=False)
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(bearer_scheme)]


async def _caller(request: Request, bearer: _Bearer) -> User:
    """The API never reads the cookie, so another site cannot make a browser write through it."""
    admitted: User | None = getattr(request.state, "user", None)
    return admitted or await request.app.state.service.caller_of(bearer)


async def _reader(request: Request, bearer: _Bearer) -> User | None:
    return None if bearer is None and request.app.state.service.settings.public else await _caller(request, bearer)


Caller = Annotated[User, Depends(_caller)]
Reader = Annotated[User | None, Depends(_reader)]  # None: anyone, on a public service
