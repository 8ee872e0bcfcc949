"""`kernelgate.verify`: the judge on files, with no server."""

import atexit
import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Literal

from kernelgate.errors import BadFileError, UsageError
from kernelgate.formats.source import Source
from kernelgate.judge import Judge, refusal
from kernelgate.named import resolver
from kernelgate.report import Level, Progress, Report
from kernelgate.settings import JudgeSettings, Options, validated

PathLike = str | os.PathLike[str]

_lock = threading.Lock()
_judges: dict[tuple[int, str], Judge] = {}


def verify(
    reference: PathLike,
    submission: PathLike,
    *,
    seed: int | None = None,
    benchmark: bool = True,
    timeout: float | None = None,
    device: Literal["cpu", "cuda"] | None = None,
    equivalence: Level | None = None,
    entry: str | None = None,
    set: Mapping[str, object] | None = None,
    reduce_sizes: bool = False,
    compiled_baseline: bool = False,
    against: PathLike | None = None,
    against_entry: str | None = None,
    save_inputs: PathLike | None = None,
    references: PathLike | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Report:
    """Judge a submission against a reference. Each is a Python file, a folder or an archive.

    The first call starts a fork server, which later calls share. Calls from several threads take turns.
    Raises `UsageError` for a bad argument or a path that cannot be read; everything else is in the report.
    """
    settings = validated(JudgeSettings, device=device)
    options = validated(
        Options,
        seed=seed,
        benchmark=benchmark,
        timeout=timeout,
        equivalence=equivalence,
        entry=entry,
        compiled_baseline=compiled_baseline,
        rival=None if against is None else _rival(against),
        rival_entry=against_entry,
        save_inputs=save_inputs,
        resolve=resolver(references),
        references=references and os.fspath(references),
    )
    names = os.fspath(reference), os.fspath(submission)
    try:
        specification = Source.of_reference(reference, set, reduce_sizes)
    except BadFileError as error:
        return refusal(*names, error, of_reference=True)
    try:
        source = Source.from_path(submission)
    except BadFileError as error:
        return refusal(*names, error, of_reference=False)
    with shared_judge(settings) as judge:
        return judge.verify(specification, source, options, progress or (lambda _: None))


def _rival(path: PathLike) -> Source:
    try:
        return Source.from_path(path)
    except BadFileError as error:
        raise UsageError(f"against: {error}") from None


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
