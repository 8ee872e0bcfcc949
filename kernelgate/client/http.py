"""A client for a kernelgate server."""

import math
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self, TypedDict, TypeVar, Unpack
from urllib.parse import quote

from kernelgate.client import remote
from kernelgate.client.connection import Connection
from kernelgate.client.packing import Files, Upload, batches, packed
from kernelgate.formats import archives
from kernelgate.formats.source import Source
from kernelgate.model import records
from kernelgate.model.errors import BadFileError, UsageError
from kernelgate.model.records import Leaderboard, ReferenceRecord, SubmissionList, SubmissionRecord
from kernelgate.model.report import Level, Progress, Verdict
from kernelgate.suites.kernels import find_kernels
from kernelgate.suites.problems import find_problems

_POLL_S, _PROGRESS_POLL_S = 20.0, 0.5
_ENDED = "done", "cancelled"

Job = TypeVar("Job", ReferenceRecord, SubmissionRecord)


class SubmitOptions(TypedDict, total=False):
    entry: str | None
    hardware: str | None
    benchmark: bool
    compiled_baseline: bool
    against: str | None
    rival: Files | None
    rival_entry: str | None
    equivalence: Level | None
    require: list[str]
    try_uses: bool
    timeout: float | None
    private: bool


class RunOptions(TypedDict, total=False):
    label: str | None
    hardware: str | None
    entry: str | None
    benchmark: bool
    timeout: float | None
    private: bool
    retry: bool


class Filters(TypedDict, total=False):
    reference: str | None
    user: str | None
    filename: str | None
    disqualified: bool | None
    is_evaluation: bool | None
    status: records.Status | None
    verdict: Verdict | None
    hardware: str | None
    since: datetime | str | None
    until: datetime | str | None


