"""Refusing a request before its body is read. FastAPI itself reads the body first, and checks afterwards."""

import re
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute

from kernelgate_app.api.context import Service, bearer_scheme
from kernelgate_app.store import quotas, receipts, users
from kernelgate_app.store.models import User


class SignedRoute(APIRoute):
    """Whatever has a body needs a token."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def admit_first(request: Request) -> Response:
            if request.method != "GET":
                service, bearer = request.app.state.service, await bearer_scheme(request)
                request.state.user = await service.caller_of(bearer)
                await self.check(service, request.state.user, request)
            return await handle(request)

        return admit_first

    async def check(self, service: Service, user: User, request: Request) -> None:
        """Further reasons to refuse."""


class ReferenceUpload(SignedRoute):
    async def check(self, service: Service, user: User, request: Request) -> None:
        users.require_role(user, "maintainer", "registering a reference")
        await run_in_threadpool(_foresee, service, user, jobs=0, key="")


class SubmissionUpload(SignedRoute):
    async def check(self, service: Service, user: User, request: Request) -> None:
        if quotas.is_near_a_limit(user, service.settings):
            await run_in_threadpool(_foresee, service, user, jobs=1, key=request.headers.get("idempotency-key", ""))


def _foresee(service: Service, user: User, jobs: int, key: str) -> None:
    with service.reading() as session:
        # A repeat adds nothing, so no limit stands in its way.
        if not (re.fullmatch(receipts.KEY_PATTERN, key) and receipts.exists(session, user, key)):
            quotas.foresee(session, user, service.settings, jobs)
