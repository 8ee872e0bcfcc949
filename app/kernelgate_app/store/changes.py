"""Hearing of commits by other processes, without querying any table."""

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from kernelgate_app.store.database import CHANGES_CHANNEL, Database

_SQLITE_LOOK_S = 0.004


@contextlib.contextmanager
def listening(database: Database) -> Iterator[Callable[[float], None]]:
    """Gives a function that returns once a job may have changed since its last call, or after that many seconds."""
    engine = database.kw["bind"]
    with contextlib.closing(engine.raw_connection()) as pooled:
        connection = pooled.driver_connection
        pooled.detach()
        if engine.dialect.name == "sqlite":
            yield _SqliteCommits(connection).wait
        else:
            connection.autocommit = True
            connection.execute(f"LISTEN {CHANGES_CHANNEL}")
            yield partial(_wait_for_notice, connection)


def _wait_for_notice(connection: Any, seconds: float) -> None:
    list(connection.notifies(timeout=seconds, stop_after=1))


class _SqliteCommits:
    def __init__(self, connection: Any) -> None:
        self._connection, self._version = connection, None

    def wait(self, seconds: float) -> None:
        deadline, before = time.monotonic() + seconds, self._version
        while True:
            (self._version,) = self._connection.execute("PRAGMA data_version").fetchone()
            if self._version != before or time.monotonic() >= deadline:
                return
            time.sleep(_SQLITE_LOOK_S)
