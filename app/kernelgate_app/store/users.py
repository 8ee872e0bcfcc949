"""Users and their tokens. Only a token's hash is stored; tokens are random enough that a fast hash will do."""

import hashlib
import re
import secrets

from sqlalchemy import bindparam, delete, func, select, update
from sqlalchemy.orm import Session

from kernelgate.model.records import NewToken, Role, TokenRecord
from kernelgate_app.config import NAME_PATTERN, NAME_RULE
from kernelgate_app.errors import RefusedError
from kernelgate_app.store.database import insert_if_new
from kernelgate_app.store.models import Token, User, now

FIRST_ADMIN = "admin"
TOKEN_PREFIX = "kg_"  # lets secret scanners recognise a leaked one
MOST_TOKENS, MOST_LISTED, MAX_LABEL_CHARS = 1000, 10_000, 100
_RANKS: list[Role] = ["submitter", "maintainer", "admin"]
_HOLDERS = select(Token.digest, User).join(Token.user).where(Token.revoked_at.is_(None))
_HOLDERS = _HOLDERS.where(Token.digest.in_(bindparam("digests", expanding=True)))


def new_token() -> str:
    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def has_role(user: User, role: Role) -> bool:
    return user.role in _RANKS[_RANKS.index(role) :]


def require_role(user: User, role: Role, doing: str) -> None:
    if not has_role(user, role):
        raise RefusedError(403, f"{doing} needs the role {role}, and {user.name} has the role {user.role}")


def authenticate_all(session: Session, tokens: list[str]) -> list[User | None]:
    digests = [digest(token) for token in tokens]
    holders = {row[0]: row[1] for row in session.execute(_HOLDERS, {"digests": list(set(digests))})}
    return [holders.get(wanted) for wanted in digests]


def find(session: Session, name: str) -> User:
    if (found := _named(session, name)) is None:
        raise RefusedError(404, f"there is no user {name[:80]!r}")
    return found


def _named(session: Session, name: str) -> User | None:
    """In either letter case, and the exact spelling first."""
    alike = select(User).where(func.lower(User.name) == name.lower()).order_by(User.name != name)
    return session.scalar(alike.limit(1)) if name.isprintable() else None


def remove(session: Session, asker: User, name: str) -> User:
    """All their tokens stop working, so only an admin can let them in again. Their submissions stay."""
    require_role(asker, "admin", "removing a user")
    if (user := find(session, name)).name == FIRST_ADMIN:
        raise RefusedError(409, f"{FIRST_ADMIN} stays, so that the service always has an admin")
    session.execute(update(Token).where(Token.user_id == user.id, Token.revoked_at.is_(None)).values(revoked_at=now()))
    user.role = "submitter"
    return user


def everyone(session: Session) -> list[User]:
    return list(session.scalars(select(User).order_by(User.name).limit(MOST_LISTED)))


def set_role(session: Session, asker: User, name: str, role: Role) -> User:
    require_role(asker, "admin", "changing a role")
    user = find(session, name)
    if user.name == FIRST_ADMIN and role != "admin":
        raise RefusedError(409, f"{FIRST_ADMIN} stays an admin, so that the service always has one")
    user.role = role
    return user


def ensure(session: Session, name: str, role: Role) -> User:
    insert_if_new(session, User, name=name, role=role)
    return session.scalars(select(User).where(User.name == name)).one()


def create_token(session: Session, asker: User, name: str | None, role: Role | None, label: str = "") -> NewToken:
    """For the asker if `name` is None. Only an admin makes tokens for others, and thereby new users."""
    name = name or asker.name
    if name != asker.name or role not in (None, asker.role):
        require_role(asker, "admin", "creating a token for another user or role")
    if not re.fullmatch(NAME_PATTERN, name):
        raise RefusedError(422, f"a user's name is {NAME_RULE}")
    if len(label) > MAX_LABEL_CHARS or not label.isprintable():
        raise RefusedError(422, f"a token's label is at most {MAX_LABEL_CHARS} printable characters")
    if (known := _named(session, name)) is not None and known.name != name:
        raise RefusedError(409, f"there is a user {known.name}; spell it so, or choose another name")
    user = ensure(session, name, role or "submitter")
    if role not in (None, user.role):
        raise RefusedError(409, f"{name} already has the role {user.role}")
    if len(list_tokens(session, asker, name)) >= MOST_TOKENS:
        raise RefusedError(409, f"{name} has {MOST_TOKENS} tokens; revoke one first")
    secret = new_token()
    session.add(token := Token(user=user, digest=digest(secret), label=label))
    session.flush()
    return NewToken(**_record(token).model_dump(), token=secret)


def list_tokens(session: Session, asker: User, name: str | None = None) -> list[TokenRecord]:
    """Those in force. Without `name`, an admin gets everyone's, and others their own."""
    tokens = select(Token).where(Token.revoked_at.is_(None)).order_by(Token.id).limit(MOST_LISTED)
    if name not in (None, asker.name):
        require_role(asker, "admin", "listing another user's tokens")
    if name is not None or not has_role(asker, "admin"):
        tokens = tokens.where(Token.user_id == find(session, name or asker.name).id)
    return [_record(token) for token in session.scalars(tokens)]


def revoke_token(session: Session, asker: User, token_id: int) -> TokenRecord:
    token = session.get(Token, token_id) if 0 < token_id < 2**31 else None
    if token is None:
        raise RefusedError(404, f"there is no token {token_id}")
    if token.user_id != asker.id:
        require_role(asker, "admin", "revoking another user's token")
    if token.is_first:
        raise RefusedError(409, "the first admin token is replaced by starting with another KERNELGATE_ADMIN_TOKEN")
    token.revoked_at = token.revoked_at or now()
    return _record(token)


def _record(token: Token) -> TokenRecord:
    owner = {"user": token.user.name, "role": token.user.role}
    label = "first admin token" if token.is_first else token.label
    return TokenRecord.model_validate({"id": token.id, "label": label, "created_at": token.created_at, **owner})


def was_replaced(session: Session, first_token: str) -> bool:
    in_force = session.scalars(select(Token.digest).where(Token.is_first)).all()
    return bool(in_force) and digest(first_token) not in in_force


def set_first_token(session: Session, token: str) -> None:
    """The token that was set at an earlier start stops working."""
    admin = ensure(session, FIRST_ADMIN, "admin")
    session.execute(delete(Token).where(Token.is_first, Token.digest != digest(token)))
    insert_if_new(session, Token, user_id=admin.id, digest=digest(token), is_first=True)
