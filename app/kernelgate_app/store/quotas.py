"""Each user's limits on rate and on unfinished submissions. They are kept in the database, so all servers agree."""

import functools
import time

from sqlalchemy import ColumnElement, Executable, bindparam, case, func, select, update
from sqlalchemy.orm import Session

from kernelgate_app.config import ServiceSettings
from kernelgate_app.errors import RefusedError
from kernelgate_app.store.database import clock
from kernelgate_app.store.jobs import UNFINISHED
from kernelgate_app.store.models import Submission, User

_WINDOW_S = 60.0
_ROUNDING_S = 0.001
_FULL_QUEUE_RETRY_S = 10


def charge(session: Session, user: User, settings: ServiceSettings, uploads: int, jobs: int) -> None:
    """For uploads just stored, which a refusal must roll back. Call it last: it locks the user's row."""
    if uploads > (most := min(settings.max_per_minute, settings.max_queued)):
        raise RefusedError(413, f"a batch of {uploads} is over this service's limit of {most}")
    given = {"user": user.id, "cost_s": _cost_s(uploads, settings), "jobs": jobs}
    owed_s, bound = session.connection().execute(_charging(clock(session)), given).one()
    _require_rate(user, settings, owed_s)
    if jobs and bound > settings.max_queued:
        # The bound only grows, so the rows are counted only when it reaches the limit.
        counted = (
            update(User)
            .where(User.id == user.id)
            .values(unfinished_bound=_require_room(session, user, settings, jobs, stored=True))
        )
        session.connection().execute(counted)


@functools.cache
def _charging(now: ColumnElement[float]) -> Executable:
    paid_until = case((User.paid_until > now, User.paid_until), else_=now) + bindparam("cost_s")
    charged = update(User).where(User.id == bindparam("user"))
    charged = charged.values(paid_until=paid_until, unfinished_bound=User.unfinished_bound + bindparam("jobs"))
    return charged.returning(User.paid_until - now, User.unfinished_bound)


def is_near_a_limit(user: User, settings: ServiceSettings) -> bool:
    """A guess without the database, by this machine's clock, at whether `foresee` is worth asking."""
    is_quick = user.paid_until + _cost_s(1, settings) - time.time() > _WINDOW_S
    return is_quick or user.unfinished_bound >= settings.max_queued


def foresee(session: Session, user: User, settings: ServiceSettings, jobs: int) -> None:
    """Refuse, before its body is read, an upload that `charge` would refuse."""
    owed_s = user.paid_until + _cost_s(1, settings) - session.scalars(select(clock(session))).one()
    _require_rate(user, settings, owed_s)
    if jobs and user.unfinished_bound + jobs > settings.max_queued:
        _require_room(session, user, settings, jobs, stored=False)


def _cost_s(uploads: int, settings: ServiceSettings) -> float:
    return uploads * _WINDOW_S / settings.max_per_minute


def _require_rate(user: User, settings: ServiceSettings, owed_s: float) -> None:
    if owed_s > _WINDOW_S + _ROUNDING_S:
        detail = f"{user.name} is over {settings.max_per_minute} uploads a minute (KERNELGATE_MAX_PER_MINUTE)"
        raise RefusedError(429, detail, retry_after_s=owed_s - _WINDOW_S)


def _require_room(session: Session, user: User, settings: ServiceSettings, jobs: int, *, stored: bool) -> int:
    theirs = Submission.status.in_(UNFINISHED), Submission.sender_id == user.id, Submission.rejudge_of.is_(None)
    unfinished = session.scalars(select(func.count()).where(*theirs)).one() - (jobs if stored else 0)
    if unfinished + jobs > settings.max_queued:
        detail = f"{user.name} has {unfinished} unfinished submissions, and may have {settings.max_queued}"
        raise RefusedError(429, f"{detail} (KERNELGATE_MAX_QUEUED)", retry_after_s=_FULL_QUEUE_RETRY_S)
    return unfinished + jobs
