"""Wake-ups for workers. A message carries nothing: the database row is the truth, and a lost message only delays it."""

import logging
import threading
from typing import Any

from celery import Celery
from kombu.exceptions import ChannelError

from kernelgate.errors import UsageError
from kernelgate_app.config import ServiceSettings

WAKE_TASK = "kernelgate.wake"
_FILE_POLL_S = 0.05
_SOCKET_TIMEOUT_S = 3

log = logging.getLogger(__name__)


def queue_name(hardware: str | None) -> str:
    return f"kernelgate-on-{hardware}" if hardware else "kernelgate-anywhere"


def make_celery(settings: ServiceSettings) -> Celery:
    options: dict[str, Any] = {"socket_timeout": _SOCKET_TIMEOUT_S, "socket_connect_timeout": _SOCKET_TIMEOUT_S}
    if settings.embedded:
        messages = str(settings.folder("broker", "messages"))
        options = {
            "data_folder_in": messages,
            "data_folder_out": messages,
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
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return celery


class Waker:
    """Sends from its own thread, so that a broker that is down never holds up a request."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._celery = make_celery(settings)
        self._pending: dict[str, bool] = {}  # by queue: whether to send even if a wake-up is waiting there
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._send_forever, name="waker", daemon=True)
        self._thread.start()

    def wake(self, hardware: str | None, *, reminder: bool = False) -> None:
        """Call it after the commit. A reminder is dropped while no worker has taken the last one."""
        with self._changed:
            queue = queue_name(hardware)
            self._pending[queue] = self._pending.get(queue, False) or not reminder
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join(_SOCKET_TIMEOUT_S)

    def _send_forever(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending or self._closed)
                pending, self._pending = self._pending, {}
            if not pending:
                return
            try:
                self._send(pending)
            except Exception as error:
                log.warning("no wake-up was sent, and the sweeper will try again: %s", error)

    def _send(self, pending: dict[str, bool]) -> None:
        with self._celery.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            for queue, always in pending.items():
                if always or not _waiting(connection, queue):
                    self._celery.send_task(WAKE_TASK, queue=queue, connection=connection, retry=False)


def _waiting(connection: Any, queue: str) -> int:
    try:
        return int(connection.default_channel.queue_declare(queue, passive=True).message_count)
    except ChannelError:  # Redis has no key for an empty queue
        return 0
