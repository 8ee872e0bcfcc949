"""Who is visiting, and whether a form came from one of our own pages."""

import hmac
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Request
from starlette.datastructures import FormData

from kernelgate.model.records import Role
from kernelgate.model.settings import MIB
from kernelgate_app.api.context import Service, TheService
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import users
from kernelgate_app.store.models import User
from kernelgate_app.web import sessions

COOKIE = "kernelgate_session"
_MOST_FIELDS = 20
_MOST_UNSIGNED_BYTES = MIB  # enough to give back code that was pasted before a session ended


@dataclass(frozen=True)
class Visit:
    request: Request
    service: Service
    user: User | None
    secret: str | None = None  # the cookie's value, if that is how the user is known

    @property
    def member(self) -> User:
        if self.user is None:
            raise RefusedError(401, "sign in, or send Authorization: Bearer TOKEN")
        return self.user

    @property
    def csrf(self) -> str:
        return hmac.new(self.secret.encode(), b"csrf", "sha256").hexdigest() if self.secret else ""

    @property
    def once(self) -> str:
        return secrets.token_hex(16)

    @property
    def origin(self) -> str:
        return str(self.request.base_url).rstrip("/")

    @property
    def address(self) -> str:
        url = self.request.url
        return f"{url.path}?{url.query}" if url.query else url.path

    def has_role(self, role: Role) -> bool:
        return self.user is not None and users.has_role(self.user, role)

    def require_own(self, form: FormData) -> User:
        """A browser adds the cookie to any site's request. It adds a Bearer header to none, so that needs no proof."""
        if self.secret and not hmac.compare_digest(field(form, "csrf").encode(errors="replace"), self.csrf.encode()):
            raise RefusedError(403, "this form was opened under an earlier sign-in; check it and send it again")
        return self.member


def visit_of(request: Request, service: TheService) -> Visit:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return Visit(request, service, service.user_of(token.strip()))
    if secret := request.cookies.get(COOKIE):
        with service.reading() as session:
            if user := sessions.user_of(session, secret):
                return Visit(request, service, user, secret)
    return Visit(request, service, None)


Anyone = Annotated[Visit, Depends(visit_of)]


def _member(visit: Anyone) -> Visit:
    _ = visit.member
    return visit


def _reader(visit: Anyone) -> Visit:
    return visit if visit.service.settings.public else _member(visit)


Member = Annotated[Visit, Depends(_member)]
Reader = Annotated[Visit, Depends(_reader)]  # anyone, on a public service


def is_from_elsewhere(request: Request) -> bool:
    """Browsers send Sec-Fetch-Site only to secure origins and loopback; otherwise a POST's Origin tells."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


async def _posted(request: Request, visit: Anyone) -> AsyncIterator[FormData]:
    if is_from_elsewhere(request):
        raise RefusedError(403, "a form must be sent from this site's own pages")
    declared = request.headers.get("content-length", "")
    if not (declared.isdecimal() and int(declared) <= _MOST_UNSIGNED_BYTES):
        _member(visit)
    largest = visit.service.settings.max_upload_mb * MIB
    async with request.form(max_files=1, max_fields=_MOST_FIELDS, max_part_size=largest) as form:
        yield form


Posted = Annotated[FormData, Depends(_posted)]


def _actor(visit: Member, form: Posted) -> Visit:
    visit.require_own(form)
    return visit


Actor = Annotated[Visit, Depends(_actor)]  # signed in, and sending a form of their own


def field(form: FormData, name: str) -> str:
    value = form.get(name)
    return value if isinstance(value, str) else ""


def local_address(address: str) -> str:
    """Where to go after signing in: never another site."""
    is_plain = address.isascii() and address.isprintable() and "\\" not in address and not address.startswith("//")
    return address if is_plain and address.startswith("/") and urlsplit(address).path != "/signin" else "/"
