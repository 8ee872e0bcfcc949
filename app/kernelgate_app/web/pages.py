"""The pages. Jinja escapes everything, and the content security policy allows no script at all."""

from typing import Annotated, Any

import jinja2
from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from kernelgate import text
from kernelgate_app.api.context import COOKIE, Service, TheService, Visitor
from kernelgate_app.api.parameters import Version
from kernelgate_app.api.problems import Problem
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import leaderboards, references, submissions

RECENT_SUBMISSIONS = 25
_SESSION_S = 30 * 86_400
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

router = APIRouter(include_in_schema=False)
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("kernelgate_app.web"), autoescape=True, undefined=jinja2.StrictUndefined
)


def _page(template: str, status: int = 200, **values: Any) -> Response:
    return HTMLResponse(_templates.get_template(template).render(text=text, **values), status, _HEADERS)


def problem_page(request: Request, problem: Problem) -> Response:
    if problem.status == 401:
        return _page("signin.html", 401, user=None, refused=request.url.path == "/signin")
    return _page("problem.html", problem.status, user=None, problem=problem)


def _sign_in(request: Request, service: Service, token: str) -> Response:
    service.user_of(token)
    response = RedirectResponse("/", 303, _HEADERS)
    response.set_cookie(COOKIE, token, _SESSION_S, httponly=True, samesite="lax", secure=request.url.scheme == "https")
    return response


@router.get("/signin")
def sign_in_by_link(request: Request, service: TheService, token: str = "") -> Response:
    return _sign_in(request, service, token) if token else _page("signin.html", user=None, refused=False)


@router.post("/signin")
def sign_in_by_form(request: Request, service: TheService, token: Annotated[str, Form()] = "") -> Response:
    if request.headers.get("sec-fetch-site") == "cross-site":
        raise RefusedError(403, "sign in from this site's own form")
    return _sign_in(request, service, token.strip())


@router.get("/")
def home(service: TheService, user: Visitor) -> Response:
    with service.database() as session:
        latest, recent = references.latest_versions(session), submissions.recent(session, RECENT_SUBMISSIONS)
        return _page("home.html", user=user, references=latest, recent=recent)


@router.get("/references/{name}")
def reference(
    service: TheService, user: Visitor, name: str, version: Version = None, hardware: str | None = None
) -> Response:
    with service.database() as session:
        row = references.resolve(session, name, version)
        board, latest = leaderboards.leaderboard(session, row, hardware), references.resolve(session, row.name)
        return _page("reference.html", user=user, reference=references.record(row), board=board, latest=latest.version)


@router.get("/submissions/{submission_id}")
def submission(service: TheService, user: Visitor, submission_id: str) -> Response:
    with service.database() as session:
        record = submissions.record(submissions.find(session, submission_id), user)
    return _page("submission.html", user=user, submission=record, report=record.report)
