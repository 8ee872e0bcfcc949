"""Keeping a second sandbox busy while the job's own thread works with the first."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from kernelgate.judge.reference import ReferenceHandle
from kernelgate.model.report import Case
from kernelgate.sandbox.process import heartbeat

WORTH_S = 6.0  # of work in all; a second process has to import the reference first
SAMPLED, QUEUED = 4, 2  # few are queued, so that it stops soon when this job gives way to a timing

Answer = TypeVar("Answer")


class Aside:
    """One thread. Close it before the sandboxes that it talks to."""

    def __init__(self) -> None:
        self._is_closed = threading.Event()
        self._pool = ThreadPoolExecutor(1, initializer=lambda: heartbeat.set(self._stop_if_closed))

    def start(self, work: Callable[..., Answer], *args: Any) -> Future[Answer]:
        return self._pool.submit(work, *args)

    @staticmethod
    def awaited(job: Future[Answer]) -> Answer:
        while not wait([job], timeout=0.5).done:
            heartbeat.get()()
        return job.result()

    def close(self) -> None:
        self._is_closed.set()
        self._pool.shutdown(cancel_futures=True)

    def _stop_if_closed(self) -> None:
        if self._is_closed.is_set():
            raise CancelledError


def with_help(
    reference: ReferenceHandle, cases: list[Case], work: Callable[[ReferenceHandle, Case], object]
) -> Iterator[Case]:
    """The cases in order. If they are slow, another process does `work` from the end and leaves it in the cache.
    What goes wrong there is met again by the caller."""
    workshop, helper = reference.workshop, reference.twin()
    has_room = not workshop.server.on_gpu and len(os.sched_getaffinity(0)) >= 2 * workshop.settings.threads
    left, queued, spent_s = len(cases), list[Future[object]](), list[float]()
    with contextlib.closing(helper), contextlib.closing(Aside()) as aside:
        for at, case in enumerate(cases):
            is_worth_it = len(spent_s) >= SAMPLED and min(spent_s[1:SAMPLED]) * len(cases) > WORTH_S
            queued = [job for job in queued if not job.done() or job.exception()]  # a failure keeps its place
            while has_room and is_worth_it and len(queued) < QUEUED and left > at + QUEUED:
                queued.append(aside.start(work, helper, cases[left := left - 1]))
            started = time.monotonic()
            yield case
            spent_s.append(time.monotonic() - started)
