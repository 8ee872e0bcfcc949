"""Several jobs at once on this machine, on all its cores or GPUs."""

import contextlib
import itertools
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from kernelgate.formats.source import Source
from kernelgate.judge.options import Options
from kernelgate.judge.pipeline import Judge
from kernelgate.model.report import Progress, Report
from kernelgate.sandbox import memory

JOB_BYTES = 3 * 2**30  # what a job's processes usually stay under
_SHOWN_EVERY_S = 0.1
_AHEAD_FOR_EACH_JUDGE = 32  # jobs, so that judges find different references to work on

Tag = TypeVar("Tag")


@dataclass
class Running:
    reference: Source
    submission: Source
    options: Options
    report: Future[Report] = field(default_factory=Future)
    progress: Progress | None = None

    def wait(self, show: Callable[[Progress], None]) -> Report:
        while not wait([self.report], _SHOWN_EVERY_S).done:
            if self.progress is not None:
                show(self.progress)
        return self.report.result()


def gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    if (given := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return given.replace(",", " ").split()
    return [str(number) for number, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


def jobs_on_cores(threads: int) -> int:
    return max(1, min(len(os.sched_getaffinity(0)) // threads, memory.available_bytes() // JOB_BYTES))


def usual_jobs(judge: Judge) -> int:
    """On a GPU, one job may take nearly all of its memory."""
    if judge.server.on_gpu:
        return 1 if judge.settings.gpu else max(1, len(gpus()))
    return jobs_on_cores(judge.settings.threads)


class Bench(contextlib.ExitStack):
    """Judges that share a fork server for each device. Leaving it stops what they are doing."""

    def __init__(self, judge: Judge, jobs: int) -> None:
        super().__init__()
        others = gpus()[1:jobs] if jobs > 1 and judge.server.on_gpu and not judge.settings.gpu else []
        firsts = [judge, *(self.enter_context(Judge(judge.settings.on_gpu(gpu))) for gpu in others)]
        sharing = itertools.islice(itertools.cycle(firsts), max(0, jobs - len(firsts)))
        self._idle: queue.LifoQueue[Judge] = queue.LifoQueue()
        for each in [*(self.enter_context(first.colleague()) for first in sharing), *reversed(firsts)]:
            self._idle.put(each)
        self._waiting: dict[str, deque[Running]] = {}  # by the reference's digest
        self._last: dict[Judge, str] = {}
        self._jobs, self._choosing = jobs, threading.Lock()
        self._pool, self._is_open = ThreadPoolExecutor(jobs), True
        self.callback(self._stop)

    def start(self, reference: Source, submission: Source, options: Options) -> Running:
        running = Running(reference, submission, options)
        with self._choosing:
            self._waiting.setdefault(reference.digest, deque()).append(running)
        self._pool.submit(self._verify_one)
        return running

    def verify_all(self, jobs: Iterable[tuple[Tag, Source, Source]], options: Options) -> Iterator[tuple[Tag, Report]]:
        """As they end. `jobs` is read only a little ahead."""
        left, started = iter(jobs), dict[Future[Report], Tag]()
        while True:
            for tag, *sources in itertools.islice(left, _AHEAD_FOR_EACH_JUDGE * self._jobs - len(started)):
                started[self.start(sources[0], sources[1], options).report] = tag
            if not started:
                return
            for report in wait(started, return_when=FIRST_COMPLETED).done:
                yield started.pop(report), report.result()

    def _next_for(self, judge: Judge) -> Running:
        """A judge keeps its work on a reference, so it stays with one, and leaves others' to them while it can."""
        with self._choosing:
            choices = itertools.chain([self._last.pop(judge, "")], self._waiting)
            free = (digest for digest in choices if digest in self._waiting and digest not in self._last.values())
            self._last[judge] = digest = next(free, None) or next(iter(self._waiting))
            running = self._waiting[digest].popleft()
            if not self._waiting[digest]:
                del self._waiting[digest]
            return running

    def _verify_one(self) -> None:
        running = self._next_for(judge := self._idle.get())

        def note(progress: Progress) -> None:
            if not self._is_open:
                raise CancelledError
            running.progress = progress

        try:
            running.report.set_result(judge.verify(running.reference, running.submission, running.options, note))
        except BaseException as error:
            running.report.set_exception(error)
        finally:
            self._idle.put(judge)

    def _stop(self) -> None:
        self._is_open = False
        self._pool.shutdown(cancel_futures=True)
