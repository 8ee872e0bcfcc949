"""Claiming jobs and seeing each through the judge."""

import logging
from dataclasses import dataclass

from sqlalchemy.exc import OperationalError

from kernelgate.formats.source import REFERENCE_FILE, Source
from kernelgate.judge import Judge, replay_command
from kernelgate_app.config import ServiceSettings
from kernelgate_app.store import jobs, references, results, sources, submissions
from kernelgate_app.store.database import Database
from kernelgate_app.store.jobs import Claim
from kernelgate_app.store.models import ReferenceVersion, Submission
from kernelgate_worker.lease import Lease, LeaseLostError

log = logging.getLogger(__name__)


@dataclass
class Worker:
    settings: ServiceSettings
    database: Database
    judge: Judge
    hardware: str

    def drain(self) -> None:
        """Work until the queue is empty, whichever job the wake-up was for."""
        while True:
            with self.database.begin() as session:
                claim = jobs.claim(session, self.hardware, self.settings.lease_seconds)
            if claim is None:
                return
            self._see_through(claim)

    def _see_through(self, claim: Claim) -> None:
        try:
            with Lease(self.database, claim, self.settings.lease_seconds) as lease:
                (self._judge if claim.table is Submission else self._screen)(claim, lease)
        except LeaseLostError:
            log.warning("%s has gone to another worker", claim.id)
        except OperationalError:
            raise  # the database is away; the lease will run out and the job will be queued again
        except Exception as error:
            log.exception("%s met a fault in the worker", claim.id)
            with self.database.begin() as session:
                results.give_up(session, claim, f"the worker raised {type(error).__name__}; its log has the details")
        except BaseException:  # told to stop: hand the job back now, without waiting for the lease to run out
            with self.database.begin() as session:
                jobs.requeue(session, claim)
            raise

    def _screen(self, claim: Claim, lease: Lease) -> None:
        with self.database() as session:
            row = session.get_one(ReferenceVersion, claim.id)
            reference = sources.load(session, row.digest, row.title)
        screening = self.judge.screen(reference, lease.report)
        with self.database.begin() as session:
            results.store_screening(session, claim, screening)
        log.info("%s is %s", row.title, "usable" if screening.usable else "unusable")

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
        options.resolve = self._named
        report = self.judge.verify(reference, submission, options, lease.report)
        # The replay is run on the user's own copies of the files.
        own_copy = REFERENCE_FILE if len(reference.files) == 1 else row.reference.name
        report.replay = replay_command(own_copy, row.filename, report.seed, options)
        if report.environment is not None:
            report.environment.hardware = self.hardware
        with self.database.begin() as session:
            stored = results.store_report(session, claim, report)
        ending = report.verdict if stored else "had already gone to another worker"
        log.info("%s against %s: %s in %.1f s", row.id, row.reference.title, ending, report.duration_s)
