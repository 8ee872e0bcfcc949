"""Judging a change's checks on this machine, or on a server."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from kernelgate.client import named
from kernelgate.client.http import Client
from kernelgate.formats.source import Source
from kernelgate.judge.bench import Bench, Running, usual_jobs
from kernelgate.judge.options import Options
from kernelgate.judge.shared import shared_judge
from kernelgate.model.errors import BadFileError, KernelgateError, ServiceError, UsageError
from kernelgate.model.report import Progress
from kernelgate.model.settings import JudgeSettings
from kernelgate_app.gate import trees
from kernelgate_app.gate.loading import Job, not_judged
from kernelgate_app.gate.results import Result
from kernelgate_app.gate.trees import Change

Prepared = list[tuple[Result, Job | None]]
ShowProgress = Callable[[str], AbstractContextManager[Callable[[Progress], None]]]


def references_inside(where: str | None, root: Path) -> str | None:
    """The repository's path for the folder of registered names, if it has one."""
    where = where or os.environ.get("KERNELGATE_REFERENCES")
    if not where or "://" in where:
        return None
    folder = Path(os.path.abspath(where))  # noqa: PTH100 (a link must not decide it)
    return folder.relative_to(root).as_posix() if folder.is_relative_to(root) else None


def resolver(where: str | None, change: Change, root: Path) -> named.Resolver:
    """For registered names. A folder inside the repository is read from the base, like every other reference."""
    base, top = change.base, references_inside(where, root)
    if base is None or top is None:
        return named.resolver(where or os.environ.get("KERNELGATE_REFERENCES"))

    def from_the_base(title: str) -> Source:
        with tempfile.TemporaryDirectory() as copy:
            try:
                source, origins = trees.load(base, top)
            except BadFileError as error:
                raise UsageError(f"references, on the base branch: {error}") from None
            files = {os.path.relpath(origins[name], top): data for name, data in source.files.items()}
            Source(top, files).write_to(Path(copy))
            try:
                found = named.resolver(copy)(title)
            except KernelgateError as error:
                raise UsageError(str(error).replace(copy, top)) from None
            return Source(found.name.replace(copy, top), found.files)

    return from_the_base


def here(
    prepared: Prepared, settings: JudgeSettings, options: Options, showing: ShowProgress, jobs: int | None
) -> Iterator[Result]:
    if not (due := sum(job is not None for _, job in prepared)):
        yield from (result for result, _ in prepared)
        return
    with (
        shared_judge(settings) as judge,
        Bench(judge, min(due, jobs or (usual_jobs(judge) if due > 1 else 1))) as bench,
    ):
        started = [_start(bench, result, job, options) if job else None for result, job in prepared]
        for (result, _), running in zip(prepared, started, strict=True):
            if running is not None:
                with showing(result.task.title) as progress:
                    result.report = running.wait(progress)
            yield result


def _start(bench: Bench, result: Result, job: Job, options: Options) -> Running | None:
    try:
        reference = options.resolve(job.reference) if isinstance(job.reference, str) else job.reference
    except KernelgateError as error:
        result.report = not_judged(job.check, f"{job.check.reference}: {error}", _culprit(error))
        return None
    return bench.start(reference, job.submission, options.model_copy(update=job.options))


def _culprit(error: KernelgateError) -> str:
    return "service" if isinstance(error, ServiceError) and error.status != 404 else "reference"


def on_server(prepared: Prepared, url: str, showing: ShowProgress) -> Iterator[Result]:
    """All are queued at once. What is unfinished when this ends, for whatever reason, is cancelled."""
    with Client(url) as client:
        try:
            for result, job in prepared:
                if job is not None:
                    _submit(client, result, job)
            for result, _ in prepared:
                if result.report is None:
                    _wait(client, result, showing)
                yield result
        finally:
            for result, _ in prepared:
                if result.submission_id is not None and result.report is None:
                    with contextlib.suppress(ServiceError):
                        client.cancel(result.submission_id)


def _submit(client: Client, result: Result, job: Job) -> None:
    try:
        record = client.submit(job.reference, job.submission, hardware=job.check.hardware, private=True, **job.options)
    except ServiceError as error:
        if error.status == 401:  # the caller's slip, and the same for every check
            raise
        result.report = not_judged(job.check, str(error), _culprit(error))
    else:
        result.submission_id, result.link = record.id, f"{client.url}/submissions/{record.id}"
        if record.notice is not None:
            print(f"{result.task.title}: {record.notice}", file=sys.stderr, flush=True)


def _wait(client: Client, result: Result, showing: ShowProgress) -> None:
    try:
        with showing(result.task.title) as progress:
            report = client.wait(str(result.submission_id), progress=progress).report
        result.report = report or not_judged(result.task.check, "it was cancelled on the server")
    except ServiceError as error:
        result.report = not_judged(result.task.check, str(error))
