"""Pages as responses, under a content security policy that allows only our own files."""

import contextlib
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from kernelgate_app.api.refusals import Refusal
from kernelgate_app.errors import RefusedError
from kernelgate_app.web import rendering
from kernelgate_app.web.access import Visit, local_address, visit_of

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # under no-referrer, our own forms would send `Origin: null`
    "Cache-Control": "no-store",
}


def page(visit: Visit, template: str, status: int = 200, **values: Any) -> Response:
    def varied(**changes: object) -> str:
        """This page's address, with some of its query changed."""
        query = {name: value for name, value in {**visit.request.query_params, **changes}.items() if value}
        return f"{visit.request.url.path}?{urlencode(query)}".rstrip("?")

    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return HTMLResponse(rendering.render(template, visit=visit, varied=varied, **values), status, HEADERS | challenge)


def see(address: str) -> Response:
    return RedirectResponse(address, 303, HEADERS)


def download(name: str, content: bytes) -> Response:
    """`name` is ours, never an uploaded one."""
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, media_type="application/octet-stream", headers=headers)


def refusal_page(request: Request, refusal: Refusal) -> Response:
    visit = Visit(request, request.app.state.service, None)
    if refusal.status == 401:
        destination = local_address(visit.address) if request.method == "GET" else "/"
        return page(visit, "signin.html", 401, destination=destination, mistake=None, offered=None)
    if refusal.status < 500:  # otherwise the database may be what failed
        with contextlib.suppress(RefusedError):
            visit = visit_of(request, visit.service)
    return page(visit, "refusal.html", refusal.status, refusal=refusal)
