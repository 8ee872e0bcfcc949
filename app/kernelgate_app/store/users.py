"""Users and their tokens. Only a token's hash is stored; tokens are random enough that a fast hash will do."""

import hashlib
import secrets

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from kernelgate.records import Role
from kernelgate_app.errors import RefusedError
from kernelgate_app.store.database import insert_if_new
from kernelgate_app.store.models import Token, User

FIRST_ADMIN = "admin"
TOKEN_PREFIX = "kg_"  # lets secret scanners recognise a leaked one
_RANKS: list[Role] = ["submitter", "maintainer", "admin"]


def new_token() -> str:
    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def has_role(user: User, role: Role) -> bool:
    return user.role in _RANKS[_RANKS.index(role) :]


def authenticate(session: Session, token: str) -> User | None:
    return session.scalar(select(User).join(Token).where(Token.digest == _digest(token)))


def _ensure_user(session: Session, name: str, role: Role) -> User:
    insert_if_new(session, User, name=name, role=role)
    return session.scalars(select(User).where(User.name == name)).one()


def create_token(session: Session, name: str, role: Role | None) -> tuple[User, str]:
    user = _ensure_user(session, name, role or "submitter")
    if role not in (None, user.role):
        raise RefusedError(409, f"{name} already has the role {user.role}")
    token = new_token()
    session.add(Token(user_id=user.id, digest=_digest(token)))
    return user, token


def set_first_token(session: Session, token: str) -> None:
    """The token that was set at an earlier start stops working."""
    admin = _ensure_user(session, FIRST_ADMIN, "admin")
    session.execute(delete(Token).where(Token.is_first, Token.digest != _digest(token)))
    insert_if_new(session, Token, user_id=admin.id, digest=_digest(token), is_first=True)
