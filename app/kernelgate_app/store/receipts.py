"""Idempotency keys: a request that is sent again gets the submissions that it made the first time."""

import hashlib
from datetime import timedelta
from typing import Any

from sqlalchemy import delete
from sqlalchemy.orm import Session

from kernelgate_app.errors import RefusedError
from kernelgate_app.store.database import insert_new
from kernelgate_app.store.models import Receipt, User, now

KEY_PATTERN = r"[!-~]{1,200}"
KEPT = timedelta(days=7)


def of_form(once: str, content: object) -> str | None:
    return f"form/{hashlib.sha256(repr((once, content)).encode()).hexdigest()}" if once else None


def exists(session: Session, user: User, key: str) -> bool:
    return session.get(Receipt, (user.id, key)) is not None


def take(session: Session, receipts: list[dict[str, Any]]) -> bool:
    """Whether all the keys were new. A request in flight with one of them is waited for."""
    in_order = sorted(receipts, key=lambda receipt: (receipt["user_id"], receipt["key"]))
    return insert_new(session, Receipt, in_order) == len(receipts)


def earlier(session: Session, receipt: dict[str, Any]) -> list[str]:
    """The submissions that its key first made."""
    first = session.get_one(Receipt, (receipt["user_id"], receipt["key"]))
    if first.fingerprint != receipt["fingerprint"]:
        raise RefusedError(409, "this idempotency key was used for a different request")
    return first.submission_ids


def forget_old(session: Session) -> None:
    session.execute(delete(Receipt).where(Receipt.created_at < now() - KEPT))
