"""Refusing a request before its body is read. FastAPI itself reads the body first, and checks afterwards."""

import re
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from sqlalchemy.orm import Session

from kernelgate_app.api.context import Service, authenticate, bearer_scheme
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import quotas, receipts, users
from kernelgate_app.store.models import User


class SignedRoute(APIRoute):
    """Whatever has a body needs a token."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def admit_first(request: Request) -> Response:
            if request.method != "GET":
                bearer = await bearer_scheme(request)
                request.state.user = await run_in_threadpool(self._admit, request, bearer.credentials if bearer else "")
            return await handle(request)

        return admit_first

    def _admit(self, request: Request, token: str) -> User:
        service: Service = request.app.state.service
        with service.reading() as session:
            user = authenticate(session, token)
            self.check(session, service, user, request)
        return user

    def check(self, session: Session, service: Service, user: User, request: Request) -> None:
        """Further reasons to refuse."""


class ReferenceUpload(SignedRoute):
    def check(self, session: Session, service: Service, user: User, request: Request) -> None:
        users.require_role(user, "maintainer", "registering a reference")
        quotas.foresee(session, user, service.settings, jobs=0)


class SubmissionUpload(SignedRoute):
    def check(self, session: Session, service: Service, user: User, request: Request) -> None:
        try:
            quotas.foresee(session, user, service.settings, jobs=1)
        except RefusedError:
            key = request.headers.get("idempotency-key", "")
            if not (re.fullmatch(receipts.KEY_PATTERN, key) and receipts.exists(session, user, key)):
                raise  # a repeat adds nothing, so no limit stands in its way
