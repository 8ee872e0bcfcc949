"""Recovery, outside the workers: jobs whose lease ran out are queued again, and waiting jobs get another wake-up."""

import logging
import threading

from sqlalchemy.exc import SQLAlchemyError

from kernelgate_app.broker import Waker
from kernelgate_app.config import ServiceSettings
from kernelgate_app.store import jobs, results
from kernelgate_app.store.database import Database

LONGEST_INTERVAL_S = 3.0

log = logging.getLogger(__name__)


def sweep(database: Database, waker: Waker, settings: ServiceSettings) -> None:
    with database.begin() as session:
        for claim, losses in jobs.count_losses(session):
            if losses < settings.max_attempts:
                jobs.requeue(session, claim)
            else:
                results.give_up(session, claim, f"its worker died or froze {losses} times")
        waiting = jobs.waiting_hardware(session)
    for hardware in waiting:
        waker.wake(hardware, reminder=True)


def sweep_until(stop: threading.Event, database: Database, waker: Waker, settings: ServiceSettings) -> None:
    while not stop.wait(min(LONGEST_INTERVAL_S, settings.lease_seconds / 2)):
        try:
            sweep(database, waker, settings)
        except SQLAlchemyError as error:
            log.warning("the sweeper cannot reach the database: %s", error)
