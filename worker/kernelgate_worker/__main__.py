"""Starting a worker. An argument is the id of the `kernelgate serve` process that it must not outlive."""

import contextlib
import logging
import os
import signal
import socket
import sys
import threading
import warnings
from pathlib import Path
from types import FrameType

from celery import signals
from celery.exceptions import SecurityWarning, WorkerShutdown

from kernelgate.judge.pipeline import Judge
from kernelgate.model.errors import KernelgateError
from kernelgate.model.records import WorkerRecord
from kernelgate.model.report import Environment
from kernelgate.model.settings import JudgeSettings, validated
from kernelgate.sandbox.linux import signal_when_parent_dies
from kernelgate.sandbox.policy import software_folders
from kernelgate_app import logs
from kernelgate_app.broker import WAKE_TASK, Waker, make_celery, queue_name
from kernelgate_app.config import ServiceSettings
from kernelgate_app.store.database import open_database
from kernelgate_app.store.models import now
from kernelgate_worker import health
from kernelgate_worker.presence import Presence
from kernelgate_worker.work import Worker

REFUSED = 2

log = logging.getLogger("kernelgate_worker")


def require_isolation(settings: ServiceSettings, judge: Judge) -> None:
    data, readable = settings.data_dir.resolve(), [*judge.settings.extra_folders, *judge.server.toolchain]
    above = [name for name in software_folders(readable) if data.exists() and data.is_relative_to(Path(name).resolve())]
    lacks = [f"uploaded code can read {name}, which holds the data folder" for name in above]
    judge.require_sandbox("a worker runs whatever is uploaded", lacks)


def _stop(number: int, frame: FrameType | None) -> None:
    _on_stop_signals(signal.SIG_IGN)  # a second signal must not cut short handing the job back
    raise WorkerShutdown(0)


def _on_stop_signals(handler: "signal._HANDLER") -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handler)


def _leave_after_its_job(worker: Worker) -> None:
    """A second signal, or the end of the time allowed, hands the job back."""
    if not worker.is_busy:
        _stop(signal.SIGTERM, None)
    worker.is_leaving = True
    signal.signal(signal.SIGTERM, _stop)
    timer = threading.Timer(worker.settings.drain_seconds, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    timer.daemon = True
    timer.start()


def _describe(settings: ServiceSettings, environment: Environment) -> WorkerRecord:
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES") if environment.device == "cuda" else None
    name = f"{socket.gethostname()}:{os.getpid()}" + (f" gpu {gpu}" if gpu else "")
    hardware = settings.hardware or environment.hardware
    return WorkerRecord(name=name[:200], hardware=hardware, environment=environment, job=None, started_at=now())


def run(settings: ServiceSettings, judge: Judge) -> None:
    database, celery = open_database(settings, settings.lease_seconds), make_celery(settings)
    if not sys.argv[1:] and settings.database_url is None:  # in the wrong folder, it would idle without a word
        log.warning("KERNELGATE_DATABASE_URL is not set, so this takes only jobs from %s", settings.data_dir.resolve())
    environment = judge.environment()
    require_isolation(settings, judge)
    record = _describe(settings, environment)
    worker = Worker(settings, database, judge, Waker(settings), record)
    presence = Presence(database, record, settings.lease_seconds, lambda: health.trouble(judge))

    @celery.task(name=WAKE_TASK)
    def wake() -> None:
        worker.drain()
        if worker.is_leaving:
            _stop(signal.SIGTERM, None)

    @signals.worker_ready.connect(weak=False)
    def take_over_signals(**_: object) -> None:
        _on_stop_signals(_stop)  # Celery's own handlers would let the whole queue drain first
        signal.signal(signal.SIGTERM, lambda *_: _leave_after_its_job(worker))
        presence.start()
        log.info("ready; isolation: %s", ", ".join(environment.isolation), extra={"hardware": record.hardware})

    signals.setup_logging.connect(lambda **_: None, weak=False)  # keeps Celery from replacing ours
    # The solo pool: the judge makes its own processes, and timing needs the device to itself.
    quietly = {"quiet": True, "without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    queues = [queue_name(None), queue_name(record.hardware)]
    with contextlib.closing(presence):
        celery.Worker(pool="solo", concurrency=1, queues=queues, **quietly).start()


def main() -> None:
    _on_stop_signals(_stop)
    if sys.argv[1:]:
        signal_when_parent_dies(signal.SIGINT)
        if os.getppid() != int(sys.argv[1]):
            return
    # Celery warns root about pickled messages. Ours are JSON, and uploaded code runs without root's capabilities.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    try:
        settings = validated(ServiceSettings)
        logs.configure(settings, "worker")
        with Judge(validated(JudgeSettings)) as judge:
            run(settings, judge)
    except KernelgateError as error:
        print(f"kernelgate: the worker refuses to start: {error}", file=sys.stderr)
        sys.exit(REFUSED)


if __name__ == "__main__":
    main()
