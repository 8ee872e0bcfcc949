"""The client's HTTP: refusals become `ServiceError`, and what is safe to repeat outlasts an outage or a limit."""

import contextlib
import os
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from kernelgate.model.errors import ServiceError, UsageError
from kernelgate.model.text import printable

DEFAULT_URL = "http://127.0.0.1:8000"
REQUEST_TIMEOUT_S = 120.0
_RETRY_S = 0.5
_PASSING = (429, 502, 503, 504)

Record = TypeVar("Record", bound=BaseModel)


class Connection:
    def __init__(self, url: str | None, token: str | None) -> None:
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
        self._has_answered = False

    def close(self) -> None:
        self._http.close()

    def request(self, kind: type[Record], method: str, path: str, **options: Any) -> Record:
        response = self.send(method, path, **options)
        try:
            return kind.model_validate_json(response.content)
        except ValidationError:
            raise self._stranger(response) from None

    def send(self, method: str, path: str, *, patience: float = 0.0, **options: Any) -> httpx.Response:
        """Tries again for `patience` seconds after the first failure, unless the server has never been reached."""
        deadline = None
        while True:
            pause_s = _RETRY_S
            try:
                response = self._http.request(method, path, **options)
            except httpx.HTTPError as error:
                failure = self._unreachable(error)
                if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and not self._has_answered:
                    raise failure from None
                self._has_answered = True
            else:
                self._has_answered = True
                if response.is_success:
                    return response
                failure = self._refusal(response)
                if response.status_code not in _PASSING:
                    raise failure
                pause_s = asked_s if (asked_s := retry_after_s(response)) is not None else pause_s
            deadline = deadline or time.monotonic() + patience
            if time.monotonic() + pause_s > deadline:
                raise failure
            time.sleep(pause_s)

    @contextlib.contextmanager
    def stream(self, path: str, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream("GET", path, **options) as response:
                if not response.is_success:
                    response.read()
                    raise self._refusal(response)
                yield response
        except httpx.HTTPError as error:
            raise self._unreachable(error) from None

    def _unreachable(self, error: httpx.HTTPError) -> ServiceError:
        return ServiceError(f"cannot reach {self.url}: {error}; is `kernelgate serve` running?")

    def _refusal(self, response: httpx.Response) -> ServiceError:
        try:
            detail = str(printable(str(response.json()["detail"])))
            if detail == "Not Found":  # no route matched; our own refusals name what is absent
                detail = f"{self.url} has no route {response.url.path}; the URL must be the server's top"
            return ServiceError(detail, response.status_code)
        except (ValueError, KeyError, TypeError):
            return self._stranger(response)

    def _stranger(self, response: httpx.Response) -> ServiceError:
        status = response.status_code
        return ServiceError(f"{self.url} answered {status}, and not as a kernelgate server does", status)


def retry_after_s(response: httpx.Response) -> float | None:
    """Retry-After holds either seconds or a date."""
    header = response.headers.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return max(0.0, float(header))
    with contextlib.suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(header)
        return max(0.0, (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
    return None
