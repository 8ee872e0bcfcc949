"""Idempotency keys: a request that is sent again gets the submissions that it made the first time."""

from datetime import timedelta

from sqlalchemy import delete
from sqlalchemy.orm import Session

from kernelgate_app.errors import RefusedError
from kernelgate_app.store.database import insert_if_new
from kernelgate_app.store.models import Receipt, User, now

KEY_PATTERN = r"[!-~]{1,200}"
KEPT = timedelta(days=7)


def exists(session: Session, user: User, key: str) -> bool:
    return session.get(Receipt, (user.id, key)) is not None


def take(session: Session, user: User, key: str, fingerprint: str, submission_ids: list[str]) -> list[str] | None:
    """None if the key is new, and now stands for these ids. A request in flight with the same key is waited for."""
    if insert_if_new(
        session, Receipt, user_id=user.id, key=key, fingerprint=fingerprint, submission_ids=submission_ids
    ):
        return None
    earlier = session.get_one(Receipt, (user.id, key))
    if earlier.fingerprint != fingerprint:
        raise RefusedError(409, "this idempotency key was used for a different request")
    return earlier.submission_ids


def forget_old(session: Session) -> None:
    session.execute(delete(Receipt).where(Receipt.created_at < now() - KEPT))
