"""One thread looks at all the submissions that clients wait for, so a waiting request holds no thread or connection."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Iterable, Iterator

from kernelgate_app.store import changes, jobs
from kernelgate_app.store.database import Database
from kernelgate_app.store.jobs import UNFINISHED, State

_LONGEST_PAUSE_S = 1.0  # also how late a change is seen where notices do not arrive, as behind some poolers
_REST_PER_WORK = 4  # looking takes at most a fifth of the time, however many wait

log = logging.getLogger(__name__)


class Watch:
    def __init__(self, ids: Iterable[str], stopping: threading.Event) -> None:
        self.states: dict[str, State | None] = dict.fromkeys(ids)  # None until first seen
        self._stopping = stopping
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()

    async def changed(self, seconds: float) -> bool:
        """Whether a status or progress may have changed since the last call. False at once if the server stops."""
        if seconds <= 0 or self._stopping.is_set():
            return False
        try:
            async with asyncio.timeout(seconds):
                await self._changed.wait()
        except TimeoutError:
            return False
        self._changed.clear()
        return not self._stopping.is_set()

    def unfinished(self) -> list[str]:
        return [id for id, state in self.states.items() if state is None or state.status in UNFINISHED]

    def tell(self, states: dict[str, State]) -> None:
        latest = {id: states.get(id, state) for id, state in self.states.items()}
        if latest != self.states or self._stopping.is_set():
            self.states = latest
            self._loop.call_soon_threadsafe(self._changed.set)


class Watcher:
    def __init__(self, database: Database, stopping: threading.Event) -> None:
        self._database, self._stopping = database, stopping
        self._watches: set[Watch] = set()
        self._wanted = threading.Event()

    def __len__(self) -> int:
        return len(self._watches)

    @contextlib.contextmanager
    def watch(self, ids: Iterable[str]) -> Iterator[Watch]:
        """Enter it before reading the submissions, so that no change falls between the two."""
        self._watches.add(watch := Watch(ids, self._stopping))
        self._wanted.set()
        try:
            yield watch
        finally:
            self._watches.discard(watch)

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._listen()
            except Exception as error:
                log.warning("waiting clients hear nothing until the database is back: %s", error)
                self._stopping.wait(_LONGEST_PAUSE_S)
        for watch in self._watches.copy():
            watch.tell({})

    def _listen(self) -> None:
        with changes.listening(self._database) as wait_for_change:
            while not self._stopping.is_set():
                self._wanted.clear()
                if not self._watches:
                    wait_for_change(0)  # so that notices do not pile up
                if self._watches or self._wanted.wait(_LONGEST_PAUSE_S):
                    started = time.thread_time()
                    self._look()
                    self._stopping.wait(_REST_PER_WORK * (time.thread_time() - started))
                    wait_for_change(_LONGEST_PAUSE_S)

    def _look(self) -> None:
        watches = self._watches.copy()
        with self._database() as session:
            states = jobs.states(session, {id for watch in watches for id in watch.unfinished()})
        for watch in watches:
            watch.tell(states)
