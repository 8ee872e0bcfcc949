"""Wake-ups for workers. A message carries nothing: the database row is the truth, and a lost message only delays it."""

import contextlib
import fcntl
import logging
import threading
import time
from collections.abc import Iterator
from typing import Any

from celery import Celery
from kombu.exceptions import ChannelError

from kernelgate.model.errors import UsageError
from kernelgate_app.config import ServiceSettings

WAKE_TASK = "kernelgate.wake"
_FILE_POLL_S = 0.01
_GATHERING_S = 0.02  # after a wake-up, so that a flood of uploads sends few
_SOCKET_TIMEOUT_S = 3

log = logging.getLogger(__name__)


def queue_name(hardware: str | None) -> str:
    return f"kernelgate-on-{hardware}" if hardware else "kernelgate-anywhere"


def make_celery(settings: ServiceSettings) -> Celery:
    options: dict[str, Any] = {"socket_timeout": _SOCKET_TIMEOUT_S, "socket_connect_timeout": _SOCKET_TIMEOUT_S}
    if settings.embedded:
        options = {
            "data_folder_in": str(settings.folder("broker", "messages")),
            "data_folder_out": str(settings.folder("broker", "outbox")),
            "control_folder": str(settings.folder("broker", "control")),
            "polling_interval": _FILE_POLL_S,
        }
    elif not str(settings.broker_url).startswith(("redis://", "rediss://")):
        raise UsageError("KERNELGATE_BROKER_URL must start with redis:// or rediss://")
    celery = Celery("kernelgate", set_as_current=False, fixups=[])
    celery.conf.update(
        broker_url=settings.broker_url or "filesystem://localhost",
        broker_transport_options=options,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        task_ignore_result=True,
        task_default_queue=queue_name(None),
        worker_prefetch_multiplier=1,
        worker_cancel_long_running_tasks_on_connection_loss=True,  # none is acknowledged late; it silences a warning
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return celery


class Waker:
    """Sends from its own thread, so that a broker that is down never holds up a request."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._settings, self._celery = settings, make_celery(settings)
        self._pending: set[str] = set()
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._send_forever, name="waker", daemon=True)
        self._thread.start()

    def wake(self, hardware: str | None) -> None:
        """Call it after the commit. Nothing is sent while a wake-up still waits in that queue."""
        with self._changed:
            self._pending.add(queue_name(hardware))
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(_SOCKET_TIMEOUT_S)

    def broker_answers(self) -> bool:
        try:
            with self._celery.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
        except Exception:
            return False
        return True

    def _send_forever(self) -> None:
        connection = self._celery.connection_for_write()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending or self._closed)
                pending, self._pending = self._pending, set()
            if not pending:
                return
            try:
                connection.ensure_connection(max_retries=0)
                for queue in (queue for queue in pending if not _waiting(connection, queue)):
                    with self._delivering():
                        self._celery.send_task(WAKE_TASK, queue=queue, connection=connection, retry=False)
            except Exception as error:
                log.warning("no wake-up was sent, and the sweeper will try again: %s", error)
                with contextlib.suppress(Exception):
                    connection.collect()
                connection = self._celery.connection_for_write()
            time.sleep(_GATHERING_S)

    @contextlib.contextmanager
    def _delivering(self) -> Iterator[None]:
        """A worker crashes on a file that is half written, so each is written aside and then moved in."""
        if not self._settings.embedded:
            yield
            return
        outbox = self._settings.folder("broker", "outbox")
        with (outbox.parent / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for cut_short in outbox.iterdir():
                cut_short.unlink()
            yield
            for message in outbox.iterdir():
                message.rename(outbox.parent / "messages" / message.name)


def _waiting(connection: Any, queue: str) -> int:
    try:
        return int(connection.default_channel.queue_declare(queue, passive=True).message_count)
    except ChannelError:  # Redis has no key for an empty queue
        return 0
