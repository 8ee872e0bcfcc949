"""Telling the service that this worker is alive, and what it is doing."""

import contextlib
import logging
import secrets
import threading
import time
from collections.abc import Callable

from sqlalchemy.exc import SQLAlchemyError

from kernelgate.model.records import WorkerRecord
from kernelgate_app.store import workers
from kernelgate_app.store.database import Database

_LOOK_S, _EXAMINE_S = 1.0, 5.0

log = logging.getLogger(__name__)


class Presence:
    """Writes from a thread, so that it adds nothing to a job's time."""

    def __init__(
        self, database: Database, record: WorkerRecord, seconds: float, examine: Callable[[], str | None]
    ) -> None:
        """`examine` says what is still wrong with a worker that has had trouble."""
        self.record, self._examine = record, examine
        self._database, self._seconds, self._id = database, seconds, secrets.token_hex(8)
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._renew, name="presence", daemon=True)

    def start(self) -> None:
        """It may be called again, as Celery does after losing the broker."""
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        self._ended.set()
        if self._thread.is_alive():
            self._thread.join(self._seconds)
        with contextlib.suppress(SQLAlchemyError), self._database.begin() as session:
            workers.leave(session, self._id)

    def _renew(self) -> None:
        stored, renewed, examined = None, 0.0, 0.0
        while not self._ended.is_set():
            if self.record.trouble is not None and time.monotonic() - examined >= _EXAMINE_S:
                self.record.trouble, examined = self._examine(), time.monotonic()
            record = self.record.model_copy()
            if record != stored or time.monotonic() - renewed >= self._seconds / 4:
                try:
                    with self._database.begin() as session:
                        workers.announce(session, self._id, record, self._seconds)
                    stored, renewed = record, time.monotonic()
                except SQLAlchemyError as error:
                    log.warning("this worker cannot say that it is alive: %s", error)
            self._ended.wait(min(_LOOK_S, self._seconds / 4))
