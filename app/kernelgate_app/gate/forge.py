"""Requests to GitHub's or GitLab's REST API. Nothing is retried here: only a caller knows what is safe to repeat."""

import contextlib
import email.utils
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import httpx

from kernelgate.client.connection import retry_after_s
from kernelgate.model.errors import KernelgateError
from kernelgate.model.text import printable

REQUEST_TIMEOUT_S = 20.0
RATE_LIMIT_PAUSE_S = 60.0  # when the reply names none
LONGEST_PAUSE_S = 3_700.0  # the longest window is an hour
PAGE_ITEMS, MOST_PAGES = 100, 100
GITHUB_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}

Json = dict[str, Any]


class ForgeError(KernelgateError):
    """`status` is None if no usable answer came. `pause_s` is set by a rate limit."""

    def __init__(self, message: str, status: int | None = None, pause_s: float | None = None) -> None:
        super().__init__(str(printable(message)))
        self.status, self.pause_s = status, pause_s

    @property
    def is_passing(self) -> bool:
        """Whether the same request may succeed later, with nobody's help."""
        return self.pause_s is not None or self.status is None or self.status >= 500


class Api:
    def __init__(self, http: httpx.Client, url: str, headers: dict[str, str]) -> None:
        self._http, self._url = http, url.rstrip("/")
        self.headers = {"User-Agent": "kernelgate"} | headers

    def send(self, method: str, path: str, redirects: int = 3, **options: Any) -> httpx.Response:
        try:
            response = self._http.request(
                method, self._url + path, headers=self.headers, timeout=REQUEST_TIMEOUT_S, **options
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ForgeError(f"{method} {path} got no answer: {type(error).__name__}") from None
        if response.is_success:
            return response
        moved = response.headers.get("location", "") if response.status_code in (301, 307, 308) else ""
        if redirects and moved.startswith(f"{self._url}/"):  # a renamed repository; the token goes to no other host
            return Api.send(self, method, moved.removeprefix(self._url), redirects - 1, **options)
        message = response.reason_phrase
        with contextlib.suppress(ValueError, KeyError, TypeError):
            message = str(response.json()["message"])[:300]
        status = response.status_code
        raise ForgeError(f"{method} {path} was answered {status}: {message}", status, _pause_s(response, message))

    def json(self, method: str, path: str, **options: Any) -> Any:
        return _parsed(self.send(method, path, **options))

    def pages(self, path: str, *, under: str | None = None, **query: object) -> Iterator[Json]:
        options: Json = {"params": query | {"per_page": PAGE_ITEMS}}
        for _ in range(MOST_PAGES):
            response = self.send("GET", path, **options)
            yield from _parsed(response)[under] if under else _parsed(response)
            if (following := response.links.get("next", {}).get("url")) is None:
                return
            if not following.startswith(f"{self._url}/"):
                raise ForgeError(f"the next page of {path} is outside {self._url}, where the token may not go", 400)
            path, options = following.removeprefix(self._url), {}
        raise ForgeError(f"{path} has over {MOST_PAGES} pages", 400)


def _parsed(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise ForgeError(f"{response.request.url.path} did not answer with JSON") from None


def _pause_s(response: httpx.Response, message: str) -> float | None:
    if response.status_code not in (403, 429):
        return None
    after_s, reset = retry_after_s(response), response.headers.get("x-ratelimit-reset", "")
    if after_s is not None:
        pause_s = after_s
    elif response.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        sent = email.utils.parsedate_tz(response.headers.get("date", ""))  # the reset is by their clock
        pause_s = float(reset) - (email.utils.mktime_tz(sent) if sent else time.time())
    elif response.status_code == 429 or "rate limit" in message.lower():  # only its words tell this 403 from a refusal
        pause_s = RATE_LIMIT_PAUSE_S
    else:
        return None
    return min(max(pause_s, 1.0), LONGEST_PAUSE_S)


@dataclass(frozen=True)
class Comment:
    """The one comment that we keep on a pull or merge request. Anyone can copy the marker, so the author counts too."""

    api: Api
    thread: str  # the path that lists comments and takes new ones
    parent: str  # the path under which each has its id
    marker: str
    is_ours: Callable[[Json], bool]
    edit_method: str = "PATCH"

    def find(self) -> int | None:
        """A request that timed out may have been carried out after its repeat; the later comment is removed."""
        marked = (item for item in self.api.pages(self.thread) if (item.get("body") or "").startswith(self.marker))
        ids = sorted({item["id"] for item in marked if self.is_ours(item)})
        for double in ids[1:]:
            self.api.send("DELETE", f"{self.parent}/{double}")
        return ids[0] if ids else None

    def publish(self, text: str, *, create: bool = True, known: int | None = None) -> int | None:
        """Safe to repeat, since it looks first. `known` is an id that the list may be too slow to show."""
        document = {"body": f"{self.marker}\n{text}"}
        if (found := self.find() or known) is not None:
            try:
                self.api.send(self.edit_method, f"{self.parent}/{found}", json=document)
                return found
            except ForgeError as error:
                if error.status != 404:  # someone has deleted it
                    raise
        return int(self.api.json("POST", self.thread, json=document)["id"]) if create else None
