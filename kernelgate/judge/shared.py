"""The one judge that a process keeps warm."""

import atexit
import contextlib
import os
import threading
from collections.abc import Iterator

from kernelgate.judge.pipeline import Judge
from kernelgate.model.settings import JudgeSettings

_lock = threading.Lock()
_judges: dict[tuple[int, str], Judge] = {}


@contextlib.contextmanager
def shared_judge(settings: JudgeSettings) -> Iterator[Judge]:
    """This process's judge, for one thread at a time."""
    key = os.getpid(), settings.model_dump_json()  # a forked child must not use its parent's server
    with _lock:
        if key not in _judges:
            _close_judges()
            _judges[key] = Judge(settings)
        yield _judges[key]


@atexit.register
def _close_judges() -> None:
    for key in [key for key in _judges if key[0] == os.getpid()]:
        _judges.pop(key).close()
