"""Claiming a pull request that is due, so that several servers can run the loop at once."""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlalchemy import and_, exists, func, or_, select, update
from sqlalchemy.orm import Session, aliased

from kernelgate_app.github.tables import Pull
from kernelgate_app.store.database import Database, clock

LEASE_S = 90.0  # longer than a request can take
_RENEW_EVERY_S = 10.0
LONGEST_BACKOFF_S = 900.0
MOST_FAILURES = 700  # about a week; the next event on the pull request starts it again


class LeaseLostError(Exception):
    pass


class StoppingError(Exception):
    pass


def time_of(session: Session) -> float:
    return float(session.scalars(select(clock(session))).one())


def backoff_s(failures: int, first_s: float) -> float | None:
    return min(first_s * 2.0 ** (failures - 1), LONGEST_BACKOFF_S) if failures < MOST_FAILURES else None


def wake(session: Session, pull_id: int) -> None:
    session.execute(update(Pull).where(Pull.id == pull_id).values(due_at=clock(session)))


@dataclass
class Lease:
    database: Database
    pull: Pull  # as it was when claimed
    stopping: threading.Event
    renewed_at: float = field(default_factory=time.monotonic)

    def _write(self, session: Session, **values: object) -> None:
        mine = update(Pull).where(Pull.id == self.pull.id, Pull.attempt == self.pull.attempt)
        statement = mine.values(**values).returning(Pull.id).execution_options(synchronize_session=False)
        if session.execute(statement).first() is None:
            raise LeaseLostError

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Session]:
        """It commits only if the pull request is still ours. Make no request to GitHub inside it."""
        with self.database.begin() as session:
            self._write(session, lease_ends=clock(session) + LEASE_S)
            yield session

    def before_request(self, method: str) -> None:
        """A write always makes sure of the lease; the many reads of a download only keep it alive."""
        if self.stopping.is_set():
            raise StoppingError
        if method != "GET" or time.monotonic() > self.renewed_at + _RENEW_EVERY_S:
            with self.transaction():
                self.renewed_at = time.monotonic()

    def release(self, again_s: float | None, *, failures: int = 0, pause_s: float | None = None) -> None:
        """A delivery that came meanwhile has set `due_at`, which then stands."""
        with self.database.begin() as session:
            now = time_of(session)
            due_at = func.coalesce(Pull.due_at, now + again_s) if again_s is not None else Pull.due_at
            paused_until = now + pause_s if pause_s else None
            self._write(session, lease_ends=None, due_at=due_at, failures=failures, paused_until=paused_until)


def claim(database: Database, stopping: threading.Event) -> Lease | None:
    with database.begin() as session:
        now, other = time_of(session), aliased(Pull)
        is_free = or_(and_(Pull.lease_ends.is_(None), Pull.due_at <= now), Pull.lease_ends < now)
        is_paused = exists().where(other.installation_id == Pull.installation_id, other.paused_until > now)
        first = select(Pull.id).where(is_free, ~is_paused).order_by(func.coalesce(Pull.due_at, 0)).limit(1)
        if (pull_id := session.scalar(first.with_for_update(skip_locked=True, of=Pull))) is None:
            return None
        taken = update(Pull).where(Pull.id == pull_id, is_free)  # SQLite has not locked the row
        taken = taken.values(attempt=Pull.attempt + 1, lease_ends=now + LEASE_S, due_at=None)
        pull = session.scalar(taken.returning(Pull).execution_options(synchronize_session=False))
    return Lease(database, pull, stopping) if pull else None
