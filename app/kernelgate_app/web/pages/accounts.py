"""Signing in and out, tokens, and people."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel
from sqlalchemy import select

from kernelgate.model.records import NewToken, Role
from kernelgate.model.settings import validated
from kernelgate_app.errors import RefusedError
from kernelgate_app.store import receipts, users
from kernelgate_app.store.models import Token
from kernelgate_app.web import sessions
from kernelgate_app.web.access import (
    COOKIE,
    Actor,
    Anyone,
    Member,
    Posted,
    Visit,
    field,
    is_from_elsewhere,
    local_address,
)
from kernelgate_app.web.responses import page, see

_DONE = {"role": "The role is saved.", "removed": "Their tokens and sign-ins have ended. Their submissions stay."}

router = APIRouter()


class _Choice(BaseModel):
    role: Role | None = None


@router.get("/signin")
def sign_in_by_link(visit: Anyone, token: str = "", destination: Annotated[str, Query(alias="next")] = "/") -> Response:
    if not token:
        return page(visit, "signin.html", destination=local_address(destination), mistake=None, offered=None)
    # Another site could sign a visitor in as a user of its own, and so collect what they upload next.
    return _sign_in(visit, token, destination, ask_first=is_from_elsewhere(visit.request))


@router.post("/signin")
def sign_in_by_form(visit: Anyone, form: Posted) -> Response:
    return _sign_in(visit, field(form, "token").strip(), field(form, "next"))


def _sign_in(visit: Visit, secret: str, destination: str, ask_first: bool = False) -> Response:
    destination = local_address(destination)
    with visit.service.database.begin() as session:
        try:
            token = sessions.token_of(session, secret)
        except RefusedError as error:
            return page(visit, "signin.html", error.status, destination=destination, mistake=str(error), offered=None)
        if ask_first:
            return page(visit, "signin.html", destination=destination, mistake=None, offered=(token.user.name, secret))
        if visit.secret:
            sessions.end(session, visit.secret)
        cookie = sessions.begin(session, token)
    response, lifetime_s = see(destination), int(sessions.LIFETIME.total_seconds())
    secure = "https" in (visit.request.url.scheme, visit.request.headers.get("x-forwarded-proto"))
    response.set_cookie(COOKIE, cookie, lifetime_s, httponly=True, samesite="lax", secure=secure)
    return response


@router.post("/signout")
def sign_out(visit: Anyone, form: Posted) -> Response:
    if {"sec-fetch-site", "origin"}.isdisjoint(visit.request.headers):
        visit.require_own(form)  # otherwise the browser vouches for it, also in a tab from an earlier sign-in
    with visit.service.database.begin() as session:
        sessions.end(session, visit.secret or "")
    response = see("/" if visit.service.settings.public else "/signin")
    response.delete_cookie(COOKIE, httponly=True, samesite="lax")
    return response


@router.get("/tokens")
def tokens(visit: Member, done: str = "") -> Response:
    return _tokens_page(visit, done=_DONE.get(done, ""))


def _tokens_page(
    visit: Visit, made: NewToken | None = None, refusal: RefusedError | None = None, done: str = "", **typed: str
) -> Response:
    with visit.service.reading() as session:
        listed = users.list_tokens(session, visit.member)
        permanent = session.scalars(select(Token.id).where(Token.is_first)).all()
        people = users.everyone(session) if visit.has_role("admin") else []
    status = refusal.status if refusal else 201 if made else 200
    outcome = {"made": made, "mistake": refusal and str(refusal), "typed": typed, "done": done}
    return page(visit, "tokens.html", status, tokens=listed, permanent=permanent, people=people, **outcome)


@router.post("/tokens")
def create_token(visit: Actor, form: Posted) -> Response:
    typed = {name: field(form, name).strip() for name in ("user", "role", "label")}
    role = validated(_Choice, role=typed["role"] or None).role
    try:
        with visit.service.database.begin() as session:
            if key := receipts.of_form(field(form, "once"), typed):
                receipt = {"user_id": visit.member.id, "key": key, "fingerprint": "", "submission_ids": []}
                if not receipts.take(session, [receipt]):
                    raise RefusedError(409, "that token has been made already, and is not shown again")
            made = users.create_token(session, visit.member, typed["user"] or None, role, typed["label"])
            if made.role == "admin" and role is None:
                raise RefusedError(
                    422, f"this would be an admin's token, for {made.user}; name another user, or choose the role admin"
                )
    except RefusedError as error:
        return _tokens_page(visit, None, error, **typed)
    return _tokens_page(visit, made)


@router.post("/tokens/{token_id}/revoke")
def revoke_token(visit: Actor, token_id: int) -> Response:
    with visit.service.database.begin() as session:
        users.revoke_token(session, visit.member, token_id)
    return see("/tokens")


@router.post("/users/{name}/role")
def set_role(visit: Actor, form: Posted, name: str) -> Response:
    role = validated(_Choice, role=field(form, "role")).role
    with visit.service.database.begin() as session:
        users.set_role(session, visit.member, name, role or "submitter")
    return see("/tokens?done=role")


@router.post("/users/{name}/remove")
def remove_user(visit: Actor, name: str) -> Response:
    with visit.service.database.begin() as session:
        users.remove(session, visit.member, name)
    return see("/tokens?done=removed")
