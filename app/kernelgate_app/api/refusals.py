"""Every error leaves as an RFC 9457 problem document, or as a page for a browser."""

import logging
from collections.abc import Callable
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from starlette.exceptions import HTTPException

from kernelgate.model.errors import BadFileError, UsageError
from kernelgate.model.text import Text
from kernelgate_app.errors import RefusedError

MEDIA_TYPE = "application/problem+json"

log = logging.getLogger(__name__)


class Refusal(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: Text


def _refusal(error: Exception) -> Refusal:
    if isinstance(error, RefusedError):
        status, detail = error.status, str(error)
    elif isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
    elif isinstance(error, BadFileError | UsageError):
        status, detail = 422, str(error)
    elif isinstance(error, RequestValidationError):
        status, detail = 422, "; ".join(f"{item['loc'][-1]}: {item['msg']}" for item in error.errors())
    elif isinstance(error, OperationalError | PoolTimeoutError):
        log.warning("the database is unavailable: %s", error)
        status, detail = 503, "the database is unavailable; try again"
    else:
        status, detail = 500, "the service met a fault of its own; its log has the details"
    return Refusal(title=HTTPStatus(status).phrase, status=status, detail=detail)


def install(app: FastAPI, as_page: Callable[[Request, Refusal], Response]) -> None:
    def answer(request: Request, error: Exception) -> Response:
        refusal = _refusal(error)
        if "text/html" in request.headers.get("accept", "") and not request.url.path.startswith("/api/"):
            response = as_page(request, refusal)
        else:
            response = JSONResponse(refusal.model_dump(), refusal.status, media_type=MEDIA_TYPE)
        response.headers.update(getattr(error, "headers", None) or {})
        if refusal.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        if refusal.status == 503:
            response.headers.setdefault("Retry-After", "1")
        return response

    known = RefusedError, HTTPException, BadFileError, UsageError, RequestValidationError, OperationalError
    for kind in (*known, PoolTimeoutError, Exception):
        app.add_exception_handler(kind, answer)
