"""Starting a worker. An argument is the id of the `kernelgate serve` process that it must not outlive."""

import logging
import os
import signal
import sys
import warnings
from pathlib import Path
from types import FrameType

from celery import signals
from celery.exceptions import SecurityWarning, WorkerShutdown

from kernelgate.errors import KernelgateError, UsageError
from kernelgate.judge import Judge, missing_layers
from kernelgate.report import Environment
from kernelgate.sandbox.linux import signal_when_parent_dies
from kernelgate.sandbox.policy import software_folders
from kernelgate.settings import JudgeSettings, validated
from kernelgate_app.broker import WAKE_TASK, make_celery, queue_name
from kernelgate_app.config import ServiceSettings
from kernelgate_app.store.database import open_database
from kernelgate_worker.work import Worker

REFUSED = 2

log = logging.getLogger("kernelgate_worker")


def require_isolation(settings: ServiceSettings, environment: Environment, readable: list[str]) -> None:
    lacks = [f"this machine cannot apply {layer}" for layer in missing_layers(environment)]
    data = settings.data_dir.resolve()
    if data.exists():
        lacks += [
            f"uploaded code can read {f}, which holds the data folder"
            for f in readable
            if data.is_relative_to(Path(f).resolve())
        ]
    if lacks and not settings.allow_unsandboxed:
        raise UsageError(f"{'; '.join(lacks)}. To run uploaded code regardless, set KERNELGATE_ALLOW_UNSANDBOXED=1")


def _stop(number: int, frame: FrameType | None) -> None:
    _on_stop_signals(signal.SIG_IGN)  # a second signal must not cut short handing the job back
    raise WorkerShutdown(0)


def _on_stop_signals(handler: "signal._HANDLER") -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handler)


def run(settings: ServiceSettings, judge: Judge) -> None:
    database, celery = open_database(settings), make_celery(settings)
    environment = judge.environment()
    require_isolation(settings, environment, software_folders(judge.settings.extra_folders))
    worker = Worker(settings, database, judge, settings.hardware or environment.hardware)

    @celery.task(name=WAKE_TASK)
    def wake() -> None:
        worker.drain()

    @signals.worker_ready.connect(weak=False)
    def take_over_signals(**_: object) -> None:
        _on_stop_signals(_stop)  # Celery's own handlers would let the whole queue drain first
        log.info("ready on %s; isolation: %s", worker.hardware, ", ".join(environment.isolation))

    signals.setup_logging.connect(lambda **_: None, weak=False)  # keeps Celery from replacing ours
    # The solo pool: the judge makes its own processes, and timing needs the device to itself.
    quietly = {"quiet": True, "without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    celery.Worker(pool="solo", concurrency=1, queues=[queue_name(None), queue_name(worker.hardware)], **quietly).start()


def main() -> None:
    _on_stop_signals(_stop)
    if sys.argv[1:]:
        signal_when_parent_dies(signal.SIGTERM)
        if os.getppid() != int(sys.argv[1]):
            return
    logging.basicConfig(format="%(asctime)s worker: %(message)s", datefmt="%H:%M:%S")
    log.setLevel(logging.INFO)
    # Celery warns root about pickled messages. Ours are JSON, and uploaded code runs without root's capabilities.
    warnings.filterwarnings("ignore", category=SecurityWarning)
    try:
        settings = validated(ServiceSettings)
        with Judge(validated(JudgeSettings)) as judge:
            run(settings, judge)
    except KernelgateError as error:
        print(f"kernelgate: the worker refuses to start: {error}", file=sys.stderr)
        sys.exit(REFUSED)


if __name__ == "__main__":
    main()
