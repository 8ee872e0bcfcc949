"""Signed-in browsers. The cookie holds a secret of its own, never the token, and dies with the token."""

import secrets
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from kernelgate_app.errors import RefusedError
from kernelgate_app.store import users
from kernelgate_app.store.models import PageSession, Token, User, now

LIFETIME = timedelta(days=30)
MOST_PER_TOKEN = 100


def token_of(session: Session, secret: str) -> Token:
    token = session.scalar(select(Token).where(Token.digest == users.digest(secret), Token.revoked_at.is_(None)))
    if token is None:
        raise RefusedError(401, "That token is not valid.")
    return token


def begin(session: Session, token: Token) -> str:
    """The cookie's value. Expired sessions, and the oldest of a token that has too many, end here."""
    theirs = select(PageSession.digest).where(PageSession.token_id == token.id)
    surplus = theirs.order_by(PageSession.created_at.desc()).offset(MOST_PER_TOKEN - 1)
    ended = (PageSession.created_at < now() - LIFETIME) | PageSession.digest.in_(surplus)
    session.execute(delete(PageSession).where(ended).execution_options(synchronize_session=False))
    secret = secrets.token_urlsafe(32)
    session.add(PageSession(digest=users.digest(secret), token_id=token.id))
    return secret


def user_of(session: Session, secret: str) -> User | None:
    in_force = PageSession.created_at >= now() - LIFETIME, Token.revoked_at.is_(None)
    signed_in = select(User).join(Token).join(PageSession).where(*in_force)
    return session.scalar(signed_in.where(PageSession.digest == users.digest(secret)))


def end(session: Session, secret: str) -> None:
    session.execute(delete(PageSession).where(PageSession.digest == users.digest(secret)))
