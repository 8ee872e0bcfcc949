"""Claiming jobs and seeing each through the judge."""

import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from kernelgate.formats.sizing import SIZING_FILE
from kernelgate.formats.source import REFERENCE_FILE, Source
from kernelgate.judge.pipeline import Judge
from kernelgate.model.records import WorkerRecord
from kernelgate_app.broker import Waker
from kernelgate_app.config import ServiceSettings
from kernelgate_app.store import jobs, references, results, sources, submissions
from kernelgate_app.store.database import Database, is_outage
from kernelgate_app.store.jobs import Claim
from kernelgate_app.store.models import ReferenceVersion, Submission
from kernelgate_worker import health
from kernelgate_worker.lease import Lease, LeaseLostError

_OUTAGE_S, _RETRY_S = 120.0, 0.5  # how long a finished result waits for the database, and how often it asks
_OTHERS_FIRST_S = 1.0

log = logging.getLogger(__name__)


@dataclass
class Worker:
    settings: ServiceSettings
    database: Database
    judge: Judge
    waker: Waker
    record: WorkerRecord
    is_busy: bool = False
    is_leaving: bool = False  # it finishes the job in hand, and takes no other

    def drain(self) -> None:
        """Work until the queue is empty, whichever job the wake-up was for."""
        self.is_busy, is_first = True, True
        try:
            while not self.is_leaving and self.record.trouble is None:
                with self.database.begin() as session:
                    claim = jobs.claim(session, self.record.hardware, self.settings.lease_seconds)
                    # One wake-up may stand for many jobs, so each worker that wakes passes it on.
                    waiting = jobs.waiting_hardware(session) if claim and is_first else set()
                if claim is None:
                    return
                for hardware in waiting:
                    self.waker.wake(hardware)
                is_first = False
                self._see_through(claim)
        except DBAPIError as error:
            if not is_outage(error):
                raise
            log.warning("the database is away, and the sweeper will recover what this worker held: %s", error.orig)
        finally:
            self.is_busy = False

    def _see_through(self, claim: Claim) -> None:
        try:
            with Lease(self.database, claim, self.settings.lease_seconds) as lease:
                (self._judge if claim.table is Submission else self._screen)(claim, lease)
        except LeaseLostError:
            log.warning("dropped: it was cancelled, or has gone to another worker", extra=claim.for_log)
        except Exception as error:
            if is_outage(error):
                raise
            log.exception("met a fault in the worker", extra=claim.for_log)
            reason = f"the worker raised {type(error).__name__}; its log has the details"
            if not self._hand_back(claim):
                self._write(lambda session: results.give_up(session, claim, reason))
        except BaseException:  # told to stop: hand the job back now, without waiting for the lease to run out
            try:
                with self.database.begin() as session:
                    jobs.requeue(session, claim)
                log.info("handed back", extra=claim.for_log)
            except DBAPIError as error:
                log.warning("not handed back, so its lease must run out: %s", error.orig, extra=claim.for_log)
            raise
        finally:
            self.record.job = None

    def _hand_back(self, claim: Claim) -> bool:
        """After a fault of the service's. False if the job has had its attempts, of which a sick worker uses none."""
        if trouble := health.trouble(self.judge):
            self.record.trouble = trouble
            log.error("this worker takes no jobs for now: %s", trouble)
            self._write(lambda session: jobs.requeue(session, claim))
        elif not self._write(lambda session: results.try_again(session, claim, self.settings.max_attempts)):
            return False
        log.warning("handed back after a fault of the service's", extra=claim.for_log)
        with contextlib.suppress(OSError):  # the sweeper wakes workers too
            self.waker.wake(self.record.hardware)
        time.sleep(_OTHERS_FIRST_S)
        return True

    def _write(self, write: Callable[[Session], bool]) -> bool:
        """Outlasts a restart of the database. The fence makes it safe to repeat."""
        deadline = time.monotonic() + _OUTAGE_S
        while True:
            try:
                with self.database.begin() as session:
                    return write(session)
            except DBAPIError as error:
                if not is_outage(error) or time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_S)

    def _screen(self, claim: Claim, lease: Lease) -> None:
        with self.database() as session:
            row = session.get_one(ReferenceVersion, claim.id)
            reference = sources.load(session, row.digest, row.title)
        self.record.job = row.title
        screening = self.judge.screen(reference, lease.report)
        self._write(lambda session: results.store_screening(session, claim, screening))
        log.info("screened as %s", "usable" if screening.usable else "unusable", extra={"reference": row.title})

    def _named(self, title: str) -> Source:
        with self.database() as session:
            row = references.resolve(session, title)
            return sources.load(session, row.digest, row.title)

    def _judge(self, claim: Claim, lease: Lease) -> None:
        with self.database() as session:
            row = session.get_one(Submission, claim.id)
            reference = sources.load(session, row.reference.digest, row.reference.title)
            submission = sources.load(session, row.digest, row.filename)
            options = submissions.options_of(session, row, self.settings.timeout)
        options.resolve, self.record.job = self._named, row.id
        about = claim.for_log | {"reference": row.reference.title}
        log.info("started", extra=about)
        # The replay is run on the user's own copies of the files.
        is_one_file = reference.files.keys() <= {REFERENCE_FILE, SIZING_FILE}
        options.reference_path = row.reference.unlisted_as or (REFERENCE_FILE if is_one_file else row.reference.name)
        options.hardware = self.record.hardware
        report = self.judge.verify(reference, submission, options, lease.report)
        if report.at_fault == "service" and self._hand_back(claim):
            return
        if not self._write(lambda session: results.store_report(session, claim, report)):
            raise LeaseLostError
        log.info("judged", extra=about | {"verdict": report.verdict, "duration_s": round(report.duration_s, 3)})
