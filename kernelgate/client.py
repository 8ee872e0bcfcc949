"""A client for a kernelgate server."""

import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from kernelgate.errors import BadFileError, ServiceError, UsageError
from kernelgate.formats import archives
from kernelgate.formats.source import Source
from kernelgate.records import Leaderboard, NewToken, ReferenceList, ReferenceRecord, Role, SubmissionRecord
from kernelgate.report import Progress, printable

DEFAULT_URL = "http://127.0.0.1:8000"
REQUEST_TIMEOUT_S = 120.0
OUTAGE_S = 60.0  # how long waiting outlasts a server that is restarting
_POLL_S, _PROGRESS_POLL_S = 20.0, 0.5

Record = TypeVar("Record", bound=BaseModel)
Job = TypeVar("Job", ReferenceRecord, SubmissionRecord)


class Client:
    """`url` and `token` default to KERNELGATE_URL and KERNELGATE_TOKEN. Every refusal is a `ServiceError`."""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self.url = (url or os.environ.get("KERNELGATE_URL") or DEFAULT_URL).rstrip("/")
        token = (token or os.environ.get("KERNELGATE_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise UsageError("the token holds characters that no token has")
        if not self.url.startswith(("http://", "https://")):
            raise UsageError(f"the server's URL must start with http:// or https://, and is {self.url}")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            self._http = httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, timeout=REQUEST_TIMEOUT_S)
        except httpx.InvalidURL as error:
            raise UsageError(f"{self.url} is not a URL: {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def register(self, name: str, path: str | os.PathLike[str]) -> ReferenceRecord:
        """Store a file, folder or archive as the next version of `name`, unless it equals the latest."""
        return self._request(ReferenceRecord, "POST", "/references", data={"name": name}, files=_upload(path))

    def references(self) -> list[ReferenceRecord]:
        """The latest version of each."""
        return self._request(ReferenceList, "GET", "/references").references

    def wait_for_screening(self, reference: str, *, timeout: float | None = None) -> ReferenceRecord:
        """Wait until a worker has said whether `name` or `name@version` is usable. Raises `TimeoutError`."""
        return self._wait(ReferenceRecord, f"/references/{quote(reference, safe='')}", timeout, None)

    def submit(
        self,
        reference: str,
        path: str | os.PathLike[str],
        *,
        entry: str | None = None,
        hardware: str | None = None,
        benchmark: bool = True,
    ) -> SubmissionRecord:
        """Queue a file, folder or archive against `name` or `name@version`, and return at once."""
        fields = {"reference": reference, "entry": entry, "hardware": hardware, "benchmark": benchmark}
        return self._request(SubmissionRecord, "POST", "/submissions", data=_given(fields), files=_upload(path))

    def submission(self, submission_id: str) -> SubmissionRecord:
        return self._request(SubmissionRecord, "GET", f"/submissions/{quote(submission_id, safe='')}")

    def wait(
        self, submission_id: str, *, timeout: float | None = None, progress: Callable[[Progress], None] | None = None
    ) -> SubmissionRecord:
        """Wait until the submission is done or cancelled. Raises `TimeoutError`."""

        def tell(record: SubmissionRecord) -> None:
            if progress is not None:
                progress(record.progress or Progress(stage=record.status))

        path = f"/submissions/{quote(submission_id, safe='')}"
        return self._wait(SubmissionRecord, path, timeout, tell if progress else None)

    def leaderboard(
        self, name: str, *, version: int | None = None, hardware: str | None = None, limit: int | None = None
    ) -> Leaderboard:
        query = _given({"version": version, "hardware": hardware, "limit": limit})
        return self._request(Leaderboard, "GET", f"/references/{quote(name, safe='')}/leaderboard", params=query)

    def create_token(self, user: str, *, role: Role | None = None) -> NewToken:
        """Admins only. A new user is a submitter unless `role` says otherwise."""
        return self._request(NewToken, "POST", "/tokens", json=_given({"user": user, "role": role}))

    def _reference_source(self, reference: str) -> Source:
        """Named `name@version`, also when asked for the latest."""
        record = self._request(ReferenceRecord, "GET", f"/references/{quote(reference, safe='')}")
        title = f"{record.name}@{record.version}"
        archive = self._send("GET", f"/references/{quote(title, safe='')}/source")
        return Source(title, archives.unpack(archive.content))

    def _wait(self, kind: type[Job], path: str, timeout: float | None, tell: Callable[[Job], None] | None) -> Job:
        heard = time.monotonic()
        deadline = heard + (math.inf if timeout is None else timeout)
        while True:
            poll_s = max(0.0, min(_PROGRESS_POLL_S if tell else _POLL_S, deadline - time.monotonic()))
            try:
                record = self._request(kind, "GET", path, params={"wait": poll_s})
            except ServiceError as error:
                if (error.status or 500) < 500 or time.monotonic() > min(heard + OUTAGE_S, deadline):
                    raise
                time.sleep(_PROGRESS_POLL_S)
                continue
            heard = time.monotonic()
            if record.status in ("done", "cancelled"):
                return record
            if heard >= deadline:
                raise TimeoutError(f"it is still {record.status} after {timeout:g} s")
            if tell is not None:
                tell(record)

    def _request(self, kind: type[Record], method: str, path: str, **options: Any) -> Record:
        response = self._send(method, path, **options)
        try:
            return kind.model_validate_json(response.content)
        except ValidationError:
            raise self._stranger(response) from None

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            response = self._http.request(method, path, **options)
        except httpx.HTTPError as error:
            raise ServiceError(f"cannot reach {self.url}: {error}; is `kernelgate serve` running?") from None
        if response.is_success:
            return response
        try:
            detail = str(printable(str(response.json()["detail"])))
        except (ValueError, KeyError, TypeError):
            raise self._stranger(response) from None
        raise ServiceError(detail, response.status_code)

    def _stranger(self, response: httpx.Response) -> ServiceError:
        status = response.status_code
        return ServiceError(f"{self.url} answered {status}, and not as a kernelgate server does", status)


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _upload(path: str | os.PathLike[str]) -> dict[str, tuple[str, bytes]]:
    name = Path(path).resolve().name.encode(errors="replace").decode()
    try:
        if Path(path).is_dir():
            return {"file": (f"{name}.zip", archives.pack(Source.from_path(path).files))}
        with Path(path).open("rb") as file:
            return {"file": (name, file.read(archives.MAX_UNPACKED_BYTES + 1))}
    except OSError as error:
        raise UsageError(f"cannot read {os.fspath(path)}: {error.strerror}") from None
    except BadFileError as error:
        raise UsageError(str(error)) from None
