"""Recovery, outside the workers: jobs whose lease ran out are queued again, and waiting jobs get another wake-up."""

import logging
import threading
import time

from sqlalchemy.exc import SQLAlchemyError

from kernelgate_app.broker import Waker
from kernelgate_app.config import ServiceSettings
from kernelgate_app.store import jobs, receipts, results, workers
from kernelgate_app.store.database import Database

LONGEST_INTERVAL_S = 3.0
TIDY_INTERVAL_S = 3600.0

log = logging.getLogger(__name__)


def sweep(database: Database, waker: Waker, settings: ServiceSettings) -> None:
    with database.begin() as session:
        lost = jobs.count_losses(session)
        for claim, losses in lost:
            if losses < settings.max_attempts:
                jobs.requeue(session, claim)
            else:
                results.give_up(session, claim, f"its worker died or froze {losses} times")
        waiting = jobs.waiting_hardware(session)
    for claim, losses in lost:  # only now is it so
        if losses < settings.max_attempts:
            log.warning("queued again: its lease ran out", extra=claim.for_log)
        else:
            log.error("given up: its worker died or froze %d times", losses, extra=claim.for_log)
    for hardware in waiting:
        waker.wake(hardware)


def tidy(database: Database) -> None:
    with database.begin() as session:
        receipts.forget_old(session)
        workers.forget_silent(session)


def sweep_until(stop: threading.Event, database: Database, waker: Waker, settings: ServiceSettings) -> None:
    tidy_at = time.monotonic()
    while not stop.wait(min(LONGEST_INTERVAL_S, settings.lease_seconds / 2)):
        try:
            sweep(database, waker, settings)
            if time.monotonic() >= tidy_at:
                tidy(database)
                tidy_at = time.monotonic() + TIDY_INTERVAL_S
        except SQLAlchemyError as error:
            log.warning("the sweeper cannot reach the database: %s", error)
        except Exception:  # without this thread, nothing would be recovered
            log.exception("the sweeper met a fault")
