"""Holding a claim while its job runs."""

import logging
import threading
import time
from typing import Self

from sqlalchemy.exc import SQLAlchemyError

from kernelgate.model.report import Progress
from kernelgate_app.store import jobs
from kernelgate_app.store.database import Database

PROGRESS_INTERVAL_S = 0.4

log = logging.getLogger(__name__)


class LeaseLostError(Exception):
    """The job was cancelled or has gone to another worker, so going on with it is wasted work."""


class Lease:
    """Renews from a thread, which also stores the job's progress."""

    def __init__(self, database: Database, claim: jobs.Claim, seconds: float) -> None:
        self._database, self._claim, self._seconds = database, claim, seconds
        self._progress: Progress | None = None
        self._lost = False
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._renew, name="lease", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join(self._seconds)

    def report(self, progress: Progress) -> None:
        if self._lost:
            raise LeaseLostError
        self._progress = progress

    def _renew(self) -> None:
        stored, renewed = None, time.monotonic()
        while not self._lost and not self._ended.wait(min(PROGRESS_INTERVAL_S, self._seconds / 4)):
            progress = self._progress
            try:
                with self._database.begin() as session:
                    if progress == stored and time.monotonic() - renewed < self._seconds / 4:
                        self._lost = not jobs.holds(session, self._claim)
                        continue
                    self._lost = not jobs.renew(session, self._claim, self._seconds, progress)
                stored, renewed = progress, time.monotonic()
            except SQLAlchemyError as error:
                log.warning("its lease was not renewed: %s", error, extra=self._claim.for_log)
