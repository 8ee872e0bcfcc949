"""The loop. Each turn takes one pull request: its deliveries, then its run, then its outbox."""

import contextlib
import itertools
import logging
import threading
from collections.abc import Iterator

from sqlalchemy.exc import SQLAlchemyError

from kernelgate_app.broker import Waker
from kernelgate_app.gate.forge import RATE_LIMIT_PAUSE_S, ForgeError
from kernelgate_app.github import deliveries, leases, missed, outbox, runs
from kernelgate_app.github.leases import Lease, LeaseLostError, StoppingError
from kernelgate_app.github.remote import App, Repository
from kernelgate_app.github.settings import GitHubSettings
from kernelgate_app.store.database import Database

THREADS = 3  # one large download must not hold up every other pull request
_STOP_TIMEOUT_S = 3.0
_MOST_DOUBLINGS = 5  # of the pause after a rate limit that names none

log = logging.getLogger(__name__)


class Bot:
    def __init__(self, settings: GitHubSettings, database: Database, waker: Waker) -> None:
        self.settings, self.database, self._waker = settings, database, waker
        self._app = App(settings)
        self._stopping, self._nudged = threading.Event(), threading.Event()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        threads = [threading.Thread(target=self._work, name="github", daemon=True) for _ in range(THREADS)]
        threads.append(threading.Thread(target=self._catch_up, name="github", daemon=True))
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            self.nudge()
            for thread in threads:
                thread.join(_STOP_TIMEOUT_S)
            self._app.http.close()

    def nudge(self) -> None:
        self._nudged.set()

    def _catch_up(self) -> None:
        """Once the server listens."""
        for failures in itertools.count(1):
            if self._stopping.wait(leases.backoff_s(failures, self.settings.pause_seconds)):
                return
            try:
                missed.ask_again(self._app)
                return
            except ForgeError as error:
                log.warning("missed webhooks could not be asked for: %s", error)
                if not error.is_passing:
                    return

    def _work(self) -> None:
        while not self._stopping.is_set():
            try:
                if self.take_turn():
                    continue
            except SQLAlchemyError as error:
                log.warning("the GitHub App cannot reach the database: %s", error)
            if self._nudged.wait(self.settings.pause_seconds) and not self._stopping.is_set():
                self._nudged.clear()

    def take_turn(self) -> bool:
        """False if nothing was due."""
        if (lease := leases.claim(self.database, self._stopping)) is None:
            return False
        with contextlib.suppress(LeaseLostError):
            try:
                again_s = self._see_to(lease)
            except StoppingError:
                lease.release(0)
            except LeaseLostError:
                raise
            except Exception as error:
                self._retry_later(lease, error)
            else:
                lease.release(again_s)
        return True

    def _see_to(self, lease: Lease) -> float | None:
        """The seconds until it needs another turn."""
        repository, pause_s = Repository(self._app, lease.pull, lease.before_request), self.settings.pause_seconds
        if deliveries.handle(lease, repository, self.settings):
            return 0
        is_running = runs.advance(lease, repository, self.settings, self._waker)
        post_s = outbox.send_due(lease, repository, pause_s)
        return min(pause_s, pause_s if post_s is None else post_s) if is_running else post_s

    def _retry_later(self, lease: Lease, error: Exception) -> None:
        pull, is_expected = lease.pull, isinstance(error, ForgeError)
        log.warning("%s#%s will be tried again: %s", pull.repository, pull.number, error, exc_info=not is_expected)
        if isinstance(error, ForgeError) and error.pause_s is not None:
            doublings = min(pull.failures, _MOST_DOUBLINGS) if error.pause_s == RATE_LIMIT_PAUSE_S else 0
            pause_s = error.pause_s * 2**doublings
            lease.release(pause_s, failures=pull.failures + 1, pause_s=pause_s)
        else:
            lease.release(leases.backoff_s(pull.failures + 1, self.settings.pause_seconds), failures=pull.failures + 1)
