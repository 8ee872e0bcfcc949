"""Registering and scoring a suite on a server. Files go one to a request, so no limit is too small for a suite."""

import hashlib
import re
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from kernelgate.client.connection import Connection, Record
from kernelgate.formats import archives
from kernelgate.formats.source import Source
from kernelgate.model.errors import ServiceError, UsageError
from kernelgate.model.records import (
    NAME_PATTERN,
    NAME_RULE,
    Fleet,
    ReferenceRecord,
    RunRecord,
    SubmissionRecord,
    SuiteRecord,
)
from kernelgate.model.report import Progress
from kernelgate.suites.folders import log
from kernelgate.suites.kernels import Kernel
from kernelgate.suites.problems import Problem

_NAME_CHARS, _HASH_CHARS = 64, 8
_FIRST_POLL_S, _LAST_POLL_S, _LIMIT_PAUSE_S = 0.2, 3.0, 1.0


def reference_names(suite: str, problems: list[str]) -> list[str]:
    """`suite.problem`, without the problem's folders where it can. One that had to be changed ends in a hash."""
    leaves = [problem.rpartition("/")[2] for problem in problems]
    uses = Counter(leaves)
    wanted = [f"{suite}.{leaf if uses[leaf] == 1 else name}" for name, leaf in zip(problems, leaves, strict=True)]
    return [name if re.fullmatch(NAME_PATTERN, name) else _fitted(name) for name in wanted]


def _fitted(name: str) -> str:
    kept = re.sub(r"[^A-Za-z0-9_.-]", "_", name)[: _NAME_CHARS - _HASH_CHARS - 1]
    return f"{kept}-{hashlib.sha256(name.encode()).hexdigest()[:_HASH_CHARS]}"


class Errand:
    """The many requests of one registration or one run. Each is safe to repeat."""

    def __init__(self, server: Connection, patience: float, progress: Callable[[Progress], None] | None) -> None:
        self._server, self._patience, self._tell = server, patience, progress or (lambda _: None)

    def register(self, name: str, problems: list[Problem]) -> SuiteRecord:
        if not re.fullmatch(NAME_PATTERN, name):
            raise UsageError(f"a suite's name is {NAME_RULE}")
        listed: list[dict[str, str | None]] = []
        for problem, title in zip(problems, reference_names(name, [each.name for each in problems]), strict=True):
            self._tell(Progress(stage="uploading", done=len(listed), total=len(problems)))
            stored = self._upload(ReferenceRecord, "POST", "/references", problem.source(), name=title)
            listed.append({"name": problem.name, "alias": problem.alias, "reference": f"{title}@{stored.version}"})
        return self._ask(SuiteRecord, "POST", "/suites", json={"name": name, "problems": listed})

    def score(self, suite: SuiteRecord, kernels: list[Kernel], options: dict[str, Any], wait: bool) -> RunRecord:
        listed = [
            {
                "problem": kernel.problem,
                "filename": kernel.filename,
                "digest": (tree := kernel.source()) and tree.digest,
            }
            for kernel in kernels
        ]
        body = options | {"hardware": options.get("hardware") or self._only_hardware(), "kernels": listed}
        run = self._ask(RunRecord, "POST", f"/suites/{suite.name}@{suite.version}/runs", json=body)
        kept = run.kernels - run.unsent
        log.info("%s/runs/%s: %d of %d kernels need no upload", self._server.url, run.id, kept, run.kernels)
        if run.unfinished and run.hardware not in self._live_hardware():
            log.warning("no worker on %s is alive, so the run waits for one", run.hardware)
        pause_s = _FIRST_POLL_S
        while run.unsent or (wait and run.unfinished):
            if run.unsent:
                self._send_missing(self._read(run, problems=True), kernels)
            else:
                self._tell(Progress(stage="judging", done=run.kernels - run.unfinished, total=run.kernels))
                time.sleep(pause_s := min(1.2 * pause_s, _LAST_POLL_S))
            run = self._read(run, problems=False)
        return self._read(run, problems=True)

    def _read(self, run: RunRecord, *, problems: bool) -> RunRecord:
        return self._ask(RunRecord, "GET", f"/runs/{run.id}", params={"problems": problems})

    def _send_missing(self, run: RunRecord, kernels: list[Kernel]) -> None:
        results = [result for problem in run.problems for result in problem.kernels]
        numbers = sorted(each.number for each in results if each.outcome == "pending" and each.submission_id is None)
        for done, number in enumerate(numbers):
            self._tell(Progress(stage="uploading", done=done, total=len(numbers)))
            if (source := kernels[number].source()) is None:
                raise UsageError(f"{kernels[number].path} has changed since the run began; score the folder again")
            self._upload(SubmissionRecord, "PUT", f"/runs/{run.id}/kernels/{number}", source)

    def _live_hardware(self) -> list[str]:
        return sorted({worker.hardware for worker in self._ask(Fleet, "GET", "/workers").workers})

    def _only_hardware(self) -> str:
        deadline = time.monotonic() + self._patience  # a server that has just started has no worker yet
        while not (alive := self._live_hardware()) and time.monotonic() < deadline:
            self._tell(Progress(stage="waiting for a worker"))
            time.sleep(_LIMIT_PAUSE_S)
        if len(alive) != 1:
            seen = f"workers are alive on {', '.join(alive)}" if alive else "no worker is alive"
            raise UsageError(f"a run is judged on one hardware, and {seen}; name one with --hardware")
        return alive[0]

    def _upload(self, kind: type[Record], method: str, path: str, source: Source, **fields: str) -> Record:
        try:
            files = {"file": ("source.zip", archives.pack(source.files))}
            return self._ask(kind, method, path, data=fields, files=files)
        except ServiceError as error:
            if error.status not in (413, 422):
                raise
            raise ServiceError(f"{source.name}: {error}", error.status) from None

    def _ask(self, kind: type[Record], method: str, path: str, **options: Any) -> Record:
        """A limit on the rate or on the queue is waited out, for as long as it takes."""
        while True:
            try:
                return self._server.request(kind, method, path, patience=self._patience, **options)
            except ServiceError as error:
                if error.status != 429:
                    raise
                self._tell(Progress(stage=f"held up: {error}"))
                time.sleep(_LIMIT_PAUSE_S)
