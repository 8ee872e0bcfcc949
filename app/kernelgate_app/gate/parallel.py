"""Several jobs at once on this machine, with their reports in order."""

import contextlib
import os
import queue
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from kernelgate.formats.source import Source
from kernelgate.judge.options import Options
from kernelgate.judge.pipeline import Judge
from kernelgate.model.report import Progress, Report
from kernelgate.sandbox import memory

JOB_BYTES = 3 * 2**30  # what a job's processes usually stay under
_SHOWN_EVERY_S = 0.1


@dataclass
class Running:
    report: Future[Report] = field(init=False)
    progress: Progress | None = None

    def wait(self, show: Callable[[Progress], None]) -> Report:
        while not wait([self.report], _SHOWN_EVERY_S).done:
            if self.progress is not None:
                show(self.progress)
        return self.report.result()


def usual_jobs(judge: Judge) -> int:
    """On a GPU, one job may take nearly all of its memory."""
    cores = len(os.sched_getaffinity(0)) // judge.settings.threads
    return 1 if judge.server.on_gpu else max(1, min(cores, memory.available_bytes() // JOB_BYTES))


class Bench(contextlib.ExitStack):
    """Judges that share one fork server. Leaving it stops what they are doing."""

    def __init__(self, judge: Judge, jobs: int) -> None:
        super().__init__()
        self._idle: queue.LifoQueue[Judge] = queue.LifoQueue()
        for each in [*(self.enter_context(judge.colleague()) for _ in range(jobs - 1)), judge]:
            self._idle.put(each)
        self._pool, self._is_open = ThreadPoolExecutor(jobs), True
        self.callback(self._stop)

    def start(self, reference: Source, submission: Source, options: Options) -> Running:
        running = Running()

        def note(progress: Progress) -> None:
            if not self._is_open:
                raise CancelledError
            running.progress = progress

        def verify() -> Report:
            judge = self._idle.get()
            try:
                return judge.verify(reference, submission, options, note)
            finally:
                self._idle.put(judge)

        running.report = self._pool.submit(verify)
        return running

    def _stop(self) -> None:
        self._is_open = False
        self._pool.shutdown(cancel_futures=True)