class Client:
    """`url` and `token` default to KERNELGATE_URL and KERNELGATE_TOKEN. Every refusal is a `ServiceError`.

    Submitting and waiting outlast a limit, or a server that restarts, for `patience` seconds.
    """

    def __init__(self, url: str | None = None, token: str | None = None, *, patience: float = 60.0) -> None:
        self._server, self._patience = Connection(url, token), patience
        self._request, self.url = self._server.request, self._server.url

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.close()

    def register(
        self, name: str, path: Files, *, set: Mapping[str, object] | None = None, reduce_sizes: bool = False
    ) -> ReferenceRecord:
        """Store a file, folder or archive as the next version of `name`, unless it equals the latest."""
        try:
            source = path if isinstance(path, Source) else Source.of_reference(path, set, reduce_sizes)
        except BadFileError as error:
            raise UsageError(str(error)) from None
        files = {"file": packed(source)}
        return self._request(ReferenceRecord, "POST", "/references", data={"name": name}, files=files)

    def references(self) -> list[ReferenceRecord]:
        """The latest version of each."""
        return self._request(records.ReferenceList, "GET", "/references").references

    def wait_for_screening(self, reference: str, *, timeout: float | None = None) -> ReferenceRecord:
        """Wait until a worker has said whether `name` or `name@version` is usable. Raises `TimeoutError`."""
        return self._wait(ReferenceRecord, _path("references", reference), timeout, None)

    def submit(
        self, reference: str | Source, path: Files, *, key: str | None = None, **options: Unpack[SubmitOptions]
    ) -> SubmissionRecord:
        """Queue a file, folder or archive against `name` or `name@version`, and return at once.

        A call that repeats an earlier one's `key` returns that one's submission.
        """
        return self._request(
            SubmissionRecord, "POST", "/submissions", **self._form(reference, [packed(path)], key, options)
        )

    def submit_many(
        self,
        reference: str | Source,
        paths: Iterable[Files],
        *,
        key: str | None = None,
        **options: Unpack[SubmitOptions],
    ) -> list[SubmissionRecord]:
        """Queue any number, in batches. If it raises, a call with the same `key` queues only the rest."""
        if isinstance(paths, str | os.PathLike | Source):
            raise UsageError("submit_many takes a list of paths; submit takes one")
        uploads = [packed(path) for path in paths]
        try:
            for upload in uploads:  # so that a bad file stops it before anything is queued
                Source.from_bytes(*upload)
        except BadFileError as error:
            raise UsageError(str(error)) from None
        queued = []
        for number, batch in enumerate(batches(uploads)):
            form = self._form(reference, batch, key and f"{key}/{number}", options)
            queued += self._request(SubmissionList, "POST", "/submissions/batch", **form).submissions
        return queued

    def submission(self, submission_id: str) -> SubmissionRecord:
        return self._request(SubmissionRecord, "GET", _path("submissions", submission_id))

    def submissions(self, *, reports: bool = False, **filters: Unpack[Filters]) -> Iterator[SubmissionRecord]:
        """All that match, newest first, fetched a page at a time."""
        query = _query(filters) | {"reports": reports, "limit": 200}
        while True:
            page = self._request(SubmissionList, "GET", "/submissions", params=query)
            yield from page.submissions
            if page.next_cursor is None:
                return
            query["cursor"] = page.next_cursor

    def export(self, file: BinaryIO, format: Literal["jsonl", "csv"] = "jsonl", **filters: Unpack[Filters]) -> None:
        with self._server.stream("/submissions/export", params=_query(filters) | {"format": format}) as response:
            file.writelines(response.iter_bytes())

    def wait(
        self, submission_id: str, *, timeout: float | None = None, progress: Callable[[Progress], None] | None = None
    ) -> SubmissionRecord:
        """Wait until the submission is done or cancelled. Raises `TimeoutError`."""

        def tell(record: SubmissionRecord) -> None:
            if progress is not None:
                progress(record.progress or Progress(stage=record.status))

        return self._wait(SubmissionRecord, _path("submissions", submission_id), timeout, tell if progress else None)

    def wait_many(self, submission_ids: Iterable[str], *, timeout: float | None = None) -> list[SubmissionRecord]:
        """Wait until all are done or cancelled, and return them in the order given. Raises `TimeoutError`."""
        ids, ended, deadline = list(submission_ids), dict[str, SubmissionRecord](), _deadline(timeout)
        if isinstance(submission_ids, str) or not all(isinstance(id, str) for id in ids):
            raise UsageError("wait_many takes a list of ids, such as [record.id for record in queued]")
        while left := [id for id in ids if id not in ended]:
            asked, polling = left[: records.MOST_IN_BATCH], self._polling(deadline, _POLL_S)
            body = {"ids": asked, "wait": polling.pop("params")["wait"]}
            found = self._request(SubmissionList, "POST", "/submissions/wait", json=body, **polling).submissions
            ended |= {record.id: record for record in found if record.status in _ENDED}
            if time.monotonic() >= deadline and any(id not in ended for id in asked):
                raise TimeoutError(f"not all have ended after {timeout:g} s")
        return [ended[id] for id in ids]

    def cancel(self, submission_id: str) -> SubmissionRecord:
        return self._request(SubmissionRecord, "POST", _path("submissions", submission_id, "cancel"))

    def leaderboard(
        self,
        name: str,
        *,
        version: int | None = None,
        hardware: str | None = None,
        limit: int | None = None,
        every: bool = False,
    ) -> Leaderboard:
        """Each user's best, or `every` passed submission."""
        query = _given({"version": version, "hardware": hardware, "limit": limit, "every": every})
        return self._request(Leaderboard, "GET", _path("references", name, "leaderboard"), params=query)

    def rejudge(
        self, reference: str, *, from_version: int | None = None, which: records.Selection = "all"
    ) -> records.Rejudging:
        """Maintainers only. Judge the submissions of `from_version`, by default the one before, against `reference`."""
        path, body = _path("references", reference, "rejudge"), {"from_version": from_version, "which": which}
        done = self._request(records.Rejudging, "POST", path, json=body)
        while done.remaining:
            more = self._request(records.Rejudging, "POST", _path("references", done.reference, "rejudge"), json=body)
            done.queued, done.remaining = done.queued + more.queued, more.remaining
        return done

    def disqualify(self, submission_id: str, reason: str) -> SubmissionRecord:
        path = _path("submissions", submission_id, "disqualification")
        return self._request(SubmissionRecord, "PUT", path, json={"reason": reason})

    def reinstate(self, submission_id: str) -> SubmissionRecord:
        return self._request(SubmissionRecord, "DELETE", _path("submissions", submission_id, "disqualification"))

    def rulings(self, submission_id: str) -> list[records.RulingRecord]:
        return self._request(records.RulingList, "GET", _path("submissions", submission_id, "rulings")).rulings

    def withdraw(self, reference: str, *, undo: bool = False) -> ReferenceRecord:
        return self._request(ReferenceRecord, "DELETE" if undo else "PUT", _path("references", reference, "withdrawal"))

    def sources(self, submission_id: str) -> tuple[Source, Source]:
        """The files of a submission's reference, and its own."""
        record = self.submission(submission_id)
        theirs, own = (self._files("submissions", record.id, part) for part in ("reference", "source"))
        return Source(record.reference, theirs), Source(record.filename, own)

    def register_suite(
        self,
        name: str,
        folder: str | os.PathLike[str],
        *,
        set: Mapping[str, object] | None = None,
        reduce_sizes: bool = False,
        exclude: Iterable[str] = (),
        progress: Callable[[Progress], None] | None = None,
    ) -> records.SuiteRecord:
        """Store a folder of problems as the next version of the suite `name`, unless it equals the latest."""
        problems = find_problems(folder, set, reduce_sizes, exclude)
        return remote.Errand(self._server, self._patience, progress).register(name, problems)

    def suites(self) -> list[records.SuiteRecord]:
        """The latest version of each, without its problems."""
        return self._request(records.SuiteList, "GET", "/suites").suites

    def suite(self, suite: str) -> records.SuiteRecord:
        return self._request(records.SuiteRecord, "GET", _path("suites", suite))

    def score_suite(
        self,
        suite: str,
        folder: str | os.PathLike[str],
        *,
        samples: int | None = None,
        wait: bool = True,
        progress: Callable[[Progress], None] | None = None,
        **options: Unpack[RunOptions],
    ) -> records.RunRecord:
        """Score a folder of kernels against `name` or `name@version`. What was judged before is not judged again."""
        asked, found = _known(options, RunOptions), self.suite(suite)
        kernels = find_kernels(folder, found.problems, samples)
        asked.setdefault("label", Path(folder).resolve().name.encode(errors="replace").decode()[:100])
        return remote.Errand(self._server, self._patience, progress).score(found, kernels, asked, wait)

    def run(self, run_id: str) -> records.RunRecord:
        return self._request(records.RunRecord, "GET", _path("runs", run_id))

    def cancel_run(self, run_id: str) -> records.RunRecord:
        return self._request(records.RunRecord, "POST", _path("runs", run_id, "cancel"))

    def suite_leaderboard(
        self, suite: str, *, hardware: str | None = None, limit: int | None = None, every: bool = False
    ) -> records.SuiteLeaderboard:
        """Each user's best run, or `every` run."""
        query = _given({"hardware": hardware, "limit": limit, "every": every})
        return self._request(records.SuiteLeaderboard, "GET", _path("suites", suite, "leaderboard"), params=query)

    def workers(self) -> records.Fleet:
        return self._request(records.Fleet, "GET", "/workers")

    def create_token(
        self, user: str | None = None, *, role: records.Role | None = None, label: str = ""
    ) -> records.NewToken:
        """For the caller. An admin may name another user; a new one is a submitter unless `role` says otherwise."""
        return self._request(records.NewToken, "POST", "/tokens", json={"user": user, "role": role, "label": label})

    def tokens(self, user: str | None = None) -> list[records.TokenRecord]:
        return self._request(records.TokenList, "GET", "/tokens", params=_given({"user": user})).tokens

    def revoke_token(self, token_id: int) -> records.TokenRecord:
        return self._request(records.TokenRecord, "DELETE", _path("tokens", str(token_id)))

    def users(self) -> list[records.UserRecord]:
        return self._request(records.UserList, "GET", "/users").users

    def set_role(self, user: str, role: records.Role) -> records.UserRecord:
        return self._request(records.UserRecord, "PATCH", _path("users", user), json={"role": role})

    def remove_user(self, user: str) -> records.UserRecord:
        return self._request(records.UserRecord, "DELETE", _path("users", user))

    def _files(self, *parts: str) -> dict[str, bytes]:
        return archives.unpack(self._server.send("GET", _path(*parts)).content)

    def _reference_source(self, reference: str) -> Source:
        """Named `name@version`, also when asked for the latest."""
        record = self._request(ReferenceRecord, "GET", _path("references", reference))
        title = f"{record.name}@{record.default_version or record.version}"
        return Source(title, self._files("references", title, "source"))

    def _form(
        self, reference: str | Source, uploads: list[Upload], key: str | None, options: SubmitOptions
    ) -> dict[str, Any]:
        """Always with a key, so that it can be sent again when the answer is lost."""
        fields, files = _known(options, SubmitOptions), [("file", upload) for upload in uploads]
        if "rival" in fields:
            files.append(("rival", packed(fields.pop("rival"))))
        if isinstance(reference, Source):
            files.append(("reference_file", packed(reference)))
        else:
            fields["reference"] = reference
        if key and not (key.isascii() and key.isprintable() and " " not in key):
            raise UsageError("an idempotency key is printable ASCII with no spaces")
        headers = {"Idempotency-Key": key or secrets.token_hex(16)}
        return {"data": fields, "files": files, "headers": headers, "patience": self._patience}

    def _polling(self, deadline: float, longest_s: float) -> dict[str, Any]:
        left_s = max(0.0, deadline - time.monotonic())
        return {"params": {"wait": min(longest_s, left_s)}, "patience": min(self._patience, left_s)}

    def _wait(self, kind: type[Job], path: str, timeout: float | None, tell: Callable[[Job], None] | None) -> Job:
        deadline = _deadline(timeout)
        while True:
            record = self._request(kind, "GET", path, **self._polling(deadline, _PROGRESS_POLL_S if tell else _POLL_S))
            if record.status in _ENDED:
                return record
            if time.monotonic() >= deadline:
                raise TimeoutError(f"it is still {record.status} after {timeout:g} s")
            if tell is not None:
                tell(record)


def _deadline(timeout: float | None) -> float:
    return time.monotonic() + (math.inf if timeout is None else timeout)


def _path(*parts: str) -> str:
    return "".join(f"/{quote(part, safe='')}" for part in parts)


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _known(given: SubmitOptions | RunOptions | Filters, kind: type) -> dict[str, Any]:
    if unknown := given.keys() - kind.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    return _given(dict(given))


def _query(filters: Filters) -> dict[str, Any]:
    return {name: str(value) for name, value in _known(filters, Filters).items()}
